"""Free and wanted GPUs, in `offers` and in the metrics."""

import json

import pytest

from tests import generated_sites
from tests.generated_sites import hardware
from tests.support import cli

A100 = "a100_sxm4_40gb"


@pytest.fixture
def add(admin, server):
    server.nodes.clear()
    admin.install(gpu={"set_ngpus": True})

    def add_host(name, card="a100_40", state="free", used=0, cpus_used=0, **more):
        server.add_vnodes(name, state=state)
        found = {**hardware(card=card), "ngpus": 4 if card else 0, **more}
        server.report(name, **{key: str(value) for key, value in found.items() if value != ""})
        assigned = {"ngpus": used, "ncpus": cpus_used or used}
        server.nodes[name].more = {f"resources_assigned.{k}": str(n) for k, n in assigned.items()}
        if used or cpus_used:
            server.nodes[name].more["jobs"] = "1.head/0"

    return add_host


def gpus(*fields, options=()):
    listed = json.loads(cli("offers", "--json", *options).stdout)["gpus"]
    return {use["model"]: tuple(use[field] for field in fields) for use in listed}


def states():
    return gpus("total", "used", "free", "unavailable")


def test_five_of_twelve_are_free(add):
    for name, used in (("g1", 4), ("g2", 1), ("g3", 2)):
        add(name, used=used)
    add("c1", card=None)
    assert gpus("total", "free", "most_on_one_host", "waiting") == {A100: (12, 5, 3, 0)}
    text = " ".join(cli("offers").stdout.split())
    assert f"{A100} 12 7 0 0 5 (3 on one host)" in text
    assert "GPUs 5 of 12 free" in text
    metrics = cli("inventory", "--prometheus").stdout.splitlines()
    for gauge, number in (("", 12), ("_free", 5), ("_most_on_one_host", 3), ("_waiting", 0)):
        assert f'res_discovery_gpus{gauge}{{model="{A100}",resource="ngpus"}} {number}' in metrics


@pytest.mark.parametrize(
    "host, expected",
    [
        ({"state": "down", "used": 1}, (4, 0, 0, 4)),
        ({"state": "offline", "used": 1}, (4, 1, 0, 3)),
        ({"state": "job-exclusive", "used": 1}, (4, 4, 0, 0)),
        ({"cpus_used": 128}, (4, 4, 0, 0)),
        ({"gpu_count": 3, "used": 1, "node_faults": "gpu_missing.3_of_4"}, (4, 1, 2, 1)),
        ({"ngpus": 8, "used": 3}, (8, 3, 5, 0)),
        ({"degraded": True}, (4, 0, 4, 0)),
    ],
)
def test_a_gpu_is_free_only_if_a_job_could_get_it(add, host, expected):
    add("g1", **host)
    assert states() == {A100: expected}


def test_the_gate_makes_a_degraded_hosts_idle_gpus_unavailable(add, server):
    add("g1", degraded=True, used=1)
    server.attributes["default_chunk.degraded"] = "False"
    assert states() == {A100: (4, 1, 0, 3)}


def test_a_host_that_has_lost_its_cards_counts_with_its_batch(add):
    for name in ("g1", "g3", "g4"):
        add(name)
    add("g2", card=None, node_faults="gpu_driver.not_loaded", degraded=True)
    assert states() == {A100: (16, 0, 12, 4)}


def test_a_lost_card_counts_on_a_host_that_has_no_batch(add, server):
    faults = "gpu_count.1_of_2,gpu_missing.0000_3b_00.0"
    add("g1", ngpus=1, gpu_count=1, used=1, node_faults=faults)
    server.submit("1:ngpus=2")
    assert gpus("total", "used", "free", "unavailable", "waiting") == {A100: (2, 1, 0, 1, 2)}


