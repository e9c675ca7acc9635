"""The gate, with real jobs."""

import json
import re
import signal
import time

import pytest

from res_discovery.server import record

from ..standins.gpus import H100
from ..submit_cases import GPU_QUEUES, GPU_REQUESTS
from ..support import write_tree
from .cluster import USER, wait_for

UP, DOWN = "4: ACTIVE", "1: DOWN"
EXPECTED = {
    "expect": {"^node": {"mem": "16gb", "infiniband_ports": 2}},
    "health": {"clear_after": 2},
}
ON_NODE1 = ("-l", "select=1:ncpus=1:host=node1")


def mend(site, mom):
    site.plug(mom, H100, H100)
    site.set_memory(mom, 16)
    site.set_ports(mom, UP, UP)


FAULTS = {
    "gpu_missing.0000_1b_00.0": lambda site, mom: site.plug(mom, H100),
    "gpu_memory.0000_1b_00.0": lambda site, mom: mom.driver.has(H100, H100.having(remap_failed=1)),
    "gpu_fabric.0000_1b_00.0": lambda site, mom: mom.driver.has(H100, H100.having(fabric_state=2)),
    "mem.8192mb_of_16gb": lambda site, mom: site.set_memory(mom, 8),
    "infiniband_ports.1_of_2": lambda site, mom: site.set_ports(mom, UP, DOWN),
}
break_a_card = FAULTS["gpu_memory.0000_1b_00.0"]


@pytest.fixture
def gated(site):
    for mom in site.moms:
        mend(site, mom)
    site.qmgr(
        "create resource rack type=string,flag=h", "set node @default resources_available.rack=r1"
    )
    site.qmgr("set queue workq default_chunk.rack=r1", "set node node1 comment=mine")
    site.install("--gate", **EXPECTED)
    site.count_periods(site.moms[0], 1)
    return site


def state(site, job):
    return site.job(job)["job_state"]


def is_saved(site, *held):
    seen = record.read(f"{site.head.home}/server_priv")
    return list(seen.holds) == list(held) and not seen.saving


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_holds_the_host_until_it_is_mended(gated, fault):
    site, mom = gated, gated.moms[0]
    running = site.submit(
        *ON_NODE1, script=f"until [ -e {site.work}/$PBS_JOBID.end ]; do sleep 0.2; done"
    )
    wait_for(lambda: state(site, running) == "R", "the job")
    FAULTS[fault](site, mom)
    site.count_periods(mom, 1)
    site.wait_for_value("node1", "degraded", "True")
    assert site.nodes()["node1"]["node_faults"] == fault
    assert site.hosts_for("1:ncpus=1") == {"node2"}
    assert site.placement("-l", "nodes=1:ppn=1") == {"node2"}
    assert site.placement("-l", "select=1:ncpus=1:degraded=True") == {"node1"}
    assert "node1: " in site.findings()["degraded"]["detail"]
    assert site.nodes()["node1"]["comment"] == "mine"  # PBS itself loses it at a restart.

    waiting = site.submit(*ON_NODE1)
    wait_for(lambda: is_saved(site, "node1"), "the hold to be saved")
    time.sleep(1)  # The server acts on a hook's results when it has ended.
    # With the host's hook stopped, only what the server has saved can hold it.
    site.qmgr("set hook res_discovery enabled=false")
    time.sleep(2)
    site.restart_server(signal.SIGKILL)
    assert site.nodes()["node1"]["degraded"] == "True"
    assert site.hosts_for("1:ncpus=1") == {"node2"}
    site.qmgr("set hook res_discovery enabled=true")
    site.count_periods(mom, 1)
    (site.work / f"{running}.end").touch()
    wait_for(lambda: state(site, running) == "F", "the running job to end")
    assert (site.job(running)["Exit_status"], site.job(running)["run_count"]) == ("0", "1")
    site.restart(mom)
    assert (site.hosts_for("1:ncpus=1"), state(site, waiting)) == ({"node2"}, "Q")

    mend(site, mom)
    site.wait_for_value("node1", "degraded", "False")
    wait_for(lambda: state(site, waiting) == "F", "the waiting job", 20)
    assert "offline" not in site.nodes()["node1"]["state"]


