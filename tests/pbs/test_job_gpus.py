"""Real jobs under the real pbs_cgroups, with stand-ins for NVML and the MPS daemon."""

import os
import signal
from pathlib import Path

import pytest

from ..standins import gpus
from ..standins.gpus import A100
from ..support import processes_with
from .cluster import UID, wait_for

SHARED, PROHIBITED, EXCLUSIVE = 0, 2, 3
DEVICES = Path("/sys/fs/cgroup/devices")
PREFIX = "res_discovery_test_" + os.urandom(4).hex()
pytestmark = pytest.mark.skipif(not DEVICES.is_dir(), reason="pbs_cgroups needs cgroup v1")


@pytest.fixture
def gpu_site(site):
    """pbs_cgroups runs on node1 only, because the two MoMs share this machine's cgroups."""
    site.mom, site.diary = site.moms[0], site.work / "mps.diary"
    for old in site.work.glob("mps.diary*"):
        old.unlink()
    site.plug(site.mom, A100, A100)
    site.qmgr("create resource ngpus type=long,flag=nh")
    site.qmgr("set node node2 resources_available.ngpus=1")
    site.set_sched_config(site.stock_sched_config.replace(' eoe"', ' eoe, ngpus"'))
    site.enable_pbs_cgroups(
        cgroup_prefix=PREFIX,
        run_only_on_hosts=["node1"],
        vnode_per_numa_node=True,
        use_hyperthreads=True,
        cgroup={"devices": {"enabled": True, "allow": ["b *:* rwm", "c *:* rwm"]}},
        **{"nvidia-smi": str(site.standins / "nvidia-smi")},
    )
    site.install("--job-hooks", timeout=5)
    site.restart(site.mom)
    site.wait_for_value("node1[0]", "ngpus", "2")
    yield site
    site.qmgr("set server scheduling=false")
    site.head.run("sh", "-c", "qselect | xargs -r qdel", check=False)

    def has_ended(path):
        """If its other hosts end it first, a job's file outlasts its last hook by minutes."""
        return f"pbs_cgroups, job ID {path.stem}, event_type 512 " in site.mom.log()

    wait_for(lambda: all(map(has_ended, site.mom.home.glob("mom_priv/jobs/*.JB"))), "the ends")
    site.qmgr("set hook pbs_cgroups enabled=false")
    for group in sorted(DEVICES.parent.glob(f"*/{PREFIX}*/**"), reverse=True):
        if group.is_dir():
            group.rmdir()


def modes(site):
    return [site.mom.driver.mode(index) for index in range(2)]


def start(site, request, ngpus=1):
    """Returns the job's id and its GPUs' numbers, once its script runs."""
    script = 'touch "$HOME/$PBS_JOBID.runs"; sleep 300'
    job = site.submit("-l", f"select=1:ngpus={ngpus}:host=node1", "-l", request, script=script)
    wait_for((site.work / f"{job}.runs").exists, f"{job} to start")
    listed = (site.mom.home / f"aux/{job}.env").read_text().splitlines()[0]
    return job, [int(uuid[-1]) for uuid in listed.split(",")]


def leftovers(site):
    records = list(site.mom.home.glob("mom_priv/res_discovery/jobs/node1/*.job"))
    diary = site.diary.read_text().split() if site.diary.exists() else []
    folders = [word for word in diary if word.startswith("/") and Path(word).parent.exists()]
    return records + processes_with("--daemon") + folders


def wait_until_clean(site, expected):
    wait_for(lambda: modes(site) == expected and not leftovers(site), "the GPUs to be released")


def test_vnodes_that_pbs_cgroups_makes_get_their_values(gpu_site):
    gpu_site.wait_for_value("node1[0]", "pbs_server", "head")
    assert gpu_site.hosts_for("ngpus=2:cpu_flag=sse2") == {"node1"}
    # The ngpus of node2 is set by hand, and untrue.
    assert set(gpu_site.findings()) == {"ngpus", "degraded", "gate"}


