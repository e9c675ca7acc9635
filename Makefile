PYTHON ?= python3
SEED ?= 1
JOBS ?= 300
WORKERS ?= auto
CLUSTERS ?= 1
VENV := .venv
BIN := $(VENV)/bin

.PHONY: run lint test test-gpu test-pbs test-churn bench packages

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

# Without bytecode, each helper process that a test forks would compile its modules again.
test: export PYTHONDONTWRITEBYTECODE :=
test: lint
	$(BIN)/coverage erase
	$(BIN)/python -m pytest -p tests.measure -n $(WORKERS) --dist worksteal $(ARGS)
	$(BIN)/coverage combine --quiet
	$(if $(ARGS),,$(BIN)/coverage report --skip-covered)

test-gpu: $(VENV)/ready
	RES_DISCOVERY_HARDWARE=1 $(BIN)/pytest -v tests/hardware $(ARGS)

test-pbs: $(VENV)/ready
	$(BIN)/pytest tests/pbs --dist worksteal \
		--tx '$(CLUSTERS)*popen//python=tools/sandbox.sh $(BIN)/python' $(ARGS)

test-churn: $(VENV)/ready
	tools/sandbox.sh $(BIN)/python -m tests.pbs.churn --seed $(SEED) --jobs $(JOBS) $(ARGS)

bench: $(VENV)/ready
	tools/sandbox.sh $(BIN)/python -m tests.pbs.bench $(if $(BASELINE),--baseline $(BASELINE)) $(ARGS)

packages: $(VENV)/ready
	$(BIN)/python -m tools.build_packages dist