def test_a_flapping_fault_does_not_flap_the_gate(gated):
    site, mom = gated, gated.moms[0]
    site.install(health={"clear_after": 6})
    site.count_periods(mom, 3)
    for _ in range(4):
        break_a_card(site, mom)
        site.count_periods(mom, 1)
        mom.driver.has(H100, H100)
        site.count_periods(mom, 1)
    site.wait_for_value("node1", "degraded", "False")
    log = mom.log().rpartition("degraded: False -> True")
    assert (log[2].count("degraded: True -> False"), log[2].count("gpu_count: 2 -> 1") >= 3) == (
        1,
        True,
    )


@pytest.mark.parametrize("command", [["install", "--no-gate"], ["uninstall"]])
def test_taking_the_gate_away_frees_every_waiting_job(gated, command):
    site, mom = gated, gated.moms[0]
    site.command("install", "--job-hooks=submit")
    started = site.submit("-J", "1-3", "-l", "select=1:ncpus=2:host=node1", script="sleep 6")
    wait_for(lambda: state(site, started) == "B", "the array")
    break_a_card(site, mom)
    site.wait_for_value("node1", "degraded", "True")
    jobs = [
        site.submit(*ON_NODE1, "-p", "-7"),
        site.submit("-l", "ncpus=1,host=node1,gpu_cap=sm_90"),
        site.submit("-l", "nodes=node1:ppn=1"),
        site.submit(*ON_NODE1, "-J", "1-2"),
    ]
    held = site.submit(*ON_NODE1, "-h")
    site.take_down(site.moms[1])
    assert [state(site, job) for job in jobs] == ["Q"] * 4
    site.command(*command)
    wait_for(lambda: any(state(site, job) != "Q" for job in jobs), "a cycle", 30)
    site.head.run("qrls", held, user=USER)
    wait_for(lambda: {state(site, job) for job in (*jobs, held, started)} == {"F"}, "the jobs", 90)
    assert (site.job(jobs[0])["Priority"], "degraded" in site.qmgr("list server")) == ("-7", False)


def test_no_timer_of_the_servers_outlives_a_hook(gated):
    site = gated
    site.qmgr("set hook res_discovery freq=1")  # The server now runs this one too.
    site.command("uninstall")
    start = len(site.head.log("server"))
    site.qmgr(*(f"create resource filler{n} type=long" for n in range(3)))
    time.sleep(4)
    assert "periodic" not in site.head.log("server")[start:].replace("exechost_periodic", "")
    assert site.hosts_for("1:ncpus=1") == {"node1", "node2"}


def test_install_counts_what_it_covers_and_lets_go_of_a_host_that_is_down(site):
    for mom in site.moms:
        mend(site, mom)
        break_a_card(site, mom)
    site.split_into_vnodes(site.moms[0])
    site.install()
    site.wait_for_value("node1[1]", "degraded", "True")
    earlier = site.submit(*ON_NODE1, "-h")
    assert "would hold 2 of 2 hosts" in site.command("install", "--gate", check=False).stdout
    printed = " ".join(site.command("install", "--gate", "--force").stdout.split())
    assert "holds 2 hosts (node[1-2]) now." in printed
    site.head.run("qrls", earlier, user=USER)
    assert site.hosts_for("1:ncpus=1") == set()
    assert state(site, earlier) == "Q"
    site.take_down(site.moms[1])
    site.command("install", "--config", site.config(only_hosts="^nothing"))
    site.restart_server(signal.SIGKILL, wait=False)
    wait_for(
        lambda: {node["degraded"] for node in site.nodes().values()} == {"False"}, "the release"
    )
    wait_for(lambda: site.placement(*ON_NODE1), "a job on node1")


