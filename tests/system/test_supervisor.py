"""Nothing that a probe does can hang or crash the hook."""

import _signal
import contextlib
import fcntl
import os
import signal
import time

import pytest

from res_discovery.host.live import Host
from res_discovery.system import supervisor
from res_discovery.system.supervisor import Unfinished

from ..standins.gpus import T4


def hang():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    time.sleep(1000)


def run(*tasks, seconds=1):
    return supervisor.run_tasks(tasks, time.monotonic() + seconds)


def test_quick_tasks_share_one_helper(monkeypatch):
    monkeypatch.setattr(supervisor, "PATIENCE", 30)
    assert len(set(run(*[os.getpid] * 10, seconds=30))) == 1


def test_hangs_and_crashes_cost_no_other_result():
    results = run(lambda: 1, hang, lambda: os._exit(1), hang, lambda: "x" * 300000, lambda: 1 / 0)
    late, crashed = Unfinished(crashed=False), Unfinished(crashed=True)
    assert results == [1, late, crashed, late, "x" * 300000, crashed]
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


def test_a_helper_that_cannot_be_killed_is_not_waited_for(monkeypatch):
    spared = []
    monkeypatch.setattr(os, "kill", lambda pid, _: spared.append(pid))
    assert run(hang, seconds=0.2) == [Unfinished(crashed=False)]
    monkeypatch.undo()
    os.kill(spared[0], signal.SIGKILL)
    assert os.waitpid(spared[0], 0)[1] == signal.SIGKILL


def test_a_host_that_cannot_fork_knows_nothing(monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    assert run(int, int) == [Unfinished(crashed=False)] * 2


@pytest.mark.parametrize(
    ("path", "probe"),
    [
        ("proc/self/mountinfo", "cgroups"),
        ("etc/os-release", "os"),
        ("sys/class/net/a/type", "network"),
    ],
)
def test_a_read_that_blocks(show, tmp_path, path, probe):
    fifo = tmp_path / "root" / path
    (fifo.parent / "device").mkdir(parents=True)
    os.mkfifo(fifo)
    report = show({"etc/pbs.conf": "PBS_SERVER=head"}, timeout=0.7)
    assert (report["resources"]["discovery_errors"], report["resources"]["pbs_server"]) == (
        [probe],
        "head",
    )
    assert report["probes"][probe]["status"] == "timeout"


def test_a_search_path_on_a_dead_mount(show):
    class DeadMount(Host):
        def is_executable(self, path):
            return hang()

    found = show(host=DeadMount(), timeout=1)["resources"]
    assert (found["discovery_errors"], "singularity" in found) == (["singularity"], False)
    assert found["cpu_flag"]


def test_no_probe_starts_while_an_earlier_run_of_it_is_stuck(mom, driver, monkeypatch):
    driver.has(T4, quirks=["init_ms 100000000"])
    mom.configure(gpu=driver.config, timeout=1)
    spared = []
    with monkeypatch.context() as unkillable:
        unkillable.setattr(os, "kill", lambda pid, _: spared.append(pid))
        unkillable.setattr(_signal, "setitimer", lambda *_: None)
        mom.run()
    try:
        assert "an earlier run of it is still stuck" in mom.run().log[0]
        assert (mom.run().values["gpu_count"], driver.inits()) == (0, 1)
    finally:
        for pid in spared:
            supervisor.processes.kill(pid)
        with open(mom.folder / "gpu.lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
        for pid in spared:
            if pid > 0:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, 0)
    driver.has(T4)
    assert mom.run().values["gpu_count"] == 1
