"""Pools, usage and binding, with real jobs."""

import os
import re
import signal
import time

import pytest

from ..discovery.test_pools import POOLS
from ..standins.gpus import A100, T4, address, sliced, uuid
from ..support import PROJECT, write_program, write_tree
from .cluster import USER, wait_for
from .test_job_gpus import gpu_site  # noqa: F401

WATT_HOUR = 3600
FIGURES = ("gpupercent", "gpumemmaxpercent", "gpupowerusage")
# It says what it has, and runs until a file tells it to stop.
WAITS = """
    echo "$CUDA_VISIBLE_DEVICES" > "$HOME/draft.$$"; mv "$HOME/draft.$$" "$HOME/$PBS_JOBID.has"
    while [ ! -e "$HOME/$PBS_JOBID.stop" ]; do sleep 0.2; done
"""
TWO_HOSTS = "1:ngpus=1:host=node1+1:ngpus=2:host=node2"


@pytest.fixture
def install(site):
    def run(**gpu):
        site.install("--job-hooks", gpu={"assign": True, "visible_as": "uuid", **gpu}, timeout=5)
        for mom in site.moms:
            site.restart(mom)  # It then has all the hooks and definitions.
            wait_for((mom.home / "mom_priv/hooks/res_discovery_gpu_start.PY").exists, "the hooks")
        time.sleep(2)

    yield run
    site.head.run("sh", "-c", "qselect | xargs -r qdel", check=False)
    wait_for(
        lambda: not list(site.folder.glob("*/home/mom_priv/res*/jobs/*/*.[fju]*[ebg]")), "the ends"
    )


def start(site, select, *options):
    job = site.submit("-l", f"select={select}", *options, script=WAITS)
    return job, gpus_of(site, job)


def gpus_of(site, job):
    path = site.work / f"{job}.has"
    wait_for(path.exists, f"{job} to start")
    text = path.read_text().strip()
    path.unlink()
    return text.split(",")


def stop(site, job):
    """Gives the job's `resources_used` from the accounting log's E record."""
    (site.work / f"{job}.stop").touch()
    return wait_for(lambda: site.accounted().get(job), f"the E record of {job}")


def figures(used):
    return [used.get(name) and float(used[name]) for name in FIGURES]


def wait_for_samples(*moms):
    """With a job on its GPUs, each period starts NVML twice."""
    targets = {mom: mom.driver.inits() + 8 for mom in moms}
    wait_for(lambda: all(mom.driver.inits() >= n for mom, n in targets.items()), "samples")


def test_a_mixed_host_serves_each_kind_side_by_side(site, install):
    site.plug(site.moms[0], A100, T4, sliced("1g.5gb", "1g.5gb", "3g.20gb"), A100)
    site.qmgr("set node node1 resources_available.ncpus=8")
    install(pools=POOLS)
    site.wait_for_value("node1", "mig_5gb", "2")
    selects = ["1:ngpus=1:gpu_mem_min=40gb", "1:nt4=1:ngpus=1", "1:mig_20gb=1", "1:mig_5gb=2"]
    jobs, got = zip(*(start(site, select) for select in selects))
    slices = [f"MIG-00000000-0000-0000-00{n}0-000000000002" for n in (1, 2, 3)]
    assert got == ([uuid(0)], [uuid(1), uuid(3)], slices[2:], slices[:2])
    late = site.submit("-l", "mig_5gb=1", script=WAITS)
    wait_for(lambda: "mig_5gb" in site.job(late).get("comment", ""), "the scheduler")
    assert site.json("match", late)["verdict"] == "busy"
    assert "select=1:mig_20gb=1" in site.command("offers").stdout

    # The T4 joins ngpus while a job has it.
    pools = {k: POOLS[k] for k in POOLS if k != "nt4"}
    site.install("--force", gpu={"assign": True, "visible_as": "uuid", "pools": pools})
    site.wait_for_value("node1", "gpu_mem", "15360mb")
    assert [site.nodes()["node1"][name] for name in ("ngpus", "nt4")] == ["2", "0"]
    for job in jobs:
        stop(site, job)
    assert gpus_of(site, late) == slices[:1]
    assert sorted(start(site, "1:ngpus=3")[1]) == [uuid(0), uuid(1), uuid(3)]


