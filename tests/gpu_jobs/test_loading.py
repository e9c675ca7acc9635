"""The MoM waits for most events of a job, so each loads only the code that it needs."""

import subprocess
from pathlib import Path

import pytest

from ..support import find_python, write_tree

SLOW = {"typing", "re", "json", "contextlib", "subprocess", "collections"}
OPTIONAL_STEPS = {"compute_mode", "binding", "mps", "usage"}


@pytest.fixture(params=["3.6", "3.11"])
def loaded(request, host):
    """Return the modules of one event. The host has no GPU files, so no real fence is made."""
    python = find_python(request.param)
    write_tree(host.root, {"proc/devices": ""})
    host.event("EXECJOB_END", host.start())  # That caches the settings and the list of GPUs.

    def run(kind, *job):
        script = Path(__file__).with_name("one_event.py")
        as_a_new_task = ["sh", "-c", '"$@"; exit $?', "sh"]
        argv = [*as_a_new_task, python, "-I", "-S", "-B", script, host.home, kind, *job]
        return set(subprocess.check_output(argv, text=True, timeout=120).split())

    return run


def test_a_job_with_no_record_loads_nothing_of_ours_at_its_end(loaded):
    assert "res_discovery" not in loaded("EXECJOB_END", "ncpus=1")


def test_a_plain_gpu_job_loads_nothing_slow_and_no_optional_step(host, loaded):
    for kind in ("EXECJOB_BEGIN", "EXECJOB_LAUNCH", "EXECHOST_PERIODIC", "EXECJOB_END"):
        modules = loaded(kind, "ngpus=1")
        assert "res_discovery.gpu_jobs.events" in modules
        assert not SLOW & modules
        assert not {f"res_discovery.gpu_jobs.steps.{step}" for step in OPTIONAL_STEPS} & modules
        assert ("res_discovery.gpu_jobs.allocate" in modules) == (kind == "EXECJOB_BEGIN")
    assert host.records() == []
