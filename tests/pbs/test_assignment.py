"""Real jobs with GPUs of their own, on hosts that see only cgroup v2, under the kernel's filter."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from res_discovery.base import control_groups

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


def seen(*cards, host="node1"):
    """Card 0 has the file /dev/nvidia1, and card 1 the other."""
    files = "".join(sorted(str(1 - card) for card in cards))
    return f"sees {host} [{','.join(map(uuid, cards)) or 'unset'}] [{files}]"


def sightings(text):
    return re.findall(r"sees \w+ \[.*?\] \[\d*\]", text)


def submit(site, ngpus=1, *options):
    script = f'{site.look} >"$HOME/tmp.$$"; mv "$HOME/tmp.$$" "$HOME/$PBS_JOBID.saw"; sleep 300'
    return site.submit("-l", f"select=1:ncpus=0:ngpus={ngpus}:host=node1", *options, script=script)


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


def test_two_jobs_get_different_cards_and_a_third_waits(site):
    site.qmgr("set server scheduling=false")
    first, second, third = (submit(site) for _ in range(3))
    plain = submit(site, 0, "-v", f"CUDA_VISIBLE_DEVICES={uuid(0)}")
    site.qmgr("set server scheduling=true")
    had = saw(site, first)
    assert {had, saw(site, second)} == {seen(0), seen(1)}
    assert (saw(site, plain), site.job(third)["job_state"]) == (f"sees node1 [{uuid(0)}] []", "Q")
    assert site.nodes()["node1"]["cgroups"].split(",")[-1] == "v2"
    assert list(site.findings()) == ["MoM's log"]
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
    one, two = seen(0), seen(0, 1, host="node2")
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
    script = f"lock=~/$CUDA_VISIBLE_DEVICES; mkdir $lock && sleep 1 && rmdir $lock && {site.look}"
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


def test_a_suspended_jobs_card_is_lent_and_never_shared(site):
    site.qmgr("set sched default sched_cycle_length=4")
    job = submit(site)
    assert saw(site, job) == seen(0)
    site.head.run("qsig", "-s", "suspend", job)
    spare = submit(site)
    assert saw(site, spare) == seen(1)
    borrower = submit(site)
    assert saw(site, borrower) == seen(0)
    site.head.run("qdel", spare)
    site.head.run("qsig", "-s", "resume", job)
    wait_for(lambda: "stays suspended" in site.mom.log(), "a try to resume it")
    assert (saw(site, submit(site, 0)), site.job(job)["job_state"]) == (seen(), "S")
    tries = site.mom.log().count(f"{job}: stays suspended")
    site.count_periods(site.mom, 3)
    site.qmgr("set server scheduling=true")
    assert saw(site, submit(site, 0)) == seen()
    assert site.mom.log().count(f"{job}: stays suspended") == tries
    site.head.run("qdel", borrower)
    wait_for(
        lambda: site.qmgr("set server scheduling=true") or site.job(job)["job_state"] == "R", "it"
    )
    site.wait_for_value("node1", "ngpus", "2")
    assert saw(site, submit(site)) == seen(1)
    site.qmgr("unset sched default sched_cycle_length")


def test_a_suspended_job_starts_no_task_and_still_resumes(site):
    """PBS does not stop a process that has a session of its own."""
    began, go, tried = (site.work / name for name in ("began", "go", "tried"))
    spawn = f"{site.head.pbs_exec}/bin/pbsdsh -- {site.look}"
    waiting = "until [ -e {} ]; do sleep 0.2; done".format
    script = f"""setsid sh -c 'touch {began}; {waiting(go)}; {spawn}; touch {tried}' &
        {waiting(tried)}; echo done"""
    job = site.submit("-l", "select=1:ngpus=1:host=node1", script=script)
    wait_for(began.exists, "the job")
    site.head.run("qsig", "-s", "suspend", job)
    go.touch()
    wait_for(tried.exists, "the task")
    site.head.run("qsig", "-s", "resume", job)
    output = site.output(job)
    assert (sightings(output), "done" in output) == ([], True)
    assert f"{job}: refused: it is suspended" in site.mom.log()


@pytest.mark.parametrize("order", [1, -1])
def test_a_suspended_job_on_several_hosts_keeps_its_cards(site, order):
    began, go = site.work / "began", site.work / "go"
    tasks = f"{site.head.pbs_exec}/bin/pbsdsh -- {site.look}"
    script = f"touch {began}; until [ -e {go} ]; do sleep 0.2; done; {tasks}; echo done"
    select = "+".join(["1:host=node2", "1:ngpus=2:host=node1"][::order])
    job = site.submit("-l", f"select={select}", script=script)
    wait_for(began.exists, "the job")
    site.head.run("qsig", "-s", "suspend", job)
    other = submit(site)
    wait_for(lambda: site.job(other)["job_state"] == "W", "the other job to be put off")
    go.touch()
    site.head.run("qsig", "-s", "resume", job)
    assert sorted(sightings(site.output(job))) == [seen(0, 1), seen(host="node2")]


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
    assert saw(site, job) == seen(*cards)
    site.qmgr("set server scheduling=false")
    site.head.run("qrerun", job)
    wait_for(lambda: site.job(job)["job_state"] == "Q", "the rerun")
    time.sleep(4)
    site.qmgr("set server scheduling=true")
    assert (saw(site, job), site.job(job)["run_count"]) == (seen(*cards), "2")


def test_holding_its_array_lets_a_subjob_on_several_hosts_resume(site):
    began, go = site.work / "began", site.work / "go"
    script = f"touch {began}; until [ -e {go} ]; do sleep 0.2; done; touch {go}.$PBS_ARRAY_INDEX"
    array = site.submit(
        "-J", "1-2", "-l", "select=1:host=node2+1:ngpus=2:host=node1", script=script
    )
    first, second = (array.replace("[]", f"[{n}]") for n in (1, 2))
    wait_for(lambda: began.exists() and site.job(first)["substate"] == "42", "the first subjob")
    site.head.run("qsig", "-s", "suspend", first)
    wait_for(lambda: f"{second}: goes back" in site.mom.log(), "the second to be put off")
    site.head.run("qsig", "-s", "resume", first)
    site.head.run("qhold", array)
    wait_for(lambda: site.job(first)["job_state"] == "R", "the first to resume")
    site.head.run("qrls", array)
    site.count_periods(site.mom, 1)  # PBS misses the end of a job that ends as it resumes.
    go.touch()
    wait_for(lambda: len(list(site.work.glob("go.[12]"))) == 2, "both to run to their end")


def test_with_doctors_advice_an_express_array_waits_for_a_job_on_several_hosts(site):
    site.qmgr("create queue express queue_type=e,enabled=t,started=t,priority=200")
    site.paste(site.findings()["preemption"]["fix"])
    assert "preemption" not in site.findings()
    began, go = site.work / "began", site.work / "go"
    script = f"touch {began}; until [ -e {go} ]; do sleep 0.2; done; echo done"
    job = site.submit("-l", "select=2:ngpus=2", "-l", "place=scatter", script=script)
    wait_for(began.exists, "the job")
    script = f"touch {site.work}/express.$PBS_ARRAY_INDEX"
    site.submit("-q", "express", "-J", "1-2", "-l", "select=1:ngpus=1", script=script)
    site.count_periods(site.mom, 3)
    go.touch()
    assert "done" in site.output(job)
    wait_for(lambda: len(list(site.work.glob("express.*"))) == 2, "the subjobs")
    site.qmgr("unset server restrict_res_to_release_on_suspend")


@pytest.mark.parametrize("select", ["1:ngpus=2:host=node1", "1:host=node2+1:ngpus=2:host=node1"])
def test_with_too_few_gpus_a_job_waits_and_is_never_held(site, select):
    set_ngpus_by_hand(site)
    site.mom.driver.has(A100, A100.having(remap_failed=1))
    site.count_periods(site.mom, 1)
    job = site.submit("-l", "select=" + select, "-r", "n", "-W", "run_count=19", script="echo ran")
    for tries in range(1, 5):
        wait_for(lambda n=tries: site.mom.log().count(f"{job}: goes back") >= n, "a refusal")
        wait_for(lambda: site.job(job)["job_state"] in "QWH", "its return")
        time.sleep(1)
        assert (site.job(job)["job_state"], site.job(job)["Hold_Types"]) == ("W", "n"), site.job(
            job
        )
        if tries < 4:  # The last wait runs out, so that none of PBS's timers fires as the job ends.
            site.head.run("qalter", "-a", "202001010000", job)
            site.qmgr("set server scheduling=true")
    site.mom.driver.has(A100, A100)
    assert "ran" in site.output(job)
    assert (site.mom.log().count(f"{job}: has "), site.job(job)["Exit_status"]) == (1, "0")


def test_a_mom_that_is_killed_in_mid_job(site):
    job = submit(site)
    assert saw(site, job) == seen(0)
    site.mom.stop("mom", signal.SIGKILL)
    site.mom.run("pbs_mom", "-p")
    site.wait_until_up()
    assert (saw(site, submit(site)), site.job(job)["job_state"]) == (seen(1), "R")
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
        cd $CUDA_MPS_LOG_DIRECTORY; echo folder $PWD
        perl -e 'mkdir "a" and chdir "a" for 1..1500'"""
    request = "select=1:ngpus=1:host=node1,gpu_cmode=exclusive,gpu_mps=true"
    output = site.output(site.submit("-l", request, script=script))
    assert (sightings(output), "mode 3\ninside\n" in output) == ([seen(0)], True), output
    wait_until_clean(site)
    assert not Path(re.search(r"folder (\S+)", output).group(1)).parent.exists()
    assert (site.mom.driver.mode(0), (site.mom.driver.folder / "persistence.0").read_text()) == (
        0,
        "0",
    )


