import functools
import gc
import json
import os

import pytest
from hypothesis import settings

from res_discovery.admin import cli
from res_discovery.config.file import Config
from res_discovery.discovery import runner
from res_discovery.discovery.catalogue import CATALOGUE
from res_discovery.host.captured import CapturedHost
from res_discovery.model.resources import Resource

from . import machine, patience
from .administrator import Administrator
from .pbs_double import Mom
from .server_double import Server
from .standins import gpus
from .support import write_tree

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
# The real PBS and real GPUs get real hosts, and real deadlines.
IS_REAL = bool({"RES_DISCOVERY_SANDBOX", "RES_DISCOVERY_HARDWARE"} & os.environ.keys())
if not IS_REAL:
    machine.hide()
# Building the parser takes longer than most commands, and parsing does not change it.
cli.make_parser = functools.lru_cache(maxsize=None)(cli.make_parser)


def pytest_collection_finish():
    """Keeps garbage collection off what is loaded, or each forked helper copies those pages."""
    gc.freeze()


@pytest.fixture(autouse=True)
def patient_clock():
    with pytest.MonkeyPatch.context() as patch:
        if not IS_REAL:
            patience.install(patch)
        yield


@pytest.fixture(scope="session")
def standins(tmp_path_factory):
    return gpus.build(tmp_path_factory.mktemp("standins"))


@pytest.fixture
def driver(tmp_path, standins, monkeypatch):
    """The stand-in NVIDIA driver. `driver.config` makes the hook use it."""
    driver = gpus.Driver(tmp_path / "nvml")
    driver.config = {"nvml_library": str(standins / "libnvidia-ml.so.1")}
    monkeypatch.setenv("STANDIN_NVML", str(driver.folder))
    return driver


@pytest.fixture(params=gpus.LIBRARIES)
def each_driver(request, driver, standins):
    """The same, in turn with only the functions that each release of the real one exports."""
    driver.release = request.param
    driver.config["nvml_library"] = str(standins / gpus.LIBRARIES[request.param])
    return driver


@pytest.fixture
def show(tmp_path):
    """What `show --json` gives for a tree of files, or for an existing root."""

    def run(files=None, root=None, hostname="node1", host=None, **config):
        root = root or write_tree(tmp_path / "root", files or {})
        chosen = Config(json.dumps(config).encode()).for_host(hostname)
        return runner.discover(host or CapturedHost(str(root)), chosen).to_json()

    return run


@pytest.fixture
def mom(tmp_path, monkeypatch):
    monkeypatch.setattr("res_discovery.hook.state.SPARE_PARENT", str(tmp_path))
    return Mom(tmp_path / "home", monkeypatch)


@pytest.fixture
def novelty(monkeypatch):
    """A resource that a later release adds."""
    resource = Resource("novelty", "string", "os", "", id="novelty", is_new=True)
    monkeypatch.setitem(CATALOGUE, "novelty", resource)


@pytest.fixture
def server(tmp_path, monkeypatch):
    server = Server(tmp_path / "head").take_over(monkeypatch)
    server.add_vnodes("node1", "node2")
    return server


@pytest.fixture
def admin(server, capsys):
    return Administrator(server, capsys)
