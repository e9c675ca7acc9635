"""A program that was written for release 1.0.0 or 1.1.0 keeps working."""

import functools
import importlib
import inspect
import subprocess
import sys

import pytest

from .listings import vnode, with_gpus
from .support import PROJECT, find_python

# Each line is a module, with its public names. A parameter that ends in = was optional.
RELEASED = [
    pytest.param(module, names, id=f"{path.name}-{module}")
    for path in sorted(PROJECT.glob("tests/formats/names-*"))
    for module, *names in map(str.split, path.read_text().splitlines())
]


@pytest.mark.parametrize(("module", "names"), RELEASED)
def test_each_module_imports_with_its_names_and_takes_the_same_calls(module, names):
    for name, called, parameters in (each.rstrip(")").partition("(") for each in names):
        found = functools.reduce(getattr, name.split("."), importlib.import_module(module))
        if called and not isinstance(found, property):
            signature, given = inspect.signature(found), list(filter(None, parameters.split(",")))
            own = [None] if list(signature.parameters)[:1] == ["self"] else []
            signature.bind(*own, **{each: None for each in given if not each.endswith("=")})
            bound = signature.bind(*own, *(each.rstrip("=") for each in given)).arguments
            assert all(value in (key, None) for key, value in bound.items()), name


def test_a_program_in_the_older_style(tmp_path):
    from res_discovery.admin.capture import config_for_one_host
    from res_discovery.captured import CapturedHost
    from res_discovery.settings import Settings

    from res_discovery import config, runner

    settings = config.Config(b'{"spec": {"^n": 2}, "gpu": {"exclude": "T4"}}').for_host("n1")
    assert settings == Settings(spec=2, gpu_exclude=["T4"])
    assert config.Config(config_for_one_host("n1", settings)).for_host("x") == settings
    assert runner.discover(CapturedHost(str(tmp_path)), settings).values["spec"] == 2


def test_a_request_is_parsed_as_in_release_1():
    from res_discovery.admin.match import parse_request

    chunks, arrangement = parse_request("-l select=2:ncpus=4+1,place=scatter:excl")
    assert (list(map(str, chunks)), arrangement) == (["2:ncpus=4", "1"], "scatter")


def test_the_json_form_of_an_answer_reads_the_same():
    from res_discovery.admin.fit import advice, explanation, matching, request, wording
    from res_discovery.admin.pbs import listing, nodes, policy
    from res_discovery.requests.qsub_options import Options

    text = vnode("h", {**with_gpus(90), "gpu_model": "H100"})
    cluster = matching.Cluster(nodes.fold(listing.parse(text.splitlines())), {})
    asked = Options({"select": "gpu_model=h100"}), request.Submission(cluster, policy.Policy())
    answer = explanation.explain_request(*asked)
    obstacles = advice.obstacles(cluster, request.read_select("gpu_model=h100")[0], None)
    assert answer.chunks[0].obstacles[0].fix == obstacles[0].fix == "gpu_model=H100"
    assert list(wording.describe(explanation.of_options(*asked))) == list(wording.lines(answer))


@pytest.mark.parametrize("version", ["3.6", "3.13"])
def test_a_module_that_has_only_moved_is_the_same_module(version):
    code = """if True:
        import res_discovery.values, res_discovery.model.values
        assert res_discovery.values is res_discovery.model.values
        assert res_discovery.values.__spec__.name == "res_discovery.model.values"
        from res_discovery.jobs import JobError, giving
    """
    assert subprocess.run([find_python(version), "-Bc", code], cwd=PROJECT).returncode == 0


def test_a_path_that_never_was():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("res_discovery.admin.nothing")
    assert "res_discovery.admin.nothing" not in sys.modules