def test_with_no_fence_the_variable_is_advice(site):
    site.mom.run("mount", "-o", "remount,bind,ro", "/sys/fs/cgroup")
    try:
        site.wait_for_value("node1", "discovery_errors", "fence,logevent")
        assert saw(site, submit(site)) == f"sees node1 [{uuid(0)}] [01]"
        assert "only advice" in site.findings()["fence"]["detail"]
    finally:
        site.mom.run("mount", "-o", "remount,bind,rw", "/sys/fs/cgroup")


@pytest.mark.parametrize("select", ["1:ngpus=1:host=node1", "1:host=node2+1:ngpus=1:host=node1"])
def test_subjobs_that_are_put_off_run_later_and_before_the_job_that_waits_for_them(site, select):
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
    assert (saw(site, submit(site, 0)), site.job(waiting)["job_state"]) == (seen(), "Q")
    site.mom.driver.has(A100, A100)
    site.wait_for_value("node1", "ngpus", "2")
    site.qmgr("set server scheduling=true")
    assert uuid(0) in saw(site, waiting)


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


def test_the_advice_keeps_environments_out_of_the_log_and_the_hook_quiet(site):
    def is_logged(ngpus):
        token = os.urandom(8).hex()
        saw(site, submit(site, ngpus, "-v", f"TOKEN={token},LIST='a,b',PS='a\\b c'"))
        return token in site.mom.log()

    assert (is_logged(0), is_logged(1)) == (False, True)
    fix = site.findings()["MoM's log"]["fix"]
    config, original = site.mom.home / "mom_priv/config", "$clienthost head\n$usecp *:/ /\n"
    try:
        conf = site.mom.environment["PBS_CONF_FILE"]
        site.mom.run("sh", "-ec", "\n".join(fix).replace("/etc/pbs.conf", conf))
        site.wait_for_value("node1", "discovery_errors", "None")
        assert (is_logged(1), site.findings()["MoM's log"]["detail"][-8:]) == (False, "on node2")
        site.count_periods(site.mom, 2)
        sent = site.head.log("server").count("node1's resource")
        site.count_periods(site.mom, 3)
        assert site.head.log("server").count("node1's resource") == sent
    finally:
        config.write_text(original)


