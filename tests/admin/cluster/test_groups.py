"""A site that groups its hosts by where they are."""

import pytest


@pytest.fixture
def placed(admin, server):
    server.add_vnodes("node3", "node4")
    admin.install()
    for vnode, switch in {"node1": "ib_a", "node2": "ib_b", "node3": "ib_b"}.items():
        server.report(vnode, fabric_switch=switch)
    return admin


def test_inventory_shows_the_groups_which_do_not_split_a_kind(placed):
    found = placed.json("inventory")
    assert found["groups"] == {
        "fabric_switch": {"ib_b": ["node2", "node3"], "ib_a": ["node1"], "": ["node4"]}
    }
    assert len(found["kinds"]) == 1
    assert found["drift"] == []
    rows = "2 groups ib_b 2 hosts node[2-3] ib_a 1 host node1 (no value) 1 host node4"
    assert rows in placed.run("inventory")[1]


def test_doctor_is_silent_where_nothing_groups_by_them(placed):
    assert placed.findings() == {}


@pytest.mark.parametrize(
    "group",
    [
        lambda server: server.qmgr("set server node_group_key=fabric_switch"),
        lambda server: server.qmgr("set queue workq resources_default.place=group=fabric_switch"),
    ],
)
def test_doctor_finds_what_lets_a_job_leave_its_group(placed, server, group):
    group(server)
    found = placed.findings()
    assert set(found) == {"placement", "spanning"}
    assert "node4" in found["placement"]["detail"]
    placed.paste(found["placement"]["fix"] + found["spanning"]["fix"])
    assert server.scheduler == {"only_explicit_psets": "True", "do_not_span_psets": "False"}
    placed.paste([found["spanning"]["fix"][-1].lstrip("# ")])
    assert placed.findings() == {}
    server.report("node4", fabric_switch="None")
    placed.paste(placed.findings()["placement"]["fix"])
    assert placed.findings() == {}
    assert "node4" not in server.values("fabric_switch")


def test_only_the_submit_hook_keeps_a_jobs_own_group_off_hosts_with_no_value(placed, server):
    server.submit("2:ncpus=1", place="scatter:group=fabric_switch")
    assert set(placed.findings()) == {"spanning"}
    placed.install("--no-job-hooks")
    assert "only_explicit_psets" in placed.findings()["placement"]["fix"][0]


def test_doctor_does_not_advise_a_setting_that_openpbs_20_reverses(placed, server):
    server.attributes["pbs_version"] = "20.0.1"
    server.qmgr("set server node_group_key=fabric_switch")
    found = placed.findings()["placement"]
    assert "OpenPBS 20" in found["detail"]
    assert "qmgr" not in found["fix"][0]


def test_doctor_finds_a_group_that_no_host_has(placed, server):
    server.qmgr("set server node_group_key=nvlink_domain")
    assert "which no host has" in placed.findings()["placement"]["detail"]


def test_a_place_that_is_withdrawn_gets_no_neutral_value(placed, server):
    placed.install(disable=["fabric_switch", "gpu_cap"])
    assert server.values("fabric_switch") == {}
    assert server.values("gpu_cap")["node1"] == "None"