def test_the_draft_passes_on_the_hosts_that_it_came_from(gated):
    site, mom = gated, gated.moms[0]
    for each in site.moms:
        site.restart(each)
    site.install(**json.loads(site.command("expect").stdout))
    site.count_periods(mom, 3)
    assert site.findings() == {}
    site.qmgr(
        "create resource ngpus type=long,flag=nh", "set node node1 resources_available.ngpus=2"
    )
    site.plug(mom, H100)
    wait_for(lambda: "gpu_count.1_of_2" in site.nodes()["node1"]["node_faults"], "the shortfall")
    assert set(site.findings()) == {"degraded", "ngpus"}


def test_a_typo_is_stopped_and_a_forced_one_is_loud_and_soon_undone(gated):
    site = gated
    typo = site.config(expect={"^node": {"gpu_count": 40}})
    for options in (["--dry-run"], []):
        done = site.command("install", "--config", typo, *options, check=False)
        assert (done.returncode, "gpu_count is 2, and 40 is expected" in done.stdout) == (1, True)
    site.count_periods(site.moms[0], 2)
    assert site.hosts_for("1:ncpus=1") == {"node1", "node2"}

    start, warning = len(site.head.log("server")), "warning: the gate holds 2 of 2 hosts"
    site.command("install", "--config", typo, "--force")
    wait_for(lambda: warning in site.head.log("server")[start:], "a warning")
    line = "node2 is held, and takes no new jobs: gpu_count is 2, and 40 is expected"
    assert site.head.log("server")[start:].count(line) == 1
    job = site.submit()
    wait_for(lambda: "Run" in site.job(job).get("comment", ""), "the scheduler")
    first = site.json("doctor")["checks"][0]
    assert (first["name"], site.paste(first["fix"]).returncode) == ("held hosts", 0)
    wait_for(lambda: state(site, job) == "F", "the job", 20)


@pytest.mark.parametrize("way", ["mended", "--no-gate"])
def test_freeing_leaves_scheduling_off(gated, way):
    site, mom = gated, gated.moms[0]
    break_a_card(site, mom)
    wait_for(lambda: is_saved(site, "node1"), "the hold")
    site.qmgr("set server scheduling=false")
    job, start = site.submit(*ON_NODE1), len(site.head.log("server"))
    if way == "mended":
        mend(site, mom)
        wait_for(lambda: "node1 is freed" in site.head.log("server")[start:], "the log's line")
    else:
        site.command("install", way)
    site.count_periods(mom, 3)
    assert (state(site, job), "scheduling = False" in site.qmgr("list server")) == ("Q", True)


def test_a_reservation_on_a_held_host_moves_by_doctors_advice(gated):
    site = gated
    site.qmgr("set server reserve_retry_time=2")
    site.head.run("pbs_rsub", "-R", "209901010000", "-D", "60", "-l", "select=1", user=USER)

    def stands_on():
        return re.findall(r"resv_nodes = \((\w+)", site.head.run("pbs_rstat", "-f").stdout)

    (host,) = wait_for(stands_on, "the reservation")
    break_a_card(site, site.moms[int(host[-1]) - 1])
    site.wait_for_value(host, "degraded", "True")
    fix = site.findings()["reservations"]["fix"]
    assert site.json("inventory")["reservations"][0]["fix"] == fix
    assert site.paste(fix).returncode == 0
    wait_for(lambda: stands_on() not in ([], [host]), "it to move")
    assert site.paste([fix[1].rpartition(": ")[2]]).returncode == 0
    assert ("reservations" in site.findings(), site.nodes()[host]["state"]) == (False, "free")


@pytest.fixture
def gated_for_gpus(site):
    for mom in site.moms:
        mend(site, mom)
    site.qmgr(
        "create resource ngpus type=long,flag=nh", "set node @default resources_available.ngpus=2"
    )
    site.install("--gate", "--job-hooks=submit", health={"gpu_faults_hold": "gpu_jobs"})
    for name, attributes in GPU_QUEUES.items():
        kind = "route" if "route_destinations" in attributes else "execution"
        settings = (f'set queue {name} {key}="{text}"' for key, text in attributes.items())
        site.qmgr(f"create queue {name} queue_type={kind}", *settings)
        site.qmgr(f"set queue {name} enabled=true,started=true")
    return site


