"""The host's job hook, under the double of PBS, with stand-ins for NVML and the MPS daemon."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest

from res_discovery.gpu_jobs.owner import find_owner
from res_discovery.gpu_jobs.steps import mps
from res_discovery.system.errors import JobError

from ..job_double import JobPbs, running_job
from ..standins.gpus import A100
from ..support import needs_root, processes_with, write_config, write_tree
from .gpu_host import fill_the_disk

UUID = "GPU-00000000-0000-0000-0000-000000000001"
NOBODY = pwd.getpwnam("nobody")
OWNER = NOBODY if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
EXCLUSIVE = 3


@pytest.fixture
def public():
    """A folder that the job's owner can reach."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    (folder / "home").mkdir()
    os.chown(folder / "home", OWNER.pw_uid, OWNER.pw_gid)
    yield folder
    shutil.rmtree(folder)


class Host:
    def __init__(self, home, public, driver, standins, monkeypatch):
        self.home, self.driver, self.diary = home, driver, public / "home/mps.diary"
        script = (standins / mps.PROGRAM).read_text().split("\n")
        script = [f"diary={self.diary}" if line.startswith("diary=") else line for line in script]
        write_tree(public, {mps.PROGRAM: "\n".join(script), "tmp": {}})
        (public / mps.PROGRAM).chmod(0o755)
        self.temporary = public / "tmp"
        monkeypatch.setattr(mps, "PARENT", str(self.temporary))
        monkeypatch.setattr(mps, "LINKS", str(public / "links"))
        monkeypatch.setattr(mps, "QUIT_SECONDS", 1)
        write_tree(home, {"mom_priv/hooks": {}, "mom_priv/jobs": {}})
        keys = {"gpu": driver.config, "search_path": str(public)}
        write_config(home / "mom_priv/hooks/res_discovery.CF", **keys)
        driver.has(A100, A100)

    def job(self, job_id="7.head", recorded=True, **asked):
        if recorded:
            write_tree(self.home, {f"aux/{job_id}.env": f"CUDA_VISIBLE_DEVICES={UUID}\n"})
        return running_job(job_id, OWNER.pw_name, **asked)

    def event(self, kind, job=None, **more):
        env = {"CUDA_VISIBLE_DEVICES": UUID}
        pbs = JobPbs(self.home, kind, job=job, env=env, **more).run("job_gpus.py")
        pbs.env = env
        return pbs

    def records(self):
        return sorted(path.name for path in self.home.glob("mom_priv/res_discovery/jobs/*/*.job"))


@pytest.fixture
def host(tmp_path, public, driver, standins, monkeypatch):
    return Host(tmp_path / "home", public, driver, standins, monkeypatch)


def test_a_job_that_asks_for_nothing_touches_nothing(host):
    job = host.job()
    for kind in ("EXECJOB_BEGIN", "EXECJOB_LAUNCH", "EXECJOB_END", "EXECHOST_PERIODIC"):
        assert host.event(kind, job).accepted
    assert host.driver.inits() == 0
    assert not (host.home / "mom_priv/res_discovery").exists()


@pytest.mark.parametrize("end", ["EXECJOB_EPILOGUE", "EXECJOB_END", "EXECJOB_ABORT"])
def test_a_mode_lasts_while_the_job_runs(host, end):
    job = host.job(gpu_cmode="exclusive")
    for kind, mode in (
        ("EXECJOB_BEGIN", EXCLUSIVE),
        ("EXECJOB_LAUNCH", EXCLUSIVE),
        ("EXECJOB_POSTSUSPEND", 0),
        ("EXECJOB_PRERESUME", EXCLUSIVE),
        (end, 0),
    ):
        assert host.event(kind, job).accepted
        assert host.driver.mode(0) == 0, kind
        assert host.driver.mode(1) == mode, kind
    assert host.records() == []


def test_a_job_with_another_hooks_gpus_always_resumes(host, monkeypatch):
    job = host.job(gpu_cmode="exclusive")
    for kind in ("EXECJOB_BEGIN", "EXECJOB_POSTSUSPEND"):
        host.event(kind, job)
    fill_the_disk(monkeypatch, ".job")
    assert host.event("EXECJOB_PRERESUME", job).accepted


def test_a_refusal_reaches_the_owner_at_launch(host, capfd):
    job = host.job(recorded=False, gpu_cmode="exclusive")
    assert host.event("EXECJOB_BEGIN", job).accepted
    refusal = host.event("EXECJOB_LAUNCH", job).refusal
    assert "cannot start on node1: its GPUs are not known" in refusal
    assert refusal in capfd.readouterr().err


def test_another_host_of_the_job_refuses_at_once_and_writes_as_the_owner(host, public):
    job = host.job(recorded=False, primary=False, gpu_cmode="exclusive")
    job.Error_Path = f"head:{public}/home"
    refusal = host.event("EXECJOB_BEGIN", job).refusal
    written = public / "home/7.head.ER"
    assert job.deleted
    assert written.read_text() == refusal + "\n"
    assert written.stat().st_uid == OWNER.pw_uid


def test_a_restore_that_fails_is_tried_again_but_not_under_a_live_job(host, monkeypatch):
    job = host.job(gpu_cmode="exclusive")
    host.event("EXECJOB_BEGIN", job)
    write_tree(host.home, {"mom_priv/jobs/7.head.JB": ""})
    host.event("EXECHOST_STARTUP")
    host.event("EXECHOST_PERIODIC", job_list={"7.head": job})
    host.driver.has(A100, A100, quirks=["init_error 9"])
    assert "will be tried again" in host.event("EXECJOB_END", job).log[0]
    assert host.driver.mode(1) == EXCLUSIVE
    assert host.records() == ["7.head.job"]
    host.driver.has(A100, A100)
    (host.home / "mom_priv/jobs/7.head.JB").unlink()
    host.event("EXECHOST_STARTUP")
    assert host.driver.mode(1) == 0
    assert host.records() == []


