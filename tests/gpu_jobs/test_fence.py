"""The fence under the real kernel, over device files of the test's own."""

import os
import stat
import subprocess

import pytest

from res_discovery.gpu_jobs.steps.fence import Fence
from res_discovery.system import control_groups, device_filter
from res_discovery.system.errors import JobError

from ..support import read_line

FULL, RANDOM = (1, 7), (1, 8)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A group that stands for the MoM's, with this process in it."""
    try:
        before = control_groups.of_process(os.getpid())
        os.close(device_filter.load(device_filter.program([], [])))
        group = f"{before}/res_discovery_test_{os.urandom(4).hex()}"
        os.mkdir(group)
    except OSError as error:
        pytest.skip(f"no fence can be made here: {error}")
    (tmp_path / "dev").mkdir()
    for number, device in enumerate((FULL, RANDOM)):
        os.mknod(tmp_path / f"dev/nvidia{number}", stat.S_IFCHR | 0o666, os.makedev(*device))
    monkeypatch.setenv("STANDIN_MACHINE", str(tmp_path))
    control_groups.move(os.getpid(), group)
    yield group
    control_groups.move(os.getpid(), before)
    control_groups.remove(group)


class Shell:
    """With a child that was there before the fence."""

    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(["sh", "-c", "sh; true"], **pipes)
        self.opens()

    def opens(self):
        script = (
            "for d in full random null; do (: </dev/$d) 2>/dev/null && printf '%s ' $d; done; echo"
        )
        print(script, file=self.process.stdin, flush=True)
        return read_line(self.process).split()


def enclosed(folder, job, *devices):
    shell, fence = Shell(), Fence(str(folder), job)
    assert fence.enclose(shell.process.pid, list(devices))
    return shell, fence


def test_each_job_opens_its_own_and_what_is_no_gpu(home, tmp_path):
    jobs = [enclosed(tmp_path, f"{n}.head", *own) for n, own in enumerate([[FULL], [RANDOM], []])]
    assert [shell.opens() for shell, _ in jobs] == [["full", "null"], ["random", "null"], ["null"]]
    assert Shell().opens() == ["full", "random", "null"]
    for shell, fence in jobs:
        fence.remove(is_this_boot=True)
        assert shell.process.wait(60) == -9
    assert [entry for entry in os.scandir(home) if entry.is_dir()] == []
    assert list(tmp_path.glob("*.fence")) == []


def test_a_jobs_tasks_share_one_fence(home, tmp_path):
    shells = [enclosed(tmp_path, "1[2].head", FULL)[0] for _ in range(2)]
    assert len({control_groups.of_process(shell.process.pid) for shell in shells}) == 1


def test_the_sites_own_filter_still_holds(home, tmp_path):
    device_filter.attach(home, [], [(1, 3, 3)])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    task = subprocess.Popen(["sh"], **pipes)
    Fence(str(tmp_path), "1.head").enclose(task.pid, [FULL, (1, 3)])
    assert (
        task.communicate("for d in full random null; do (: </dev/$d) && echo $d; done", 60)[0]
        == "full\n"
    )


def test_a_group_that_a_cgroups_hook_made_for_the_job_is_used_and_left(home, tmp_path):
    shell, theirs = Shell(), f"{home}/7.head"
    os.mkdir(theirs)
    control_groups.move(shell.process.pid, theirs)
    fence = Fence(str(tmp_path), "7.head")
    fence.enclose(shell.process.pid, [RANDOM])
    assert shell.opens() == ["random", "null"]
    assert control_groups.of_process(shell.process.pid) == theirs
    fence.remove(is_this_boot=True)
    assert shell.process.poll() is None


def test_nothing_is_killed_by_a_record_from_before_a_reboot_or_from_inside(home, tmp_path):
    shell, fence = enclosed(tmp_path, "1.head")
    control_groups.move(os.getpid(), control_groups.of_process(shell.process.pid))
    with pytest.raises(JobError, match="inside it"):
        fence.remove(is_this_boot=True)
    fence.remove(is_this_boot=False)
    assert shell.process.poll() is None


