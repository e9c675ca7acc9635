import json

import pytest

from res_discovery.admin.deploy import gate
from res_discovery.admin.deploy.hooks import SERVER
from res_discovery.bundle import header

DEFAULT = "default_chunk.degraded"
BAD = {"degraded": "True", "node_faults": "gpu_reset.0000_3b_00.0"}


def gated(server):
    return [name for name, job in server.jobs.items() if "degraded" in job["schedselect"]]


def logs_holds(server):
    return SERVER in server.hooks and bool(
        header.read_site(server.hooks[SERVER].python).health_names
    )


def test_it_is_off_until_asked_for_and_says_what_it_holds(admin, server):
    admin.install()
    assert DEFAULT not in server.attributes
    server.report("node1", **BAD)
    earlier = [server.submit("1:ncpus=1"), server.submit("1:ncpus=1", state="R")]
    assert "still start on 1 degraded host" in admin.findings()["gate"]["detail"]
    found = admin.json("install", "--gate", "--dry-run")["gate"]
    assert found["hosts"] == ["node1"]
    assert found["earlier_jobs"] == earlier
    assert DEFAULT not in server.attributes
    printed = admin.run("install", "--gate")[1]
    assert "holds 1 host (node1) now." in printed
    assert gated(server) == earlier
    assert admin.run("install")[1] == "Nothing to change."
    admin.install(timeout=20)
    assert server.attributes[DEFAULT] == "False"
    assert logs_holds(server) is True
    assert admin.findings() == {}


@pytest.mark.parametrize(
    "command", [["install", "--no-gate"], ["uninstall"], ["uninstall", "--restore"]]
)
def test_taking_it_away_frees_the_waiting_jobs(admin, server, command):
    admin.install("--gate")
    for state in "QHWB":  # B is an array that has begun.
        server.jobs[server.submit("1:ncpus=1", state=state)]["Priority"] = "-5"
    assert len(gated(server)) == 4
    assert admin.run(*command)[0] == 0, admin.printed
    assert gated(server) == []
    assert DEFAULT not in server.attributes
    assert logs_holds(server) is False
    assert {job["Priority"] for job in server.jobs.values()} == {"-5"}
    assert admin.run(*command)[1] == "Nothing to change."


def test_a_job_that_cannot_be_altered_is_named_and_tried_again(admin, server):
    admin.install("--gate")
    stuck, own = server.submit("1:ncpus=1"), server.submit("1:degraded=False")
    server.unalterable.add(stuck)
    status, printed = admin.run("install", "--no-gate")
    assert status == 1
    assert f"degraded hosts: {stuck}." in printed
    assert "free 1" not in printed
    server.unalterable.clear()
    assert admin.run("install")[0] == 0
    assert gated(server) == [own]


@pytest.mark.parametrize(
    "keys",
    [
        {"exclude_hosts": "node1"},
        {"only_hosts": "node2"},
        {"log_only": True},
        {"overrides": {"1": {"degraded": None}}},
    ],
)
def test_a_host_that_is_no_longer_managed_is_not_left_held(admin, server, keys):
    admin.install("--gate")
    server.report("node1", **BAD)
    assert admin.run("install", *admin.config(**keys))[0] == 0
    assert server.values("degraded")["node1"] == "False"
    assert admin.run("install", *admin.config())[0] == 0


def test_doctor_finds_one_that_was_left_by_hand(admin, server):
    admin.install("--gate")
    server.report("node1", **BAD)
    server.hooks["res_discovery"].config = b'{"exclude_hosts": "node1"}'
    admin.paste(admin.findings()["gate"]["fix"])
    assert server.values("degraded")["node1"] == "False"


def test_uninstall_leaves_no_host_degraded(admin, server):
    admin.install()
    server.report("node1", **BAD)
    admin.run("uninstall")
    assert server.values("degraded")["node1"] == "False"
    assert server.values("node_faults")["node1"] == "None"
    assert admin.json("install")["kept"] == []