def test_a_new_pool_waits_for_a_job_that_had_all_the_gpus_before(site):
    site.plug(site.moms[0], A100, T4)
    site.qmgr("set node node1 resources_available.ncpus=8")
    site.install(gpu={"set_ngpus": True})
    earlier, _ = start(site, "1:ngpus=2")
    gpu = {"assign": True, "visible_as": "uuid", "pools": {"nt4": POOLS["nt4"]}}
    site.install("--job-hooks", gpu=gpu)
    site.wait_for_value("node1", "discovery_errors", "assign")
    job = site.submit("-l", "select=1:nt4=1", script=WAITS)
    wait_for(lambda: "nt4" in site.job(job).get("comment", ""), "the scheduler")
    assert not (site.work / f"{job}.has").exists()
    assert site.json("match", job)["verdict"] == "unavailable"
    stop(site, earlier)
    assert gpus_of(site, job) == [uuid(1)]
    stop(site, job)


def work_on_two_hosts(site, job):
    """The job's three cards take 1, 2 and 3 Wh, and the last one then fails."""
    wait_for_samples(*site.moms)
    for mom, card, watt_hours in ((0, 0, 1), (0, 1, 1), (1, 0, 2), (1, 1, 3)):
        site.moms[mom].driver.reads(card, 30, 10240, (100 + watt_hours) * WATT_HOUR)
    site.moms[1].driver.has(A100, A100.having(remap_pending=1))
    wait_for_samples(*site.moms)
    used = stop(site, job)
    assert figures(used) == [90, 75, 6]
    assert used["gpu_faults"] == {"node2": ["gpu_ecc.0000_1b_00.0"]}
    return used["gpu_ids"]


def busy_cards(site):
    for mom in site.moms:
        site.plug(mom, A100, A100)
        for card in range(2):
            mom.driver.reads(card, 30, 10240, 100 * WATT_HOUR)


def test_the_e_record_of_a_job_on_two_hosts_and_the_sites_epilogue_script(site, install):
    busy_cards(site)
    script = write_program(site.moms[0].home / "mom_priv/epilogue", f"touch {site.work}/$1.after")
    install(usage=True)
    job, _ = start(site, TWO_HOSTS)
    assert work_on_two_hosts(site, job) == {"node1": [uuid(0)], "node2": [uuid(0), uuid(1)]}
    assert (site.work / f"{job}.after").exists()
    os.unlink(script)

    job, _ = start(site, "1:host=node1+1:ngpus=1:host=node2")
    wait_for_samples(site.moms[1])
    used = stop(site, job)
    assert figures(used) == [None] * 3
    assert list(used["gpu_ids"]) == ["node2"]
    assert figures(used["gpu_use"]["node2"]) == [30, 25, 0]
    site.qmgr(
        "set hook res_discovery_gpu_end enabled=false", "set hook res_discovery_gpu_end freq=999"
    )
    site.qmgr("set hook res_discovery_gpu_end enabled=true")
    time.sleep(5)
    used = stop(site, start(site, "1:ngpus=1:host=node1")[0])
    assert figures(used) == [None, None, 0]
    assert used["gpu_ids"] == {"node1": [uuid(0)]}


