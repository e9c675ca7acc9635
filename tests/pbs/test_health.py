"""The gate, with real jobs."""

import json
import signal
import time

import pytest

from ..standins.gpus import H100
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
    path = site.head.home / "server_priv/res_discovery/held"
    return path.exists() and path.read_text().split() == list(held)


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
    # With the host's hook stopped, only what the server has saved can hold it.
    site.qmgr("set hook res_discovery enabled=false")
    time.sleep(2)
    site.restart_server(signal.SIGKILL)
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
    site.qmgr("set server scheduling=true")
    wait_for(lambda: state(site, waiting) == "F", "the waiting job")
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
    printed = " ".join(site.command("install", "--gate").stdout.split())
    assert "holds 2 hosts (node[1-2]) now. It does not apply to the 1 waiting job" in printed
    assert site.hosts_for("1:ncpus=1") == set()
    site.head.run("qrls", earlier, user=USER)
    site.output(earlier)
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