def test_visible_as_index(site):
    site.install(gpu={"assign": True, "visible_as": "index"}, timeout=5)
    site.count_periods(site.mom, 2)
    assert [saw(site, submit(site)) for _ in "12"] == ["sees node1 [0] [1]", "sees node1 [0] [0]"]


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
    set_ngpus_by_hand(site)
    job = site.submit("-l", f"select={select}", "-c", "s", script=script)
    wait_for((site.work / "began").exists, "the job")
    wait_for(lambda: site.job(job)["substate"] == "42", "the server to know that it runs")
    site.head.run("qhold", job, check=False)
    return job


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_that_restarts_from_a_checkpoint_is_never_refused(site, order):
    select = "+".join(["1:ngpus=2:host=node1", "1:host=node2"][::order])
    script = f"touch {site.work}/began; sleep 300"
    job = held_job(site, 'pkill -KILL -s "$1"; exit 0', select, script)
    wait_for(lambda: site.job(job)["job_state"] == "H", "the checkpoint")
    site.mom.driver.has(A100, A100.having(remap_failed=1))
    site.count_periods(site.mom, 1)
    site.head.run("qrls", job)
    wait_for((site.work / "go").exists, "the restart")
    assert f"{job}: goes back" not in site.mom.log()


def test_a_checkpoint_that_fails_kills_nothing(site):
    task = f"touch {site.work}/began; until [ -e {site.work}/tried ]; do sleep 0.2; done; echo done"
    script = f"{site.head.pbs_exec}/bin/pbsdsh -n 1 -- /bin/sh -c '{task}'"
    job = held_job(site, "exit 1", "1:host=node2+1:ngpus=1:host=node1", script)
    wait_for(lambda: f"{job};RESTART received" in site.mom.log(), "the other host to be told")
    site.count_periods(site.mom, 1)
    (site.work / "tried").touch()
    assert "done" in site.output(job)