def test_it_follows_a_rename_and_needs_its_resource(admin, server):
    admin.install("--gate")
    job = server.submit("1:ncpus=1")
    status, printed = admin.run("install", *admin.config(disable="degraded"))
    assert status == 2
    assert "or give --no-gate" in printed
    assert admin.run("install", *admin.config(rename={"degraded": "sick"}))[0] == 0
    assert server.jobs[job]["schedselect"] == "1:ncpus=1:sick=False"
    assert DEFAULT not in server.attributes
    assert b"'sick'" in server.hooks[SERVER].python


def test_a_sites_own_resource_of_that_name_is_no_gate(admin, server):
    server.qmgr("create resource degraded type=boolean,flag=h", f"set server {DEFAULT}=False")
    server.report("node1", degraded="True")
    first = admin.json("install")
    assert first["kept"] == ["degraded"]
    assert first["gate"]["would_free"] == []
    assert "host_degraded" in admin.run("install", "--gate")[1]
    admin.run("uninstall", "--restore")
    assert server.attributes[DEFAULT] == "False"
    assert server.values("degraded") == {"node1": "True"}


def test_a_cluster_that_is_all_held_gets_no_advice_to_change_the_default(admin, server):
    admin.install("--gate")
    for name in server.nodes:
        server.report(name, **BAD)
    findings = admin.findings()
    assert list(findings) == ["held hosts", "degraded"]
    assert (
        "node[1-2]: the driver asks for a reset of the GPU at 0000:3b:00.0"
        in findings["degraded"]["detail"]
    )


def test_the_gate_brings_health_with_it_whatever_is_published(admin, server, mom):
    def written():
        mom.site = header.read_site(server.hooks["res_discovery"].python)._asdict()
        mom.install(mom.site["installation"])
        return set(mom.run("EXECHOST_STARTUP").values) - {"discovery_facts"}

    mom.configure(publish=["gpu_cap"])
    admin.run("install", "--gate", *admin.config(publish=["gpu_cap"]))
    for vnode in server.nodes:
        server.report(vnode, gpu_cap="sm_70", degraded="False", discovery_errors="None")
    assert written() == {"gpu_cap", "discovery_errors", "node_faults", "degraded"}
    assert admin.findings() == {}
    assert admin.json("install")["changed"] is False
    server.report("node1", degraded="True")
    admin.run("install", "--no-gate")
    assert server.values("degraded")["node1"] == "False"
    assert written() & {"degraded"} == set()


@pytest.mark.parametrize("scheduling", ["True", "False"])
def test_freed_jobs_get_a_cycle_unless_scheduling_is_off(admin, server, scheduling):
    admin.install("--gate")
    server.submit("1:ncpus=1")
    server.scheduler["scheduling"] = scheduling
    admin.run("install", "--no-gate")
    assert (server.log[-1] == "set sched default scheduling=True") == (scheduling == "True")
    assert server.scheduler["scheduling"] == scheduling


def test_doctor_leads_with_a_cluster_that_is_held_and_its_advice_frees_it(admin, server):
    server.add_vnodes(*(f"node{n}" for n in range(3, 9)))
    admin.install("--gate")
    for host, is_first in (("node1", False), ("node2", False), ("node3", True)):
        server.report(host, **BAD)
        first = admin.json("doctor")["checks"][0]
        assert (first["name"] == "held hosts") == is_first
    assert first["detail"].startswith("the gate holds 3 of 8 hosts")
    admin.paste(first["fix"])
    assert DEFAULT not in server.attributes


@pytest.mark.parametrize(
    ("hold", "vnodes", "is_named"),
    [
        ("degraded", "(node2:ncpus=1)+(node1:ncpus=1)", True),
        ("degraded", "(node2:ncpus=1)", False),
        ("gpu_degraded", "(node1:ncpus=1:ngpus=1)", True),
        ("gpu_degraded", "(node1:ncpus=1)+(node2:ngpus=1)", False),
    ],
)
def test_a_reservation_on_a_held_host_is_named(admin, server, hold, vnodes, is_named):
    admin.install("--gate")
    server.report("node1", **{hold: "True"})
    server.reserve("1:ncpus=1")
    server.reservations["R0.head"]["resv_nodes"] = vnodes
    fixes = [each["fix"][0] for each in admin.json("inventory")["reservations"]]
    assert fixes == ["pbsnodes -o node1"] * is_named
    assert ("R0.head stands on node1" in admin.run("inventory")[1]) == is_named
    assert ("reservations" in admin.findings()) == is_named


