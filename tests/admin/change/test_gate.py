import subprocess

import pytest

from res_discovery.admin.pbs.hooks import GATE
from res_discovery.bundle import builder

from ...pbs_double import Pbs

DEFAULT = "default_chunk.degraded"
BAD = {"degraded": "True", "node_faults": "gpu_reset.0000_3b_00.0"}


def gated(server):
    return [name for name, job in server.jobs.items() if "degraded" in job["schedselect"]]


def test_it_is_off_until_asked_for_and_says_what_it_holds(admin, server):
    admin.install()
    assert DEFAULT not in server.attributes
    server.report("node1", **BAD)
    earlier, _ = server.submit("1:ncpus=1"), server.submit("1:ncpus=1", state="R")
    assert "still start on 1 degraded host" in admin.findings()["gate"]["detail"]
    found = admin.json("install", "--gate", "--dry-run")["gate"]
    assert (found["hosts"], found["earlier_jobs"], DEFAULT in server.attributes) == (
        ["node1"],
        [earlier],
        False,
    )
    printed = admin.run("install", "--gate")[1]
    assert "holds 1 host (node1) now. It does not apply to the 1 waiting job" in printed
    assert admin.run("install")[1] == "Nothing to change."
    admin.install(timeout=20)
    assert (server.attributes[DEFAULT], GATE in server.hooks, admin.findings()) == (
        "False",
        True,
        {},
    )


@pytest.mark.parametrize(
    "command", [["install", "--no-gate"], ["uninstall"], ["uninstall", "--restore"]]
)
def test_taking_it_away_frees_the_waiting_jobs(admin, server, command):
    admin.install("--gate")
    for state in "QHW":
        server.jobs[server.submit("1:ncpus=1", state=state)]["Priority"] = "-5"
    assert len(gated(server)) == 3
    assert admin.run(*command)[0] == 0, admin.printed
    assert (gated(server), DEFAULT in server.attributes, GATE in server.hooks) == ([], False, False)
    assert {job["Priority"] for job in server.jobs.values()} == {"-5"}
    assert admin.run(*command)[1] == "Nothing to change."


def test_a_job_that_cannot_be_altered_is_named_and_tried_again(admin, server):
    admin.install("--gate")
    stuck, own = server.submit("1:ncpus=1"), server.submit("1:degraded=False")
    server.unalterable.add(stuck)
    status, printed = admin.run("install", "--no-gate")
    assert (status, f"degraded hosts: {stuck}." in printed, "free 1" in printed) == (1, True, False)
    server.unalterable.clear()
    assert (admin.run("install")[0], gated(server)) == (0, [own])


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
    assert (server.values("degraded")["node1"], server.values("node_faults")["node1"]) == (
        "False",
        "None",
    )
    assert admin.json("install")["kept"] == []


def test_it_follows_a_rename_and_needs_its_resource(admin, server):
    admin.install("--gate")
    job = server.submit("1:ncpus=1")
    status, printed = admin.run("install", *admin.config(disable="degraded"))
    assert (status, "or give --no-gate" in printed) == (2, True)
    assert admin.run("install", *admin.config(rename={"degraded": "sick"}))[0] == 0
    assert server.jobs[job]["schedselect"] == "1:ncpus=1:sick=False"
    assert (DEFAULT in server.attributes, b"'sick'" in server.hooks[GATE].python) == (False, True)


def test_a_sites_own_resource_of_that_name_is_no_gate(admin, server):
    server.qmgr("create resource degraded type=boolean,flag=h", f"set server {DEFAULT}=False")
    server.report("node1", degraded="True")
    assert admin.json("install")["kept"] == ["degraded"]
    assert "host_degraded" in admin.run("install", "--gate")[1]
    admin.run("uninstall", "--restore")
    assert (server.attributes[DEFAULT], server.values("degraded")) == ("False", {"node1": "True"})


def test_a_cluster_that_is_all_held_gets_no_advice_to_change_the_default(admin, server):
    admin.install("--gate")
    for name in server.nodes:
        server.report(name, **BAD)
    findings = admin.findings()
    assert list(findings) == ["degraded"]
    assert (
        "node[1-2]: the driver asks for a reset of the GPU at 0000:3b:00.0"
        in findings["degraded"]["detail"]
    )


def test_the_server_hook_has_each_change_saved_once(admin, server, monkeypatch):
    admin.install("--gate")
    calls = []

    def qmgr(argv, input, **_):
        calls.append(input.decode())
        return subprocess.CompletedProcess(argv, 0)

    monkeypatch.setattr(subprocess, "run", qmgr)

    def period(held):
        memory = {
            f"n{n}": {"degraded": n in held, "walltime": "1" if n else None} for n in range(9)
        }
        pbs = Pbs(server.home, "PERIODIC", memory)
        pbs.pbs_conf["PBS_EXEC"] = "/opt/pbs"
        pbs.execute(server.hooks[GATE].python)
        assert (pbs.accepted, pbs.log, any(pbs.written.values())) == (True, [], False)
        return [line.split()[2:] for line in calls.pop().splitlines()] if calls else []

    spare = "resources_available.cput"
    assert [period(held) for held in ([], [1], [1], [2], range(9))] == [
        [],
        [["n1", spare]],
        [],
        [["n1", spare], ["n2", spare]],
        [["@default", spare]],
    ]


def test_the_gate_brings_health_with_it_whatever_is_published(admin, server, mom):
    def written():
        mom.site = builder.read_site(server.hooks["res_discovery"].python)._asdict()
        return set(mom.run("EXECHOST_STARTUP").values)

    mom.configure(publish=["gpu_cap"])
    admin.install("--gate", publish=["gpu_cap"])
    assert written() == {"gpu_cap", "discovery_errors", "node_faults", "degraded"}
    assert (admin.findings(), admin.json("install")["changed"]) == ({}, False)
    server.report("node1", degraded="True")
    admin.run("install", "--no-gate")
    assert (server.values("degraded")["node1"], written() & {"degraded"}) == ("False", set())
