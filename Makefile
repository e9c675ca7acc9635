PYTHON ?= python3
SEED ?= 1
JOBS ?= 300
VENV := .venv
BIN := $(VENV)/bin

.PHONY: run lint test test-pbs test-churn bench packages

run:
	@tools/res-discovery show

$(VENV)/ready: setup.py requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest $(ARGS)
	$(BIN)/coverage combine --quiet
	$(if $(ARGS),,$(BIN)/coverage report --skip-covered)

test-pbs: $(VENV)/ready
	tools/sandbox.sh $(BIN)/pytest tests/pbs $(ARGS)

test-churn: $(VENV)/ready
	tools/sandbox.sh $(BIN)/python -m tests.pbs.churn --seed $(SEED) --jobs $(JOBS) $(ARGS)

bench: $(VENV)/ready
	tools/sandbox.sh $(BIN)/python -m tests.pbs.bench $(if $(BASELINE),--baseline $(BASELINE)) $(ARGS)

packages: $(VENV)/ready
	$(BIN)/python -m tools.build_packages dist