GPU_JOBS = {"health": {"gpu_faults_hold": "gpu_jobs"}}


def test_holding_only_gpu_jobs_needs_the_submit_hook_and_tells_it(admin, server):
    admin.install("--gate")
    assert "gpu_degraded" not in server.resources
    status, printed = admin.run("install", "--no-job-hooks", *admin.config(**GPU_JOBS))
    assert status == 2
    assert "--job-hooks=submit" in printed
    admin.install("--job-hooks=submit", **GPU_JOBS)
    assert server.resources["gpu_degraded"]["type"] == "boolean"
    assert admin.findings() == {}
    assert header.read_site(server.hooks["res_discovery_submit"].python).has_gate
    assert "gpu_degraded" in header.read_site(server.hooks[SERVER].python).health_names


@pytest.mark.parametrize("command", [["install", "--no-gate"], ["uninstall"]])
def test_taking_it_away_frees_the_gpu_jobs_too(admin, server, command):
    admin.install("--gate", "--job-hooks=submit", **GPU_JOBS)
    server.submit("1:ngpus=1:gpu_degraded=False+1:ncpus=2")
    server.submit("1:gpu_degraded=False:ngpus=1", ngpus="1", gpu_degraded="False")
    own = server.submit("1:ngpus=1:gpu_degraded=True")
    assert admin.run(*command)[0] == 0
    assert gated(server) == [own]


def test_without_that_setting_a_hold_of_gpu_jobs_becomes_a_whole_one_at_once(admin, server):
    admin.install("--gate", "--job-hooks=submit", **GPU_JOBS)
    server.report("node1", gpu_degraded="True")
    assert admin.json("install", *admin.config())["warnings"] == []
    assert server.values("gpu_degraded") == {"node1": "False"}
    assert server.values("degraded") == {"node1": "True", "node2": "False"}


def test_with_that_setting_waiting_gpu_jobs_get_the_term_before_hosts_change(admin, server):
    admin.install("--gate")
    server.queues["gpus"] = {"default_chunk.ngpus": "1"}
    for select, queue in (("1:ngpus=1+1:ncpus=2", "workq"), ("1", "gpus"), ("1", "workq")):
        server.submit(select, queue)
    server.unalterable.add(server.submit("1:ngpus=2"))
    found = admin.json("install", "--job-hooks=submit", *admin.config(**GPU_JOBS))
    assert [job["Resource_List.select"] for job in server.jobs.values()] == [
        *("1:ngpus=1:gpu_degraded=False+1:ncpus=2", "1:gpu_degraded=False", "1", "1:ngpus=2")
    ]
    steps = [
        line.split()[0]
        for line in found["changes"]
        if "gpu_d" in line or line.endswith("_discovery")
    ]
    assert steps == ["add", "update"]
    assert "held host: 3.head" in found["warnings"][-1]


def test_a_queue_that_gives_gpus_gets_a_default_which_goes_with_the_gate(admin, server):
    admin.install("--gate", "--job-hooks=submit", **GPU_JOBS)
    server.queues["gpus"] = {"default_chunk.ngpus": "1"}
    admin.paste(admin.findings()["gate"]["fix"])
    server.submit("1", "gpus")
    assert "gate" not in admin.findings()
    assert "gpu_degraded" in server.jobs["0.head"]["schedselect"]
    assert admin.run("install", "--no-gate")[0] == 0
    assert gated(server) == []
    assert server.queues["gpus"] == {"default_chunk.ngpus": "1"}


def test_doctor_blames_no_default_for_gpus_that_have_failed(admin, server):
    admin.install()
    server.qmgr("set queue workq default_chunk.gpu_cap=sm_70")
    for host in server.nodes:
        server.report(host, gpu_cap="None", node_faults="gpu_driver.nvml_error_18")
    assert admin.findings()["defaults"]["fix"] == ["# first mend the hosts whose GPUs have a fault"]


