"""`install` says whom a config would hold, before any host has it."""

import pytest

HOSTS = ["node1", "node2", "node3", "node4"]
TYPO = {"expect": {"^node": {"gpu_count": 40}}}


@pytest.fixture
def preview(admin, server):
    server.add_vnodes("node3", "node4")
    admin.install("--gate", "--job-hooks=submit")
    for host in HOSTS:
        server.report(host, gpu_count="4", mem="263739000kb")

    def run(*options, **keys):
        run.status, run.text = admin.run("install", "--dry-run", *options, *admin.config(**keys))
        return admin.json("install", "--dry-run", *options, *admin.config(**keys))["gate"]

    return run


def test_a_typo_stops_it_until_it_is_forced(admin, server, preview):
    cause = "gpu_count is 4, and 40 is expected"
    assert preview(**TYPO)["would_hold"] == [{"hosts": HOSTS, "cause": cause}]
    assert preview.status == 1
    assert f"4 more hosts would be held by the gate node[1-4] {cause}" in preview.text
    before = server.state()
    status, printed = admin.run("install", *admin.config(**TYPO))
    assert status == 1
    assert "give --force" in printed
    assert server.state() == before
    assert admin.run("install", *admin.config(**TYPO), "--force")[0] == 0


@pytest.mark.parametrize(
    ("options", "keys", "hosts", "status"),
    [
        ([], {"expect": {"node1": {"gpu_count": 5}}}, ["node1"], 0),
        (["--no-gate"], TYPO, HOSTS, 0),
        ([], {"expect": {"^node": {"gpu_count": 4, "mem": "256gb"}}}, [], 0),
        ([], {"expect": {"[12]": {"mem": "512gb"}}}, HOSTS[:2], 1),
        ([], {"expect": {".": {"os": "el8"}}}, HOSTS, 1),
        ([], {**TYPO, "health": {"block": {"gpu_count": False}}}, [], 0),
        ([], {**TYPO, "health": {"ignore": {"[123]": "gpu_count"}}}, ["node4"], 0),
        ([], {**TYPO, "health": {"gpu_faults_hold": "gpu_jobs"}}, HOSTS, 1),
        ([], {**TYPO, "only_hosts": "node2"}, ["node2"], 0),
        ([], {**TYPO, "log_only": True}, [], 0),
        ([], {**TYPO, "publish": []}, HOSTS, 1),
        ([], {"overrides": {".": {"degraded": True}}}, HOSTS, 1),
        ([], {**TYPO, "overrides": {"[234]": {"gpu_count": 40}}}, ["node1"], 0),
        (
            [],
            {
                "custom": {
                    "big": {"type": "boolean", "rules": [{"if": {"gpu_count": 8}, "then": True}]}
                },
                "expect": {".": {"big": True}},
            },
            HOSTS,
            1,
        ),
    ],
)
def test_whom_it_would_hold(preview, options, keys, hosts, status):
    found = preview(*options, **keys)["would_hold"]
    assert [host for each in found for host in each["hosts"]] == hosts
    assert preview.status == status


def test_a_fault_that_is_made_to_block_and_one_that_is_excused(server, preview):
    server.report("node1", node_faults="gpu_reset.0000_3b_00.0", degraded="True")
    for host in HOSTS[1:]:
        server.report(host, node_faults="gpu_ecc.0000_3b_00.0")
    found = preview(health={"block": {"gpu_ecc": True, "gpu_reset": False}})
    assert found["would_hold"][0]["hosts"] == HOSTS[1:]
    assert found["would_free"] == ["node1"]


def test_hosts_that_are_held_already_stop_nothing(admin, server, preview):
    admin.install("--force", **TYPO)
    for host in HOSTS:
        server.report(host, node_faults="gpu_count.4_of_40", degraded="True")
    found = preview(**TYPO, timeout=20)
    assert found["would_hold"] == []
    assert found["would_free"] == []
    assert preview.status == 0
    assert preview(expect={"^node": {"gpu_count": 4}})["would_free"] == HOSTS


def test_a_typo_that_was_installed_without_the_gate_stops_the_gate(admin, server, preview):
    admin.install("--no-gate", **TYPO)
    for host in HOSTS:
        server.report(host, node_faults="gpu_count.4_of_40", degraded="True")
    before = server.state()
    status, printed = admin.run("install", "--gate")
    assert status == 1
    assert server.state() == before
    assert "node[1-4] gpu_count is 4, and 40 is expected" in printed
    assert admin.run("install", "--gate", "--force")[0] == 0


def test_it_says_what_it_cannot_judge(preview):
    found = preview(expect={".": {"infiniband_ports": 2}})
    assert found["not_known"] == {"infiniband_ports": HOSTS}
    assert preview.status == 0
    assert "can tell infiniband_ports under this config, so check node[1-4]" in preview.text


def test_a_pattern_that_matches_no_host_is_named(preview):
    preview(expect={"^ndoe": {"gpu_count": 4}, "^node": {"gpu_count": 4}})
    assert preview.text.count("No host matches the pattern") == preview.text.count("^ndoe of") == 1


def test_expect_is_held_against_what_single_value_leaves(preview):
    expect = {"node1": {"os": "el9"}}
    assert preview(expect=expect)["would_hold"] == []
    (hold,) = preview(expect=expect, single_value=["os"])["would_hold"]
    assert hold["hosts"] == ["node1"]


def hosts_with_unknown_model(admin, **pool):
    gpu = {"assign": True, "pools": {"small": pool}}
    found = admin.json("install", "--dry-run", "--job-hooks", *admin.config(gpu=gpu))
    changes = [change for change in found["values"] if change["resource"] == "gpu_model"]
    assert not any(change["known"] for change in changes)
    return sorted(vnode for change in changes for vnode in change["vnodes"])


def test_a_new_pool_changes_only_the_hosts_that_may_have_its_gpus(admin, server, preview):
    alike = {"gpu_mix": "None", "gpu_sliced": "False"}
    server.report("node1", gpu_model="a100", **alike)
    server.report("node2", gpu_model="t4", **alike)
    server.report("node3", gpu_model="None", gpu_mix="t4,a100", gpu_sliced="False")
    server.report("node4", gpu_model="a100", gpu_mix="None", gpu_sliced="True")
    assert hosts_with_unknown_model(admin, gpu_model="t4") == ["node2", "node3", "node4"]
    assert hosts_with_unknown_model(admin, gpu_model="t4", hostname="[13]") == ["node3"]
    assert hosts_with_unknown_model(admin, gpu_sliced=True) == ["node3", "node4"]

    # Any host may have GPUs in a pool that is installed.
    gpu = {"assign": True, "pools": {"small": {"gpu_model": "t4"}}}
    admin.run("install", "--job-hooks", *admin.config(gpu=gpu))
    assert hosts_with_unknown_model(admin, gpu_model="v100") == HOSTS