def test_every_form_of_request_avoids_degraded_gpus_until_the_gate_goes(gated_for_gpus):
    site = gated_for_gpus

    def chunks(job):
        return site.job(job)["schedselect"].split("+")

    site.qmgr("set server scheduling=false")
    cases = [(site.submit("-q", q, "-l", asked), asked, each) for q, asked, each in GPU_REQUESTS]
    cases.append((site.submit("-J", "1-2", "-l", "ngpus=1"), "an array", [True]))
    for before, asked in (("select=1", "select=1:ngpus=1"), ("ncpus=1", "ngpus=1")):
        cases.append((site.submit("-l", before), f"qalter {asked}", [True]))
        site.head.run("qalter", "-l", asked, cases[-1][0], user=USER)
    wait_for(lambda: all("schedselect" in site.job(job) for job, *_ in cases), "the routing")
    for job, asked, expected in cases:
        has_gpus = ["ngpus=1" in each and "degraded=True" not in each for each in chunks(job)]
        assert has_gpus == expected, asked
        assert ["gpu_degraded=False" in each for each in chunks(job)] == expected, asked
    site.head.run("pbs_rsub", "-R", "209901010000", "-D", "60", "-l", "select=1:ngpus=1", user=USER)
    assert "gpu_degraded=False" in site.head.run("pbs_rstat", "-f").stdout

    def terms(job):
        return [{k for k in each.split(":") if "degraded=False" not in k} for each in chunks(job)]

    before = [terms(job) for job, *_ in cases]
    site.command("install", "--no-gate")
    assert [terms(job) for job, *_ in cases] == before
    assert [asked for job, asked, _ in cases if "degraded=False" in str(chunks(job))] == []


def test_a_driver_mismatch_holds_gpu_jobs_and_no_others(gated_for_gpus):
    site, mom = gated_for_gpus, gated_for_gpus.moms[0]
    mom.driver.has(H100, H100, quirks=["init_error 18"])
    site.wait_for_value("node1", "gpu_degraded", "True")
    assert (site.hosts_for("1:ncpus=1"), site.hosts_for("1:ngpus=1")) == (
        {"node1", "node2"},
        {"node2"},
    )
    waiting = site.submit("-l", "select=1:ngpus=1:host=node1")
    assert site.json("match", "--job", waiting)["verdict"] == "unavailable"
    wait_for(lambda: is_saved(site, "node1"), "the hold")
    assert "node1 is held, and takes no new GPU jobs: NVIDIA's library" in site.head.log("server")
    mend(site, mom)
    wait_for(lambda: state(site, waiting) == "F", "the GPU job", 30)


def test_a_change_of_what_gpu_faults_hold_lets_no_gpu_job_through(gated_for_gpus):
    site, mom = gated_for_gpus, gated_for_gpus.moms[0]
    break_a_card(site, mom)
    site.wait_for_value("node1", "gpu_degraded", "True")
    requests = ("select=1:ngpus=1:host=node1", "ngpus=1,host=node1")
    jobs = [site.submit("-l", each) for each in requests]
    for holds in ("all_jobs", "gpu_jobs"):
        site.command("install", "--config", site.config(health={"gpu_faults_hold": holds}))
        jobs += [site.submit("-l", each) for each in requests]
        site.count_periods(mom, 3)
    assert site.hosts_for("1:ncpus=1") == {"node1", "node2"}
    assert {state(site, job) for job in jobs} == {"Q"}
    site.command("install", "--no-gate")
    wait_for(lambda: {state(site, job) for job in jobs} == {"F"}, "the jobs")