def test_a_host_without_gpus_gets_no_fence(tmp_path):
    assert not Fence(str(tmp_path), "1.head").enclose(os.getpid(), [])


def test_discovery_says_where_no_fence_can_be_made(home, show, tmp_path, monkeypatch):
    from res_discovery.host import Host

    from ..standins.gpus import pci_device
    from ..support import write_tree

    write_tree(tmp_path, {"sys/bus/pci/devices/0000:1a:00.0": pci_device()})
    keys = {"host": Host(), "gpu": {"assign": True, "nvml_library": "no.so"}, "search_path": []}
    monkeypatch.setenv("PATH", "")
    assert show(**keys)["probes"]["fence"]["status"] == "ok"
    unknown_machine = os.uname_result([*os.uname()[:4], "vax"])
    monkeypatch.setattr(os, "uname", lambda: unknown_machine)
    assert "probe.fence" in show(**keys)["resources"]["node_faults"]


def test_only_the_owners_own_loose_process_can_be_attached(home, tmp_path):
    ours, theirs = (
        subprocess.Popen(["sleep", "60"], user=61000, start_new_session=True) for _ in "12"
    )
    Fence(str(tmp_path), "1.head").enclose(theirs.pid, [])
    fence, no_mom = Fence(str(tmp_path), "2.head"), 0
    assert fence.admits(ours.pid, 61000, no_mom)
    assert not fence.admits(ours.pid, 61001, no_mom)
    assert not fence.admits(ours.pid, 61000, mom_pid=os.getpid())
    assert not any(
        fence.admits(pid, 61000, no_mom) for pid in (theirs.pid, os.getpid(), 1, 0, 2**22)
    )


def test_a_child_that_is_not_admitted_stays_where_it_is(home, tmp_path):
    shell = Shell()
    Fence(str(tmp_path), "1.head").enclose(shell.process.pid, [], lambda _: False)
    assert shell.opens() == ["full", "random", "null"]


def test_a_users_group_does_not_pass_for_the_jobs(home, tmp_path):
    shell, theirs = Shell(), f"{home}/7"
    os.mkdir(theirs)
    os.chown(theirs, 61000, 0)
    control_groups.move(shell.process.pid, theirs)
    fence = Fence(str(tmp_path), "7.head")
    fence.enclose(shell.process.pid, [])
    fence.remove(is_this_boot=True)
    assert shell.process.wait(60) == -9


@pytest.mark.parametrize("job", ["9025.head", "9025[3].head"])
def test_a_process_stays_within_pbs_professionals_group_of_its_job(home, tmp_path, job):
    shells, tasks = [Shell(), Shell()], [f"{home}/pbs_jobs.service/jobs/9025.1/{n}" for n in "12"]
    fence = Fence(str(tmp_path), job)
    for shell, task in zip(shells, tasks):
        os.makedirs(task)
        control_groups.move(shell.process.pid, task)
        fence.enclose(shell.process.pid, [RANDOM])
    assert [control_groups.of_process(shell.process.pid) for shell in shells] == tasks
    assert [shell.opens() for shell in shells] == [["random", "null"]] * 2
    assert not fence.is_empty()
    fence.remove(is_this_boot=True)
    assert shells[0].process.poll() is None


def test_a_span_denies_each_of_its_minors_and_nothing_else(home, tmp_path):
    """The filter judges the making of a device file as it does the opening."""

    def is_denied(kind, major, minor):
        path = tmp_path / f"{kind}.{major}.{minor}"
        try:
            os.mknod(path, kind | 0o600, os.makedev(major, minor))
        except PermissionError:
            return True
        return False

    device_filter.attach(home, [(4000, 5)], [(4000, 1, 253)])
    denied = [n for n in (0, 1, 2, 5, 128, 253, 254, 255) if is_denied(stat.S_IFCHR, 4000, n)]
    assert denied == [1, 2, 128, 253]
    assert not (is_denied(stat.S_IFCHR, 4001, 2) or is_denied(stat.S_IFBLK, 4000, 2))