@pytest.mark.parametrize(
    "options", [["-j", "n", "-A", "acct"], ["-k", "oe", "-W", "sandbox=PRIVATE"]]
)
def test_the_sites_epilogue_gets_what_pbs_would_give_it(site, install, options):
    def run():
        job = site.submit(
            "-l", "select=1:host=node1,walltime=60", "-N", "a_name", *options, script="exit 3"
        )
        wait_for(lambda: site.job(job)["job_state"] == "F", "its end")
        given = (site.work / f"{job}.given").read_text().replace(job, "JOB").splitlines()
        files = list(site.work.glob(f"{job}.[OE][UR]"))
        files += site.work.glob(f"a_name.[oe]{job.split('.')[0]}")
        return given, sorted(path.read_text() for path in files)

    lines = f"""printf '%s\\n' "$@" "$(id -u)" "$PBS_JOBDIR" "${{PWD%.*}}" > {site.work}/$1.given
        echo out; echo err >&2"""
    script = write_program(site.moms[0].home / "mom_priv/epilogue", lines)
    try:
        by_pbs, printed = run()
        install(usage=True)
        by_us, printed_by_us = run()
    finally:
        os.unlink(script)
    for given in (by_pbs, by_us):
        given[4] = int(given[4]) > 1
        given[5] = set(given[5].split(","))
        given[6] = set(re.findall(r"(\w+)=", given[6]))
    assert by_us == by_pbs
    assert printed_by_us == printed


def test_the_same_under_pbs_cgroups(gpu_site):  # noqa: F811
    """That hook can run on only one of the two hosts here, so ours gives the other's GPUs."""
    site = gpu_site
    busy_cards(site)
    site.install("--adopt", gpu={"assign": True, "usage": True}, timeout=5)
    site.wait_for_value("node2", "ngpus", "2")
    time.sleep(5)
    job, got = start(site, TWO_HOSTS)
    assert work_on_two_hosts(site, job) == {"node1": got, "node2": [uuid(0), uuid(1)]}
    assert f"{job}: has" not in site.moms[0].log()


def test_the_energy_is_counted_to_the_end(site, install):
    busy_cards(site)
    install(usage=True)
    job, _ = start(site, TWO_HOSTS)
    wait_for_samples(*site.moms)
    site.qmgr(
        "set hook res_discovery_gpu_end enabled=false", "set hook res_discovery_gpu_end freq=999"
    )
    site.qmgr("set hook res_discovery_gpu_end enabled=true")
    time.sleep(5)
    for mom in site.moms:
        mom.driver.reads(0, 0, 0, 105 * WATT_HOUR)
    assert figures(stop(site, job)) == [90, 75, 10]


def test_a_suspension_a_restart_and_a_rerun(site, install):
    def each_card_reads(*reading):
        for mom in site.moms:
            for card in range(2):
                mom.driver.reads(card, *reading)
        wait_for_samples(*site.moms)

    busy_cards(site)
    install(usage=True)
    job, _ = start(site, TWO_HOSTS)
    each_card_reads(30, 10240, 100 * WATT_HOUR)
    each_card_reads(30, 10240, 101 * WATT_HOUR)
    site.head.run("qsig", "-s", "suspend", job)
    time.sleep(3)
    each_card_reads(100, 40960, 150 * WATT_HOUR)
    each_card_reads(30, 10240, 160 * WATT_HOUR)
    site.head.run("qsig", "-s", "resume", job)
    each_card_reads(30, 10240, 160 * WATT_HOUR)
    each_card_reads(30, 10240, 161 * WATT_HOUR)
    assert figures(stop(site, job)) == [90, 75, 6]

    job, _ = start(site, "1:ngpus=1:host=node1")
    each_card_reads(30, 40960, 161 * WATT_HOUR)
    each_card_reads(30, 10240, 163 * WATT_HOUR)
    site.moms[0].stop("mom", signal.SIGINT)
    site.moms[0].run("pbs_mom", "-p")
    each_card_reads(30, 10240, 164 * WATT_HOUR)
    assert figures(stop(site, job)) == [30, 100, 3]

    job, _ = start(site, "1:ngpus=1:host=node1")
    each_card_reads(30, 10240, 164 * WATT_HOUR)
    each_card_reads(30, 40960, 170 * WATT_HOUR)
    site.qmgr("set server scheduling=false")
    site.head.run("qrerun", job)
    wait_for(lambda: site.job(job)["job_state"] == "Q", "the rerun")
    each_card_reads(-1, 4096, 180 * WATT_HOUR)
    site.qmgr("set server scheduling=true")
    gpus_of(site, job)
    each_card_reads(-1, 4096, 180 * WATT_HOUR)
    each_card_reads(-1, 4096, 181 * WATT_HOUR)
    assert figures(stop(site, job)) == [None, 10, 1]