def test_gpu_assign_leaves_a_host_to_the_cgroups_hook(gpu_site):
    site = gpu_site
    site.plug(site.moms[1], A100)
    config = site.config(gpu={"assign": True}, timeout=5)
    printed = " ".join(site.command("install", "--adopt", "--config", config).stdout.split())
    assert "by this hook on node2, and by pbs_cgroups on node1" in printed
    site.count_periods(site.mom, 3)
    job, (gpu,) = start(site, "gpu_cmode=exclusive")
    assert modes(site)[gpu] == EXCLUSIVE
    assert site.nodes()["node1"].get("ngpus", "0") == "0"
    assert f"{job}: has GPU" not in site.mom.log()
    assert site.json("doctor")["ok"] is True


def test_two_jobs_with_different_modes_and_qdel(gpu_site):
    site = gpu_site
    first, (one,) = start(site, "gpu_cmode=exclusive")
    assert modes(site)[one] == EXCLUSIVE
    assert modes(site)[1 - one] == SHARED
    (site.mom.driver.folder / f"mode.{1 - one}").write_text(str(EXCLUSIVE))
    second, (other,) = start(site, "gpu_cmode=prohibited")
    assert modes(site)[one] == EXCLUSIVE
    assert modes(site)[other] == PROHIBITED
    site.head.run("qdel", first)
    wait_for(lambda: modes(site)[one] == SHARED, "the first job's mode to go")
    assert modes(site)[other] == PROHIBITED
    site.head.run("qdel", second)
    wait_until_clean(site, [SHARED if index == one else EXCLUSIVE for index in range(2)])


def test_the_user_cannot_choose_the_gpus(gpu_site):
    both = "\\,".join(f"GPU-00000000-0000-0000-0000-{n:012}" for n in range(2))
    mom = gpu_site.mom
    script = f"echo modes: $(cat {mom.driver.folder}/mode.*); tee -a {mom.home}/aux/$PBS_JOBID.env"
    script += " </dev/null"
    options = ["-l", "select=1:ngpus=1:host=node1,gpu_cmode=exclusive"]
    output = gpu_site.output(
        gpu_site.submit(*options, "-v", f"CUDA_VISIBLE_DEVICES={both}", script=script)
    )
    assert f"modes: {EXCLUSIVE}\n" in output
    assert "denied" in output
    wait_until_clean(gpu_site, [SHARED, SHARED])


def test_mps_runs_as_the_user_inside_the_job(gpu_site):
    site = gpu_site
    script = """
        daemon=/proc/$(cat $CUDA_MPS_PIPE_DIRECTORY/*.pid)
        folders="$CUDA_MPS_PIPE_DIRECTORY $CUDA_MPS_LOG_DIRECTORY"
        echo seen: $(stat -c %u $daemon) $(stat -c %u:%a $folders)
        echo seen: ${CUDA_VISIBLE_DEVICES-unset} $(grep -c "devices.*$PBS_JOBID" $daemon/cgroup)
        echo seen: $(grep 'file size' $daemon/limits | head -n 1)
        PBS_EXEC/bin/pbsdsh -n 0 -- /bin/true
    """.replace("PBS_EXEC", str(site.mom.pbs_exec))
    # Under a limit that its log has outgrown, the MoM itself hangs when it starts a task.
    request = "select=1:ngpus=2:host=node1,gpu_mps=true,gpu_cmode=exclusive,file=1gb"
    output = site.output(site.submit("-l", request, script=script))
    assert [line[6:] for line in output.splitlines() if line.startswith("seen: ")] == [
        f"{UID} {UID}:700 {UID}:700",
        f"{gpus.uuid(0)},{gpus.uuid(1)} 1",
        "Max file size 1073741824 1073741824 bytes",
    ]
    wait_until_clean(site, [SHARED, SHARED])
    started, ended = site.diary.read_text().splitlines()
    assert started.count("GPU-") == 2
    assert ended == "quit"


def test_a_daemon_that_ignores_quit_is_killed(gpu_site):
    Path(f"{gpu_site.diary}.deaf").touch()
    job, _ = start(gpu_site, "gpu_mps=true")
    assert processes_with("--daemon")
    gpu_site.head.run("qdel", job)
    wait_until_clean(gpu_site, [SHARED, SHARED])