@pytest.mark.parametrize("deaf", [False, True])
def test_an_mps_daemon_runs_as_the_owner_and_ends_with_the_job(host, public, deaf):
    if deaf:
        write_tree(public, {"home/mps.diary.deaf": ""})
    job = host.job(gpu_mps=True)
    host.event("EXECJOB_BEGIN", job)
    pipes = {host.event("EXECJOB_LAUNCH", job).env["CUDA_MPS_PIPE_DIRECTORY"] for _ in range(2)}
    (pipe,) = map(Path, pipes)
    assert pipe.stat().st_uid == OWNER.pw_uid
    assert pipe.stat().st_mode & 0o777 == 0o700
    assert pipe.parent.stat().st_uid == os.geteuid()
    daemon = int((pipe / "nvidia-cuda-mps-control.pid").read_text())
    assert os.stat(f"/proc/{daemon}").st_uid == OWNER.pw_uid
    host.event("EXECJOB_END", job)
    assert host.diary.read_text().splitlines() == [f"start {UUID} {pipe}", "quit"][: 2 - deaf]
    assert processes_with(public / mps.PROGRAM) == []
    assert os.listdir(host.temporary) == []
    assert os.listdir(public / "links") == []


def test_a_daemon_that_does_not_start_stops_the_job(host, public):
    write_tree(public, {"home/mps.diary.refuse": ""})
    job = host.job(gpu_mps=True, gpu_cmode="exclusive")
    host.event("EXECJOB_BEGIN", job)
    assert "already running" in host.event("EXECJOB_LAUNCH", job).refusal
    host.event("EXECJOB_END", job)
    assert host.driver.mode(1) == 0
    assert os.listdir(host.temporary) == []


@needs_root
def test_a_program_has_nothing_of_roots(public, monkeypatch):
    monkeypatch.setenv("SECRET", "1")
    report = public / "home/report"
    script = f'{{ grep -E "^(Uid|Gid|Groups)" /proc/self/status; echo "[$SECRET]"; }} > {report}'
    groups = os.getgroups()
    os.setgroups([0])
    try:
        find_owner("nobody", "-default-").run(["/bin/sh", "-c", script], 10)
    finally:
        os.setgroups(groups)
    uid, gid = str(NOBODY.pw_uid), str(NOBODY.pw_gid)
    expected = ["Uid:", *[uid] * 4, "Gid:", *[gid] * 4, "Groups:", gid, "[]"]
    assert report.read_text().split() == expected


@pytest.mark.parametrize(
    ("user", "argv", "cause"),
    [
        ("no such user", ["/bin/true"], "does not know user"),
        (OWNER.pw_name, ["/no/such"], "cannot run such"),
        (OWNER.pw_name, ["/bin/sleep", "60"], "did not finish"),
    ],
)
def test_a_program_that_cannot_run(user, argv, cause):
    with pytest.raises(JobError, match=cause):
        find_owner(user, "-default-").run(argv, 0.2)


def test_an_mps_job_keeps_its_gpus_and_its_daemon_finds_a_server_in_sbin(host):
    job = host.job(gpu_mps=True)
    host.event("EXECJOB_BEGIN", job)
    variables = host.event("EXECJOB_LAUNCH", job).env
    daemon = Path(variables["CUDA_MPS_PIPE_DIRECTORY"], "nvidia-cuda-mps-control.pid").read_text()
    environment = Path(f"/proc/{int(daemon)}/environ").read_bytes()
    host.event("EXECJOB_END", job)
    assert variables["CUDA_VISIBLE_DEVICES"] == UUID
    assert b":/usr/sbin" in environment


@pytest.mark.parametrize("primary", [True, False])
def test_a_host_of_the_job_that_has_none_of_its_gpus_lets_it_run(host, primary):
    chunks = [("(gpu1:ngpus=1)", "gpu1:15002/0"), ("(socket7:ncpus=4)", "node1:15002/0*4")]
    job = host.job(recorded=False, primary=primary, gpu_cmode="exclusive")
    job.exec_vnode, job.exec_host2 = map("+".join, zip(*chunks[:: -1 if primary else 1]))
    assert [host.event(k, job).refusal for k in ("EXECJOB_BEGIN", "EXECJOB_LAUNCH")] == ["", ""]


@needs_root
def test_an_mps_folder_that_is_no_longer_roots_is_not_removed(host):
    """A cleaner of /tmp may have removed ours, and anyone may then make one of that name."""
    job = host.job(gpu_mps=True)
    host.event("EXECJOB_BEGIN", job)
    folder = Path(host.event("EXECJOB_LAUNCH", job).env["CUDA_MPS_PIPE_DIRECTORY"]).parent
    folder = folder.resolve()
    os.chown(folder, OWNER.pw_uid, -1)
    host.event("EXECJOB_END", job)
    assert sorted(os.listdir(folder)) == ["log", "pipe"]
    assert host.records() == []


def test_a_program_gets_a_session_of_its_own(public):
    """The MoM kills the hook's process group, and an MPS daemon must outlive that."""
    script = f'cut -d" " -f1,6 /proc/$$/stat > {public}/home/ids'
    find_owner(OWNER.pw_name, "-default-").run(["/bin/sh", "-c", script], 60)
    pid, session = (public / "home/ids").read_text().split()
    assert pid == session