@pytest.mark.parametrize("holds", ["all_jobs", "gpu_jobs"])
def test_no_job_from_before_the_gate_starts_on_a_held_host(site, holds):
    mom = site.moms[0]
    mend(site, mom)
    site.qmgr(
        "create resource ngpus type=long,flag=nh",
        "set node node1 resources_available.ngpus=2",
        "create queue gpus queue_type=e,enabled=t,started=t,default_chunk.ngpus=1",
        "create queue route queue_type=r,enabled=t,started=f,route_destinations=gpus",
    )
    site.install()
    script, request = (
        "echo started >> ~/$PBS_JOBID.starts; sleep 300",
        "select=1:ngpus=1:host=node1",
    )
    running = site.submit("-l", request, script=script)
    wait_for((site.work / f"{running}.starts").exists, "the job")
    waiting = site.submit("-h", "-l", request, script=script)
    array = site.submit("-h", "-J", "1-2", "-l", request, script=script)
    routed = site.submit("-q", "route", "-l", "select=1:host=node1", script=script)
    site.install("--gate", health={"gpu_faults_hold": holds})
    chunk = "1:ngpus=1:host=node1"
    adds_gpus = f"import pbs\npbs.event().job.Resource_List['select'] = pbs.select('{chunk}')\n"
    path = write_tree(site.folder, {"adds.py": adds_gpus}) / "adds.py"
    site.qmgr("create hook adds event=queuejob,order=500")
    site.qmgr(f"import hook adds application/x-python default {path}")
    break_a_card(site, mom)
    site.wait_for_value("node1", "gpu_degraded" if holds == "gpu_jobs" else "degraded", "True")
    added = site.submit(script=script)
    site.head.run("qrls", waiting, array, user=USER)
    site.head.run("qrerun", running)
    site.qmgr("set queue route started=true")
    for _ in range(4):
        site.count_periods(mom, 1)
        site.qmgr("set server scheduling=true")
    jobs = (running, waiting, array, routed, added)
    assert [state(site, job) for job in jobs] == ["Q"] * 5
    assert (site.work / f"{running}.starts").read_text() == "started\n"
    assert site.job(routed)["queue"] == "gpus"
    assert "gate" not in site.findings()

    site.qmgr("delete hook adds")
    plain = site.submit("-l", "ngpus=1,host=node1")
    site.head.run("qdel", running)
    wait_for(lambda: "default_chunk.gpu_" not in site.qmgr("list server"), "the default to go")
    assert bool(site.placement("-l", "select=1:host=node1")) == (holds == "gpu_jobs")
    assert [state(site, job) for job in (*jobs[1:], plain)] == ["Q"] * 5
    site.head.run("qdel", *jobs[1:])
    site.restart_server()
    site.command("install", "--no-gate")
    wait_for(lambda: state(site, plain) == "F", "the job that was freed")


def test_a_card_that_was_lost_before_the_boot_holds_its_host(site):
    site.plug(site.moms[0], H100, H100, H100)
    site.install()
    site.qmgr(
        "create resource ngpus type=long,flag=nh", "set node node1 resources_available.ngpus=4"
    )
    site.command("install", "--gate")
    site.wait_for_value("node1", "node_faults", "gpu_missing.3_of_4")
    assert site.hosts_for("1:ncpus=1") == {"node2"}
    site.qmgr("set node node1 resources_available.ngpus=3")
    site.wait_for_value("node1", "degraded", "False")


def test_without_pbss_library_a_roll_back_frees_the_jobs_by_qalter(gated_for_gpus):
    site = gated_for_gpus
    break_a_card(site, site.moms[0])
    site.wait_for_value("node1", "gpu_degraded", "True")
    jobs = [site.submit("-l", k) for k in ("select=1:ngpus=1:host=node1", "ngpus=1,host=node1")]
    elsewhere = write_tree(site.folder / "no_library", {"lib/libpbs.so.0": "damaged"})
    for part in ("bin", "sbin"):
        (elsewhere / part).symlink_to(site.head.pbs_exec / part)
    site.command("uninstall", "--restore", check=False, environment={"PBS_EXEC": str(elsewhere)})
    assert set(site.listing("qmgr", "-c", "list hook")) == {"pbs_cgroups"}
    wait_for(lambda: {state(site, job) for job in jobs} == {"F"}, "the jobs")