def test_a_job_that_cannot_have_it_does_not_start_and_its_owner_reads_why(gpu_site):
    site = gpu_site

    def refused(select, request="gpu_cmode=exclusive"):
        job = site.submit("-l", "select=" + select, "-l", request, script="echo script ran")
        output = site.output(job)
        assert "script ran" not in output
        wait_until_clean(site, [SHARED, SHARED])
        return output

    assert "add ngpus" in refused("1:host=node1")
    assert "pbs_cgroups has recorded none" in refused("1:ngpus=1:host=node2")
    assert "cannot start on node2" in refused("1:ngpus=1:host=node1+1:ngpus=1:host=node2")
    Path(f"{site.diary}.refuse").touch()
    assert "already running" in refused("1:ngpus=1:host=node1", "gpu_cmode=exclusive,gpu_mps=true")
    site.mom.driver.has(A100, A100._replace(set_mode_error=4))
    assert "NVML error 4" in refused("1:ngpus=2:host=node1")
    site.mom.driver.has(*[A100._replace(slices=[(1, 4864)])] * 2)
    assert "MIG" in refused("1:ngpus=1:host=node1")


def test_a_host_without_gpus_in_a_job_that_has_them(gpu_site):
    request = "select=1:host=node2+1:ngpus=1:host=node1,gpu_cmode=exclusive"
    job = gpu_site.submit("-l", request, script=f"cat {gpu_site.mom.driver.folder}/mode.*")
    assert gpu_site.output(job).endswith(str(EXCLUSIVE))
    wait_until_clean(gpu_site, [SHARED, SHARED])


def test_a_job_that_asks_for_neither_touches_no_gpu(gpu_site):
    job = gpu_site.submit("-l", "select=1:ngpus=1:host=node1,gpu_mps=false", script="env")
    assert "CUDA_MPS" not in gpu_site.output(job)
    assert not list(gpu_site.mom.driver.folder.glob("mode.*"))
    assert not (gpu_site.mom.home / "mom_priv/res_discovery/jobs").exists()


@pytest.mark.parametrize("forgotten", [False, True], ids=["job known", "job forgotten"])
def test_a_mom_killed_in_mid_job(gpu_site, forgotten):
    site = gpu_site
    job, _ = start(site, "gpu_cmode=exclusive,gpu_mps=true", ngpus=2)
    site.qmgr("set server scheduling=false")
    site.mom.stop("mom", signal.SIGKILL)
    assert modes(site) == [EXCLUSIVE, EXCLUSIVE]
    if forgotten:
        site.mom.run("sh", "-c", f"rm -r {site.mom.home}/mom_priv/jobs/*; pkill -f 'slee[p] 300'")
        site.head.run("qdel", "-W", "force", job)
    site.mom.run("pbs_mom", "-r")
    wait_until_clean(site, [SHARED, SHARED])
    if forgotten:
        assert f"{job}: cleaning up after a job that has gone" in site.mom.log()
    site.head.run("qdel", "-W", "force", job, check=False)


def test_a_failed_restore_is_repaired_at_a_later_period(gpu_site):
    site = gpu_site
    job, _ = start(site, "gpu_cmode=exclusive", ngpus=2)
    site.mom.driver.has(A100, A100._replace(set_mode_error=999))
    site.head.run("qdel", job)
    site.output(job)
    assert modes(site) == [SHARED, EXCLUSIVE]
    site.mom.driver.has(A100, A100)
    wait_until_clean(site, [SHARED, SHARED])


def test_a_suspended_job_gives_its_mode_back_until_it_resumes(gpu_site):
    job, (gpu,) = start(gpu_site, "gpu_cmode=prohibited")
    for action, mode in (("suspend", SHARED), ("resume", PROHIBITED)):
        gpu_site.head.run("qsig", "-s", action, job)
        wait_for(lambda mode=mode: modes(gpu_site)[gpu] == mode, action)
    gpu_site.head.run("qdel", job)
    wait_until_clean(gpu_site, [SHARED, SHARED])