def test_one_that_may_have_been_in_a_pool_is_not_counted_as_another_model(add, admin, server):
    admin.install("--job-hooks", gpu={"assign": True, "pools": {"nt4": {"gpu_model": "t4"}}})
    add("g1", ngpus=1, nt4=0, gpu_count=1, node_faults="gpu_missing.0000_3b_00.0")
    server.submit("1:ngpus=2")
    assert gpus("total", "free", "unavailable", "waiting") == {
        A100: (1, 1, 0, 0),
        "(lost, of unknown model)": (1, 0, 1, None),
    }


def test_the_vnodes_of_a_host_count_together(add):
    add("g1", ngpus=0, ncpus=0)
    add("g1[0]", ngpus=2, gpu_count="", used=1)
    add("g1[1]", ngpus=2, gpu_count="")
    assert gpus("total", "free", "most_on_one_host") == {A100: (4, 3, 3)}


def test_pools_slices_and_mixed_hosts_are_rows_of_their_own(add, server):
    server.qmgr("create resource nt4 type=long,flag=nh")
    add("g1", ngpus=2, nt4=2)
    add("g2", nt4=0, gpu_sliced=True, gpu_model=f"{A100},a100,1g.5gb,a100_1g.5gb")
    add("g3", nt4=0, gpu_model="None", gpu_mix="t4,a40")
    assert gpus("resource", "total") == {
        A100: ("ngpus", 2),
        "nt4": ("nt4", 2),
        "a100_1g.5gb": ("ngpus", 4),
        "t4+a40": ("ngpus", 4),
    }


def test_waiting_counts_the_queued_gpus_that_a_model_could_serve(add, server):
    add("g1", used=4)
    add("g2", card="t4", state="offline")
    server.submit("2:ngpus=1")
    server.submit("1:ngpus=4:gpu_model=t4+1:ncpus=8")
    server.submit("1:ngpus=1:discovery_match=gpu_model~a100|h100")
    array = server.submit("1:ngpus=2:gpu_cap=sm_80", state="B")
    server.jobs[array]["array_state_count"] = "Queued:10 Running:2 Exiting:0 Expired:1"
    for state in "HWR":
        server.submit("1:ngpus=1", state=state)
    server.submit("1:ngpus=5")
    server.submit("1:ngpus=1:gpu_model=h100")
    assert gpus("waiting") == {A100: (23,), "t4": (6,)}
    server.nodes["g2"].more["queue"] = "private"
    assert gpus("waiting")["t4"] == (0,)


def test_it_says_what_it_cannot_count(add, server, monkeypatch, tmp_path):
    add("g1")
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    assert "only your own jobs" in cli("offers").stdout
    server.attributes["state_count"] = "Transit:0 Queued:60000"
    assert gpus("waiting") == {A100: (None,)}
    (tmp_path / "nodes").write_text(generated_sites.listing({"n": hardware(card="t4")}))
    assert gpus("resource", "free", "waiting", options=["--from", tmp_path / "nodes"]) == {
        "t4": (None, 4, None)
    }


def test_where_pbs_counts_no_gpus_a_busy_hosts_are_used(add):
    add("g1", ngpus="", cpus_used=1)
    add("g2", ngpus="")
    assert states() == {A100: (8, 4, 4, 0)}


def test_a_job_for_a_pool_that_a_host_holds_back_only_has_to_wait(add, admin, server):
    admin.install("--job-hooks", gpu={"assign": True, "pools": {"nt4": {"gpu_model": "t4"}}})
    add("g1", ngpus=1, nt4=0, gpu_count=2, discovery_errors="assign")
    job = server.submit("1:nt4=1")
    found = admin.json("match", "--job", job)
    assert found["verdict"] == "unavailable"
    assert list(found["causes"].values()) == [["g1"]]
    assert "only have to wait" in admin.findings()["waiting jobs"]["fix"][0]
    assert admin.json("match", "1:nt4=3")["verdict"] == "never"
    server.report("g1", discovery_errors="None")
    assert admin.json("match", "--job", job)["verdict"] == "never"