def test_a_suspended_job_whose_processes_run_on_keeps_its_cards(site):
    script = f"setsid sleep 300 & touch {site.work}/began; sleep 300"
    job = site.submit("-l", "select=1:ngpus=2:host=node1", script=script)
    wait_for(lambda: site.job(job)["substate"] == "42", "the job")
    wait_for((site.work / "began").exists, "its process")
    site.head.run("qsig", "-s", "suspend", job)
    other = submit(site)
    wait_for(lambda: site.job(other)["job_state"] == "W", "the other job to be put off")
    site.head.run("qsig", "-s", "resume", job)
    wait_for(lambda: site.job(job)["job_state"] == "R", "it to resume")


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


def test_text_that_is_not_utf8_is_refused_and_never_dropped(site):
    for command in ("A=$'\\xe9' qsub -v A -- /bin/true", "qsub -- /bin/echo $'\\xe9'"):
        done = site.head.run("bash", "-c", f"cd {site.work}; {command}", user=USER, check=False)
        assert "is not UTF-8" in done.stderr
    fine = site.submit("-v", "A=\u00e9", script='echo "[$A]"')
    assert "[\u00e9]" in site.output(fine)
    task = f"{site.mom.pbs_exec}/bin/pbsdsh -- /bin/echo said"
    job = site.submit("-S", "/bin/bash", script=f"{task} $'\\xe9'; {task} more")
    assert [line for line in site.output(job).splitlines() if "pbsdsh" not in line] == ["said more"]
    assert any(f"{job};res-discovery: a task's variable" in mom.log() for mom in site.moms)
    spawn = site.work / "spawn"
    include, lib = (site.mom.pbs_exec / part for part in ("include", "lib"))
    build = ["gcc", "-xc", "-", "-o", spawn, f"-I{include}", f"-L{lib}", f"-Wl,-rpath,{lib}"]
    build += ["-lpbs", "-lz"]  # OpenPBS 20's library does not name zlib itself.
    subprocess.run(build, input=SPAWN_WITH_A_BAD_VARIABLE, text=True, check=True)
    job = site.submit(script=f"{spawn}")
    assert "said" not in site.output(job)
    assert any(f"{job};res-discovery: a task's variable" in mom.log() for mom in site.moms)


def test_an_argument_with_a_line_break_is_refused_and_a_variable_passes(site):
    done = site.qsub("--", "/bin/echo", "one\ntwo", check=False)
    assert "put it in a script" in done.stderr
    command = ["qsub", "-j", "oe", "-o", site.work, "-v", "A", "-l", "select=1:ngpus=1"]
    given = {"stdin": 'echo "[$A]"', "environment": {"A": "one\ntwo"}}
    job = site.head.run(*command, user=USER, **given).stdout.strip()
    assert "[one\ntwo]" in site.output(job)