def test_the_manuals_recipe_lists_the_jobs_that_left_their_gpus_idle(site, install):
    busy_cards(site)
    site.plug(site.moms[1], sliced("1g.5gb"))
    site.moms[0].driver.reads(1, 1, 0, 0)
    install(usage=True)
    jobs = [start(site, f"1:ngpus=1:host=node{n}")[0] for n in (1, 1, 2)]
    wait_for_samples(*site.moms)
    assert [figures(stop(site, job))[0] for job in jobs] == [30, 1, None]
    page = (PROJECT / "docs/job-gpus.md").read_text()
    recipe = re.search(r"```sh\n(\. /etc/pbs.conf.*?)```", page, re.S).group(1)
    recipe = recipe.replace("/etc/pbs.conf", "$PBS_CONF_FILE").replace("minutes=30", "minutes=0")
    listed = [line.split()[0] for line in site.paste([recipe]).stdout.splitlines()]
    assert [job for job in listed if job in jobs] == jobs[1:2]


@pytest.mark.skipif(
    os.sched_getaffinity(0) != set(range(os.cpu_count())) or os.cpu_count() < 2,
    reason="it needs two CPUs",
)
def test_every_task_of_a_bound_job(site, install):
    for cpu, mom in enumerate(site.moms):
        site.plug(mom, A100)
        write_tree(mom.sysfs, {f"bus/pci/devices/{address(0)}/local_cpulist": str(cpu)})
    install(bind=True)
    look = write_program(
        site.work / "mask", 'echo "on $(hostname) $(taskset -pc $$ | cut -d: -f2)"'
    )
    tools = site.head.pbs_exec / "bin"
    script = f"{look}; {tools}/pbsdsh -n 1 -- {look}"
    job = site.submit("-l", "select=1:ngpus=1:host=node1+1:ngpus=1:host=node2", script=script)
    assert re.findall(r"on (\w+) +(\S+)", site.output(job)) == [("node1", "0"), ("node2", "1")]
    for asked, reason in (
        ("ncpus=2", "its ncpus here is 2"),
        ("ncpus=1,place=excl", "it has whole"),
    ):
        job = site.submit("-l", f"select=1:ngpus=1:host=node1:{asked}", script=str(look))
        assert site.output(job).split()[-1] != "0"
        assert f"{job}: not bound to its GPUs' CPUs: {reason}" in site.moms[0].log()
    job, _ = start(site, "1:ngpus=1:host=node2")
    attached = site.moms[1].run("setsid", "-w", "pbs_attach", "-j", job, look, user=USER)
    assert attached.stdout.split()[-1] == "1"
    stop(site, job)

    if site.is_openpbs_20:  # Even with no hook, it ignores this file.
        return
    write_tree(site.folder, {"sharing": "$configversion 2\nnode1: sharing = force_exclhost\n"})
    time.sleep(1.1)  # The server takes only a file that is newer than the last report.
    site.moms[0].run("pbs_mom", "-s", "insert", "sharing", site.folder / "sharing")
    site.restart(site.moms[0])
    wait_for(lambda: site.nodes()["node1"]["sharing"] == "force_exclhost", "the vnode's sharing")
    site.count_periods(site.moms[0], 2)
    job = site.submit("-l", "select=1:ngpus=1:host=node1", script=str(look))
    assert site.output(job).split()[-1] != "0"