def test_match_knows_that_only_gpu_jobs_wait(admin, server):
    admin.install("--gate", "--job-hooks=submit", **GPU_JOBS)
    server.qmgr("create resource ngpus type=long,flag=nh")
    server.report("node1", ngpus="1", gpu_degraded="True", node_faults="gpu_driver.nvml_error_18")
    found = admin.json("match", "select=1:ngpus=1:host=node1")
    assert found["verdict"] == "unavailable"
    assert found["chunks"][0]["degraded"] == ["node1"]
    assert admin.json("match", "select=1:host=node1")["verdict"] == "free"


def test_a_running_job_is_not_altered_if_that_would_change_what_it_has_booked(admin, server):
    admin.install()
    running, waiting = server.submit("1", state="R"), server.submit("1")
    server.queues["workq"]["default_chunk.mem"] = "1gb"
    assert f"held host: {running}" in admin.run("install", "--gate")[1]
    assert gated(server) == [waiting]
    server.jobs[running]["job_state"] = "Q"
    admin.paste(admin.findings()["gate"]["fix"])
    assert gated(server) == [running, waiting]


@pytest.mark.parametrize("at_first", ["--gate", "--no-gate"])
def test_a_running_gpu_job_gets_the_term_too(admin, server, at_first):
    admin.install(at_first)
    with_gpus, without = (server.submit(select, state="R") for select in ("1:ngpus=1", "1"))
    admin.install("--gate", **GPU_JOBS)
    assert ":degraded=False" in server.jobs[with_gpus]["schedselect"]
    assert "gpu_degraded=False" in server.jobs[with_gpus]["schedselect"]
    assert server.jobs[without]["Resource_List.select"] == "1"
    # PBS works a job's defaults out again whenever the scheduler gives it a comment.
    assert server.attributes["default_chunk.gpu_degraded"] == "False"
    assert admin.json("install")["changed"] is False
    admin.run("install", "--no-gate")
    assert "default_chunk.gpu_degraded" not in server.attributes
    assert admin.json("install")["changed"] is False


@pytest.mark.parametrize(
    "default",
    [
        {"default_chunk.ngpus": "1"},
        {"resources_default.ngpus": "1"},
        {"resources_default.select": "1:ncpus=1+1:ngpus=2"},
    ],
)
def test_install_covers_each_queue_that_gives_gpus(admin, server, default):
    server.queues["gpus"] = dict(default)
    admin.install("--gate", **GPU_JOBS)
    assert server.queues == {
        "workq": {},
        "gpus": {**default, "default_chunk.gpu_degraded": "False"},
    }


def test_without_pbss_library_the_jobs_are_freed_by_qalter(admin, server):
    admin.install("--gate", **GPU_JOBS)
    server.submit("1:ngpus=1:gpu_degraded=False")
    server.has_library = False
    assert admin.run("uninstall", "--restore")[0] == 0
    assert gated(server) == []


def test_cyclecloud_is_told_what_it_needs(admin, server, monkeypatch, tmp_path):
    path = tmp_path / "autoscale.json"
    monkeypatch.setattr(gate, "CYCLECLOUD_CONFIG", str(path))
    server.add_hook("autoscale", "periodic", "run('/opt/cycle/pbspro/venv/bin/azpbs')")
    admin.install()
    assert admin.findings() == {}
    assert "CycleCloud's autoscaler starts no node" in admin.run("install", "--gate")[1]
    entry, name = (json.loads(k.split(": ", 1)[1]) for k in admin.findings()["CycleCloud"]["fix"])
    settings = {"default_resources": [entry], "pbspro": {"read_only_resources": ["host", name]}}
    path.write_text(json.dumps(settings))
    assert admin.findings() == {}


def test_a_card_that_was_lost_before_the_boot_is_foreseen_and_drafted(admin, server):
    admin.install()
    server.qmgr("create resource ngpus type=long,flag=nh")
    for host in server.nodes:
        server.report(host, ngpus="4", gpu_count="3")
    (hold,) = admin.json("install", "--gate", "--dry-run")["gate"]["would_hold"]
    assert hold["cause"] == "its ngpus is 4, and it has 3 usable GPUs"
    (expected,) = admin.json("expect")["expect"].values()
    assert expected["gpu_count"] == 4
