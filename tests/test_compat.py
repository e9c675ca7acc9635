"""A program that was written for release 1.0.0 keeps working."""

import functools
import importlib
import subprocess
import sys

import pytest

from .support import PROJECT, find_python

# Each line is a module, with its public names.
RELEASED = [line.split() for line in (PROJECT / "tests/formats/names-1").read_text().splitlines()]


@pytest.mark.parametrize("line", RELEASED, ids=lambda line: line[0])
def test_each_module_imports_with_its_names(line):
    module = importlib.import_module(line[0])
    for name in line[1:]:
        assert functools.reduce(getattr, name.split("."), module) is not None


def test_a_program_in_the_older_style(tmp_path):
    from res_discovery.admin.capture import config_for_one_host
    from res_discovery.captured import CapturedHost
    from res_discovery.settings import Settings

    from res_discovery import config, runner

    settings = config.Config(b'{"spec": {"^n": 2}, "gpu": {"exclude": "T4"}}').for_host("n1")
    assert settings == Settings(spec=2, gpu_exclude=["T4"])
    assert config.Config(config_for_one_host("n1", settings)).for_host("x") == settings
    assert runner.discover(CapturedHost(str(tmp_path)), settings).values["spec"] == 2


@pytest.mark.parametrize("version", ["3.6", "3.13"])
def test_the_table_is_loaded_only_for_an_older_path(version):
    code = """if True:
        import sys, res_discovery.hook
        assert "res_discovery.compat" not in sys.modules
        import res_discovery.values, res_discovery.model.values
        assert res_discovery.values is res_discovery.model.values
        assert res_discovery.values.__spec__.name == "res_discovery.model.values"
    """
    assert subprocess.run([find_python(version), "-Bc", code], cwd=PROJECT).returncode == 0


def test_a_path_that_never_was():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("res_discovery.admin.nothing")
    assert "res_discovery.admin.nothing" not in sys.modules
