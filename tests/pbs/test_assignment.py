"""Real jobs with GPUs of their own, on hosts that see only cgroup v2, under the kernel's filter."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from res_discovery.system import control_groups

from ..standins.gpus import A100, LIBRARIES, uuid
from ..support import write_program, write_tree
from .cluster import USER, wait_for

# Prints the variable, and the cards that can really be opened.
LOOK = """
    open=; for n in 0 1; do if (: </dev/nvidia$n) 2>/dev/null; then open=$open$n; fi; done
    : </dev/null </dev/zero && echo "sees $(hostname) [${CUDA_VISIBLE_DEVICES-unset}] [$open]"
"""
# As mpirun does. pbsdsh passes no variables on.
SPAWN_WITH_A_BAD_VARIABLE = r"""
#include <unistd.h>
#include <tm.h>
int main(void) {
    struct tm_roots roots; tm_node_id *nodes; tm_task_id task; tm_event_t event; int count, error;
    char *argv[] = {"/bin/echo", "said", 0}, *envp[] = {"A=\xe9", 0};
    tm_init(0, &roots); tm_nodeinfo(&nodes, &count);
    tm_spawn(2, argv, envp, nodes[0], &task, &event); tm_poll(TM_NULL_EVENT, &event, 1, &error);
    return sleep(1);
}
"""
ONLY_V2 = "mount -t tmpfs x /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup"
WITHOUT_V1 = "for m in $(awk '$3 ~ /^cgroup/ {print $2}' /proc/self/mounts); do umount -l $m; done"


def fences():
    home = Path(control_groups.of_process(os.getpid()))
    return sorted(path.name for path in home.glob("res_discovery.*"))


@pytest.fixture(scope="module")
def only_v2(running_site):
    for mom in running_site.moms:
        mom.run("sh", "-ec", f"{WITHOUT_V1}; {ONLY_V2}")
    yield
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    for mom in running_site.moms:
        mom.run("sh", "-c", "umount /sys/fs/cgroup; umount /sys/fs/cgroup")
        for _, place, kind, options, *_ in (
            each for each in mounts if each[2].startswith("cgroup")
        ):
            mom.run("mount", "-t", kind, "-o", options, kind, place)


@pytest.fixture
def site(only_v2, site):
    for signal_file in ("began", "go", "tried"):
        (site.work / signal_file).unlink(missing_ok=True)
    site.mom, site.look = site.moms[0], write_program(site.work / "look", LOOK)
    for mom in site.moms:
        site.plug(mom, A100.having(minor=1), A100.having(minor=0))
    site.install("--job-hooks", gpu={"assign": True}, timeout=5)
    for mom in site.moms:
        site.wait_for_value(mom.name, "ngpus", "2")
        for name in ("start", "end"):
            wait_for((mom.home / f"mom_priv/hooks/res_discovery_gpu_{name}.PY").exists, "the hooks")
    time.sleep(2)
    yield site
    site.head.run("sh", "-c", "qselect | xargs -r qdel", check=False)
    wait_until_clean(site)


def wait_until_clean(site):
    def records():
        folders = (mom.home / "mom_priv/res_discovery/jobs" for mom in site.moms)
        return [
            path
            for each in folders
            for path in each.glob("*/*")
            if path.suffix in (".job", ".fence")
        ]

    wait_for(lambda: not fences() and not records(), "the GPUs to come back")


def seen(*cards, host="node1", named=""):
    """Card 0 has the file /dev/nvidia1, and card 1 the other."""
    files = "".join(sorted(str(1 - card) for card in cards))
    indices = ",".join(map(str, range(len(cards))))
    return f"sees {host} [{named or indices or 'unset'}] [{files}]"


def sightings(text):
    return re.findall(r"sees \w+ \[.*?\] \[\d*\]", text)


def submit(site, ngpus=1, *options, where=":host=node1"):
    script = f'{site.look} >"$HOME/tmp.$$"; mv "$HOME/tmp.$$" "$HOME/$PBS_JOBID.saw"; sleep 300'
    return site.submit("-l", f"select=1:ncpus=0:ngpus={ngpus}{where}", *options, script=script)


def saw(site, job):
    path = site.work / f"{job}.saw"
    wait_for(path.exists, f"{job} to start", 90)
    text = path.read_text().strip()
    path.unlink()
    return text


def set_ngpus_by_hand(site):
    """The hosts then go on offering two, whatever they can give."""
    site.install(gpu={"assign": True}, overrides={".": {"ngpus": None}}, timeout=5)
    site.count_periods(site.mom, 2)
    site.qmgr("set node @default resources_available.ngpus=2")


def test_two_jobs_get_different_cards_and_a_third_waits(site):
    site.qmgr("set server scheduling=false")
    first, second, third = (submit(site) for _ in range(3))
    plain = submit(site, 0, "-v", f"CUDA_VISIBLE_DEVICES={uuid(0)}")
    site.qmgr("set server scheduling=true")
    had = saw(site, first)
    assert {had, saw(site, second)} == {seen(0), seen(1)}
    assert saw(site, plain) == f"sees node1 [{uuid(0)}] []"
    assert site.job(third)["job_state"] == "Q"
    assert site.nodes()["node1"]["cgroups"].split(",")[-1] == "v2"
    assert site.findings() == {}
    site.head.run("qdel", first)
    assert saw(site, third) == had


def test_every_task_on_every_host(site):
    tools = site.mom.pbs_exec / "bin"
    script = f"""
        {site.look}; {tools}/pbsdsh -s -- {site.look}; {tools}/pbs_tmrsh node2 {site.look}
        CUDA_VISIBLE_DEVICES=all {site.look}; setsid sleep 654 &
    """
    select = "select=1:ngpus=1:host=node1+2:ngpus=1:host=node2"
    output = site.output(site.submit("-l", select, "-r", "n", script=script))
    one, two = seen(0, named="unset"), seen(0, 1, host="node2")
    assert sorted(sightings(output)) == sorted([one, one, two, two, two, "sees node1 [all] [1]"]), (
        output
    )
    wait_until_clean(site)
    assert subprocess.run(["pgrep", "-f", "^sleep 654"]).returncode == 1


@pytest.mark.parametrize("first", ["", "1:host=node2+"])
def test_a_vnode_that_is_not_named_after_its_host(site, first):
    site.add_vnodes(site.mom, 1)
    site.qmgr("set node v0 resources_available.ngpus=1")
    script = f"{site.mom.pbs_exec}/bin/pbsdsh -s -- {site.look}"
    job = site.submit("-l", f"select={first}1:ngpus=1:vnode=v0", script=script)
    assert seen(0) in sightings(site.output(job))


def test_an_interactive_job(site):
    qsub = f"qsub -I -l select=1:ngpus=2:host=node1 -- {site.look}"
    done = site.head.run("sh", "-c", f"sleep 15 | script -qec '{qsub}' /dev/null", user=USER)
    assert sightings(done.stdout) == [seen(0, 1)], done.stdout


def test_pbs_attach_brings_a_process_inside(site):
    job = submit(site)
    saw(site, job)
    assert sightings(site.mom.run(site.look, user=USER).stdout) == ["sees node1 [unset] [01]"]
    attached = site.mom.run("setsid", "-w", "pbs_attach", "-j", job, site.look, user=USER)
    assert sightings(attached.stdout) == ["sees node1 [unset] [1]"]


def test_pbs_attach_takes_no_process_of_others(site):
    job, mom = submit(site), site.mom.pid("mom")
    saw(site, job)
    site.mom.run("pbs_attach", "-j", job, "-p", mom, user=USER, check=False)
    assert control_groups.of_process(mom) == control_groups.of_process(os.getpid())


@pytest.mark.parametrize("limits", ["file=1kb", "pvmem=8mb", "file=1mb,pvmem=256mb,pcput=5"])
def test_no_limit_lets_a_job_slip_its_fence(site, limits):
    job = site.submit("-l", f"select=1:host=node1,{limits}", script=site.look)
    wait_for(lambda: site.job(job)["job_state"] == "F", "its end")
    output = (site.work / f"{job}.OU").read_text()
    assert (sightings(output), "must be at least" in output) == (
        ([seen()], False) if "," in limits else ([], True)
    )


def test_an_array(site):
    script = (
        f"lock=~/$({site.look} | tr -dc 0-9); mkdir $lock && sleep 1 && rmdir $lock && {site.look}"
    )
    array = site.submit("-J", "1-6", "-l", "select=1:ncpus=0:ngpus=1:host=node1", script=script)
    jobs = [array.replace("[]", f"[{n}]") for n in range(1, 7)]
    wait_for(lambda: site.job(array)["job_state"] == "F", "the array", 120)
    outputs = [sightings((site.work / f"{job}.OU").read_text()) for job in jobs]
    assert all(each in ([seen(0)], [seen(1)]) for each in outputs), outputs


def test_qrerun_and_a_forced_qdel(site):
    job = submit(site, 2)
    saw(site, job)
    site.head.run("qrerun", job)
    assert saw(site, job) == seen(0, 1)
    waiting = submit(site, 2)
    site.head.run("qdel", "-W", "force", job)
    assert saw(site, waiting) == seen(0, 1)


def test_a_suspended_job_keeps_its_card_and_gives_back_the_rest(site):
    site.qmgr(
        "create resource licences type=long,flag=q", "set server resources_available.licences=1"
    )
    wait_for(lambda: "gives back licences" in site.head.log("server"), "the server's hook")
    site.set_sched_config(site.sched_config.read_text().replace(" eoe,", " eoe, licences,"))
    job = submit(site, 1, "-l", "licences=1")
    assert saw(site, job) == seen(0)
    site.head.run("qsig", "-s", "suspend", job)
    site.restart_server()
    assert saw(site, submit(site, 1, "-l", "licences=1")) == seen(1)
    late = submit(site)
    wait_for(lambda: "Not Running" in site.job(late).get("comment", ""), "the scheduler")
    site.qmgr("set server resources_available.licences=2")
    site.head.run("qsig", "-s", "resume", job)
    wait_for(lambda: site.job(job)["job_state"] == "R", "it to resume")
    assert f"{late}: goes back" not in site.mom.log()
    site.head.run("qdel", job)
    assert saw(site, late) == seen(0)


@pytest.mark.parametrize("has_hooks", [True, False])
def test_pbs_keeps_the_card_of_a_job_that_ends_suspended_until_a_restart(site, has_hooks):
    if not has_hooks:
        for name in ("res_discovery_gpu_start", "res_discovery_gpu_end", "res_discovery_submit"):
            site.qmgr(f"set hook {name} fail_action=none", f"set hook {name} enabled=false")
        site.count_periods(site.mom, 3)
    job = submit(site)
    saw(site, job)
    session = wait_for(lambda: site.job(job).get("session_id"), "its session")
    site.head.run("qsig", "-s", "suspend", job)
    assert "booked GPUs" not in site.findings()
    site.mom.run("pkill", "-KILL", "-s", session)
    wait_for(lambda: site.job(job)["job_state"] == "F", "its end")
    assert "node1" in site.findings()["booked GPUs"]["detail"]
    site.restart_server()
    assert "booked GPUs" not in site.findings()


def test_an_array_on_several_hosts_waits_for_its_own_suspended_subjob(site):
    began, go = site.work / "began", site.work / "go"
    script = f"touch {began}; until [ -e {go} ]; do sleep 0.2; done; touch {go}.$PBS_ARRAY_INDEX"
    select = "select=1:host=node2+1:ngpus=2:host=node1"
    array = site.submit("-J", "1-2", "-l", select, script=script)
    first = array.replace("[]", "[1]")
    wait_for(lambda: began.exists() and site.job(first)["substate"] == "42", "the first subjob")
    site.head.run("qsig", "-s", "suspend", first)
    site.count_periods(site.mom, 2)
    site.head.run("qsig", "-s", "resume", first)
    wait_for(lambda: site.job(first)["job_state"] == "R", "the first to resume")
    site.count_periods(site.mom, 1)  # PBS misses the end of a job that ends as it resumes.
    go.touch()
    wait_for(lambda: len(list(site.work.glob("go.[12]"))) == 2, "both to run to their end")
    assert f"{array.replace('[]', '[2]')}: goes back" not in site.mom.log()


@pytest.mark.parametrize("cards", [(), (0,)])
def test_a_rerun_on_a_host_that_has_kept_the_last_try_is_fenced(site, cards):
    """The first host keeps a job for minutes if the others are done before its end hooks are."""
    slow = "import pbs, time\ntime.sleep(2 if pbs.event().job.in_ms_mom() else 0)\n"
    path = write_tree(site.folder, {"slow.py": slow}) / "slow.py"
    site.qmgr(
        "create hook res_disc_slow event=execjob_end",
        f"import hook res_disc_slow application/x-python default {path}",
    )
    wait_for((site.mom.home / "mom_priv/hooks/res_disc_slow.PY").exists, "the slow hook")
    script = f'{site.look} >"$HOME/tmp.$$"; mv "$HOME/tmp.$$" "$HOME/$PBS_JOBID.saw"; sleep 300'
    job = site.submit("-l", f"select=1:ngpus={len(cards)}:host=node1+1:host=node2", script=script)
    expected = seen(*cards, named="unset")  # No one list is right on both hosts.
    assert saw(site, job) == expected
    site.qmgr("set server scheduling=false")
    site.head.run("qrerun", job)
    wait_for(lambda: site.job(job)["job_state"] == "Q", "the rerun")
    time.sleep(4)
    site.qmgr("set server scheduling=true")
    assert saw(site, job) == expected
    assert site.job(job)["run_count"] == "2"


def test_with_doctors_advice_an_express_job_takes_a_running_jobs_gpus(site):
    site.qmgr("create queue express queue_type=e,enabled=t,started=t,priority=200")
    job = submit(site, 2)
    saw(site, job)
    # The scheduler of OpenPBS 20 crashes on an express job with `host=`, also with no hooks.
    site.qmgr("set node node2 state=offline")
    express = submit(site, 2, "-q", "express", where="")
    wait_for(lambda: "Not Running" in site.job(express).get("comment", ""), "the scheduler")
    try:
        site.paste(site.findings()["preemption"]["fix"])
        assert "preemption" not in site.findings()
        site.qmgr("set server scheduling=true")
        assert saw(site, express) == seen(0, 1)
    finally:
        site.qmgr("unset sched default preempt_order")


@pytest.mark.parametrize("select", ["1:ngpus=2:host=node1", "1:host=node2+1:ngpus=2:host=node1"])
def test_with_too_few_gpus_a_job_is_never_held_and_qrun_does_no_harm(site, select):
    set_ngpus_by_hand(site)
    site.mom.driver.has(A100, A100.having(remap_failed=1))
    site.count_periods(site.mom, 1)
    script = "echo ran >> ~/$PBS_JOBID.runs"
    job = site.submit("-l", "select=" + select, "-r", "n", "-W", "run_count=19", script=script)
    wait_for(lambda: site.mom.log().count(f"{job}: goes back") > 5, "some refusals")
    site.head.run("qrun", job, check=False)
    assert site.job(job)["Hold_Types"] == "n"
    assert "Execution_Time" not in site.job(job)
    site.mom.driver.has(A100, A100)
    site.output(job)
    assert (site.work / f"{job}.runs").read_text() == "ran\n"


@pytest.mark.parametrize("select", ["1:ngpus=1:host=node1", "1:host=node2+1:ngpus=1:host=node1"])
def test_a_host_that_keeps_sending_a_job_back_stops_offering_gpus_for_a_while(site, select):
    site.mom.driver.has(*[A100._replace(set_mode_error=999)] * 2)
    job = site.submit("-l", f"select={select},gpu_cmode=exclusive", script="echo ran")
    site.wait_for_value("node1", "ngpus", "0")
    site.mom.driver.has(A100, A100)
    assert "ran" in site.output(job)


def test_a_mom_that_is_killed_in_mid_job(site):
    job = submit(site)
    assert saw(site, job) == seen(0)
    site.mom.stop("mom", signal.SIGKILL)
    site.mom.run("pbs_mom", "-p")
    site.wait_until_up()
    assert saw(site, submit(site)) == seen(1)
    assert site.job(job)["job_state"] == "R"
    site.head.run("qdel", job)
    assert saw(site, submit(site)) == seen(0)


def test_a_reboot(site):
    job = submit(site, 2)
    saw(site, job)
    site.mom.stop("mom", signal.SIGKILL)
    for name in fences():
        control_groups.remove(f"{control_groups.of_process(os.getpid())}/{name}")
    (site.mom.folder / "boot_id").write_text("another\n")
    site.mom.run("mount", "--bind", site.mom.folder / "boot_id", "/proc/sys/kernel/random/boot_id")
    try:
        site.mom.run("pbs_mom")
        assert saw(site, job) == seen(0, 1)
        site.head.run("qdel", job)
        wait_until_clean(site)
    finally:
        site.mom.run("umount", "/proc/sys/kernel/random/boot_id")


def test_a_new_script_and_config_under_a_running_job(site):
    job = submit(site)
    assert saw(site, job) == seen(0)
    site.install(timeout=5, gpu={"set_ngpus": True})
    site.count_periods(site.mom, 3)
    before = site.submit(
        "-l",
        "select=1:ncpus=1:host=node1",
        script=f"until [ -e $HOME/$PBS_JOBID.go ]; do sleep 1; done\n"
        f"{site.mom.pbs_exec}/bin/pbsdsh -- {site.look}",
    )
    wait_for(lambda: site.job(before)["job_state"] == "R", "a job with no record")
    site.install(timeout=6, gpu={"assign": True})
    site.count_periods(site.mom, 3)
    assert saw(site, submit(site)) == seen(1)
    (site.work / f"{before}.go").touch()
    assert sightings(site.output(before)) == ["sees node1 [unset] [01]"]


def test_compute_mode_and_mps(site):
    (site.mom.driver.folder / "persistence.0").write_text("0")
    script = f"""{site.look}; echo mode $(cat {site.mom.driver.folder}/mode.0)
        cmp /proc/$(cat $CUDA_MPS_PIPE_DIRECTORY/*.pid)/cgroup /proc/self/cgroup && echo inside
        cd $CUDA_MPS_LOG_DIRECTORY; echo folder $(pwd -P)
        perl -e 'mkdir "a" and chdir "a" for 1..1500'"""
    request = "select=1:ngpus=1:host=node1,gpu_cmode=exclusive,gpu_mps=true"
    output = site.output(site.submit("-l", request, script=script))
    assert sightings(output) == [seen(0)], output
    assert "mode 3\ninside\n" in output, output
    wait_until_clean(site)
    assert not Path(re.search(r"folder (\S+)", output).group(1)).parent.exists()
    assert site.mom.driver.mode(0) == 0
    assert (site.mom.driver.folder / "persistence.0").read_text() == "0"


def test_a_host_whose_cgroups_turn_read_only_gives_no_gpus_until_they_are_mended(site):
    site.mom.run("mount", "-o", "remount,bind,ro", "/sys/fs/cgroup")
    try:
        job = submit(site)
        site.wait_for_value("node1", "ngpus", "0")
        assert saw(site, submit(site, 0)) == "sees node1 [] [01]"
        assert not (site.work / f"{job}.saw").exists()
        assert "gives no GPUs" in site.findings()["fence"]["detail"]
    finally:
        site.mom.run("mount", "-o", "remount,bind,rw", "/sys/fs/cgroup")
    assert saw(site, job) == seen(0)


def test_where_no_fence_has_ever_worked_the_variable_is_advice(site):
    site.mom.run("mount", "-o", "remount,bind,ro", "/sys/fs/cgroup")
    try:
        site.wait_for_value("node1", "ngpus", "0")
        (site.mom.home / "mom_priv/res_discovery/jobs/node1/fences").unlink()
        assert saw(site, submit(site)) == f"sees node1 [{uuid(0)}] [01]"
    finally:
        site.mom.run("mount", "-o", "remount,bind,rw", "/sys/fs/cgroup")


@pytest.mark.parametrize("select", ["1:ngpus=1:host=node1", "1:host=node2+1:ngpus=1:host=node1"])
def test_subjobs_that_are_requeued_run_later_and_before_the_job_that_waits_for_them(site, select):
    set_ngpus_by_hand(site)
    site.mom.driver.has(A100, A100, quirks=["init_error 9"])
    site.count_periods(site.mom, 1)
    array = site.submit("-J", "1-12", "-l", "select=" + select, script="touch ~/$PBS_JOBID.ran")
    count = f"ls ~/{array.partition('[')[0]}[[]*.ran | wc -l"
    after = site.submit("-W", f"depend=afterok:{array}", script=count)
    first = array.replace("[]", "[1]")
    wait_for(lambda: site.mom.log().count(f"{first}: goes back") > 25, "more tries than PBS's 21")
    site.mom.driver.has(A100, A100)
    assert site.output(after).split()[-1] == "12"


def test_jobs_that_start_during_the_clean_up_run_to_their_end(site):
    jobs = []
    for _ in range(10):
        site.qmgr("set server scheduling=false")
        site.submit("-l", "select=1:ncpus=0:host=node1", "--", "/bin/true")
        select = "select=1:ncpus=0:ngpus=1:host=node1"
        jobs += [site.submit("-l", select, script="sleep 0.2; echo ended") for _ in range(4)]
        site.qmgr("set server scheduling=true")
        site.output(jobs[-1])
    assert [job for job in jobs if "ended" not in site.output(job)] == []


def test_on_driver_r470(site):
    (site.mom.folder / "lib").mkdir()
    shutil.copy(site.standins / LIBRARIES["R470"], site.mom.folder / "lib/libnvidia-ml.so.1")
    site.count_periods(site.mom, 1)
    assert saw(site, submit(site, 2)) == seen(0, 1)


def test_a_host_with_a_hung_driver_stops_offering_gpus_and_runs_other_jobs(site):
    site.mom.driver.has(A100, A100, quirks=["init_ms 100000000"])
    site.wait_for_value("node1", "ngpus", "0")
    waiting = submit(site)
    assert saw(site, submit(site, 0)) == seen()
    assert site.job(waiting)["job_state"] == "Q"
    site.mom.driver.has(A100.having(minor=1), A100.having(minor=0))
    site.wait_for_value("node1", "ngpus", "2")
    site.qmgr("set server scheduling=true")
    assert saw(site, waiting) == seen(0)


def test_a_job_whose_record_is_lost_before_its_launch_runs_once_at_its_next_try(site):
    (site.folder / "thief.py").write_text(
        f"""if True:
        import os, pbs
        job = pbs.event().job
        if job.run_version == 1:
            os.unlink(f"{site.mom.home}/mom_priv/res_discovery/jobs/node1/{{job.id}}.job")
        """
    )
    site.qmgr(
        "create hook res_disc_thief event=execjob_begin,order=900",
        f"import hook res_disc_thief application/x-python default {site.folder}/thief.py",
    )
    wait_for((site.mom.home / "mom_priv/hooks/res_disc_thief.PY").exists, "the hook")
    script = f"{site.look} >> ~/$PBS_JOBID.runs"
    job = site.submit("-l", "select=1:ngpus=1:host=node1", "-r", "n", script=script)
    site.output(job)
    assert sightings((site.work / f"{job}.runs").read_text()) == [seen(0)]


def test_no_tasks_environment_reaches_a_log(site):
    tools, token = site.mom.pbs_exec / "bin", os.urandom(8).hex()
    script = f"{tools}/pbsdsh -s -- {site.look}; {tools}/pbsdsh -s -- {site.look} $'\\xe9'"
    for ngpus in (0, 1):
        options = ["-l", f"select=2:ngpus={ngpus},place=scatter", "-S", "/bin/bash"]
        job = site.submit(*options, "-v", f"TOKEN={token},LIST='a,b',PS='a\\b c'", script=script)
        assert len(sightings(site.output(job))) == 4
    assert [mom.name for mom in site.moms if token in mom.log()] == []


def test_visible_as_uuid(site):
    site.install(gpu={"assign": True, "visible_as": "uuid"}, timeout=5)
    site.count_periods(site.mom, 2)
    assert saw(site, submit(site)) == seen(0, named=uuid(0))


MPI_PROGRAM = r"""
#include <mpi.h>
#include <stdlib.h>
int main(int count, char **words) {
    MPI_Init(0, 0); MPI_Barrier(MPI_COMM_WORLD); MPI_Finalize();
    return system(words[1]);
}
"""
MPIEXEC = {
    "mpich": "mpiexec.mpich -launcher rsh -launcher-exec {rsh} -f $PBS_NODEFILE",
    "openmpi": "mpiexec.openmpi --mca plm_rsh_agent {rsh} --mca btl tcp,self --bind-to none "
    "--leave-session-attached --map-by node --hostfile $PBS_NODEFILE",
}


@pytest.mark.parametrize("mpi", MPIEXEC)
def test_each_mpi_rank_is_told_of_gpus_that_it_can_open(site, mpi):
    if not shutil.which(f"mpicc.{mpi}"):
        pytest.skip(f"{mpi} is not installed")
    program = site.work / mpi
    subprocess.run(
        [f"mpicc.{mpi}", "-xc", "-", "-o", program], input=MPI_PROGRAM.encode(), check=True
    )
    has_daemon = "kill -0 $(cat $CUDA_MPS_PIPE_DIRECTORY/*.pid) && echo daemon $(hostname)"
    rank = write_program(site.work / "rank", f"{site.look}; {has_daemon}")
    # Both launchers expect a shell on the other host.
    rsh = f'host=$1; shift; exec {site.mom.pbs_exec}/bin/pbs_tmrsh "$host" /bin/sh -c "$*"'
    mpiexec = MPIEXEC[mpi].format(rsh=write_program(site.work / "rsh", rsh))
    for mom in site.moms:  # MPI looks there for the network's interfaces.
        write_tree(mom.sysfs, {"class/net/eth0/device": {}, "class/net/lo": {}})

    def ranks(on_node1, on_node2):
        select = f"select=1:ngpus={on_node1}:host=node1+1:ngpus={on_node2}:host=node2"
        script = f"timeout 25 {mpiexec} -n 2 {program} {rank}"
        output = site.output(site.submit("-l", f"{select},gpu_mps=true", script=script))
        assert sorted(re.findall(r"daemon (\w+)", output)) == ["node1", "node2"], output
        return sorted(sightings(output))

    first = submit(site)
    assert saw(site, first) == seen(0)
    assert ranks(1, 1) == [seen(1), seen(0, host="node2")]
    assert ranks(1, 2) == [seen(1, named="unset"), seen(0, 1, host="node2")]


def test_a_job_that_pbs_loses_at_its_start_is_named_and_runs_after_doctors_advice(site):
    path = write_tree(site.folder, {"slow.py": "import time\ntime.sleep(2)\n"}) / "slow.py"
    site.qmgr("create hook res_disc_slow event=execjob_launch")
    site.qmgr(f"import hook res_disc_slow application/x-python default {path}")
    wait_for((site.mom.home / "mom_priv/hooks/res_disc_slow.PY").exists, "the slow hook")
    job = submit(site, 2)
    wait_for(lambda: f"{job}: has" in site.mom.log(), "its begin")
    time.sleep(0.5)
    site.mom.stop("mom", signal.SIGINT)
    wait_for(lambda: not site.mom.run("pbs_mom", "-p", check=False).returncode, "the MoM")
    site.qmgr("set hook res_discovery_gpu_start alarm=8")
    fix = wait_for(lambda: site.findings().get("stuck jobs"), "doctor to name it")["fix"]
    (site.work / f"{job}.saw").unlink(missing_ok=True)
    assert site.paste(fix).returncode == 0
    assert saw(site, job) == seen(0, 1)


def held_job(site, checkpoint, select, script):
    """With a site's own scripts for a checkpoint and a restart, which `qhold` then runs."""
    save = write_program(site.work / "checkpoint", checkpoint)
    restart = write_program(site.work / "restart", f"touch {site.work}/go; sleep 2")
    actions = f"$action checkpoint_abort 30 !{save} %sid\n$action restart 30 !{restart}\n"
    for mom in site.moms:
        path = mom.home / "mom_priv/config"
        before = path.read_text()
        path.write_text(before + actions)
        site.restart(mom)
        path.write_text(before)
    job = site.submit("-l", f"select={select}", "-c", "s", script=script)
    wait_for((site.work / "began").exists, "the job")
    wait_for(lambda: site.job(job)["substate"] == "42", "the server to know that it runs")
    site.head.run("qhold", job, check=False)
    return job


def test_a_job_with_gpus_is_not_checkpointed(site):
    script = f"touch {site.work}/began; sleep 300"
    job = held_job(site, 'pkill -KILL -s "$1"; exit 0', "1:ngpus=1:host=node1", script)
    site.head.run("qalter", "-c", "s", job, check=False, user=USER)
    site.count_periods(site.mom, 3)
    assert site.job(job)["job_state"] == "R"
    assert site.job(job)["Checkpoint"] == "n"
    assert "drop -c" in site.qsub("-l", "ngpus=1", "-c", "w=5", check=False).stderr


def test_a_checkpoint_that_fails_kills_nothing(site):
    task = f"touch {site.work}/began; until [ -e {site.work}/tried ]; do sleep 0.2; done; echo done"
    script = f"{site.head.pbs_exec}/bin/pbsdsh -n 1 -- /bin/sh -c '{task}'"
    site.qmgr("set hook res_discovery_submit enabled=false")  # As for a job from before it.
    job = held_job(site, "exit 1", "1:host=node2+1:ngpus=1:host=node1", script)
    wait_for(lambda: f"{job};RESTART received" in site.mom.log(), "the other host to be told")
    site.count_periods(site.mom, 1)
    (site.work / "tried").touch()
    assert "done" in site.output(job)


def test_a_job_whose_refusal_a_stopped_server_has_missed_runs_after_qrerun(site):
    set_ngpus_by_hand(site)
    site.mom.driver.has(A100, A100.having(remap_failed=1))
    site.count_periods(site.mom, 1)
    os.kill(site.mom.pid("mom"), signal.SIGSTOP)
    job = submit(site, 2)
    wait_for(lambda: site.job(job)["substate"] == "41", "the server to send it")
    site.head.stop("server", signal.SIGKILL)
    os.kill(site.mom.pid("mom"), signal.SIGCONT)
    wait_for(lambda: f"{job}: goes back" in site.mom.log(), "the refusal")
    site.mom.driver.has(A100, A100)
    site.head.run("pbs_server")
    site.count_periods(site.mom, 10)
    if site.job(job)["substate"] == "41":  # OpenPBS 23.06 tries it again by itself.
        site.head.run("qrerun", "-W", "force", job)
    site.wait_until_up()
    site.qmgr("set server scheduling=true")
    assert saw(site, job).endswith("[01]")


def test_a_jobs_own_text_that_is_not_utf8_is_refused(site):
    for command in ("A=$'\\xe9' qsub -v A -- /bin/true", "qsub -- /bin/echo $'\\xe9'"):
        done = site.head.run("bash", "-c", f"cd {site.work}; {command}", user=USER, check=False)
        assert "is not UTF-8" in done.stderr
    fine = site.submit("-v", "A=\u00e9", script='echo "[$A]"')
    assert "[\u00e9]" in site.output(fine)


def test_a_tasks_text_arrives_whole_and_the_task_is_fenced(site):
    dump = write_program(site.work / "dump", f'{site.look}; printf %s "$1" | od -An -tx1')
    texts = [b"\xe9", b"one\ntwo", b" x ", b'"""x', b"plain"]
    quoted = ["$'" + "".join(f"\\x{byte:02x}" for byte in text) + "'" for text in texts]
    script = "\n".join(f"{site.mom.pbs_exec}/bin/pbsdsh -- {dump} {each}" for each in quoted)
    job = site.submit("-S", "/bin/bash", "-l", "select=1:ngpus=1:host=node1", script=script)
    output = site.output(job)
    assert [bytes.fromhex(k) for k in re.findall("(?m)^ [0-9a-f ]+$", output)] == texts, output
    assert [sighting[-3:] for sighting in sightings(output)] == ["[1]"] * len(texts)
    job = site.submit("-l", "select=1:ngpus=1:host=node1", "--", dump, "one\ntwo")
    assert "6f 6e 65 0a 74 77 6f" in site.output(job)

    spawn = site.work / "spawn"
    include, lib = (site.mom.pbs_exec / part for part in ("include", "lib"))
    build = ["gcc", "-xc", "-", "-o", spawn, f"-I{include}", f"-L{lib}", f"-Wl,-rpath,{lib}"]
    build += ["-lpbs", "-lz"]  # OpenPBS 20's library does not name zlib itself.
    subprocess.run(build, input=SPAWN_WITH_A_BAD_VARIABLE, text=True, check=True)
    assert "said" in site.output(site.submit(script=f"{spawn}"))
    # PBS keeps each launch's input there for a while.
    assert site.mom.run(
        "ls", site.mom.home / "mom_priv/hooks/tmp", user=USER, check=False
    ).returncode


def test_a_variable_with_a_line_break_passes(site):
    command = ["qsub", "-j", "oe", "-o", site.work, "-v", "A", "-l", "select=1:ngpus=1"]
    given = {"stdin": 'echo "[$A]"', "environment": {"A": "one\ntwo"}}
    job = site.head.run(*command, user=USER, **given).stdout.strip()
    assert "[one\ntwo]" in site.output(job)
