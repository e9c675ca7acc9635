"""The commands treat a pool's units as GPUs, also for a user who cannot read the config."""

import json

import pytest

from res_discovery.model.values import to_text

from ...discovery.test_pools import MIXED, POOLS, found  # noqa: F401
from ...listings import CPU, vnode, with_gpus
from ...standins.gpus import A100, T4, V100, Card, sliced

L40 = Card("NVIDIA L40", "8.9", 46068)
POOLED = with_gpus(count=7, ngpus=3, mig_5gb=4, nt4=0, rack=1, degraded=False, gpu_degraded=False)
SMALL = {**CPU, "gpu_count": 2, "gpu_model": "None", "ngpus": 0, "mig_5gb": 0, "nt4": 2, "rack": 1}
CLUSTER = {"big": POOLED, "small": SMALL, "cpu": {**CPU, "ngpus": 0, "nt4": 0, "rack": 1}}


@pytest.fixture
def listing(tmp_path):
    def write(hosts):
        path = tmp_path / "nodes"
        path.write_text("".join(vnode(name, values) for name, values in hosts.items()))
        return ["--from", path]

    return write


def test_inventory_shows_the_pools_and_suspects_nothing(admin, listing):
    status, printed = admin.run("inventory", *listing(CLUSTER))
    assert status == 0
    assert "pools 4 in mig_5gb, 3 in ngpus" in printed
    assert "pools 2 in nt4" in printed
    assert "in rack" not in printed


@pytest.mark.parametrize("is_live", [False, True])
def test_a_number_that_adds_up_by_chance_is_no_pool(admin, server, listing, is_live):
    host = with_gpus(count=4, ngpus=2, rack=2)
    server.qmgr("create resource rack type=long,flag=h")
    server.report("node1", **{name: str(value) for name, value in host.items()})
    source = [] if is_live else listing({"node1": host})
    assert "in rack" not in admin.run("inventory", *source)[1]
    assert "x rack" not in admin.run("offers", *source)[1]


def test_offers_has_a_request_for_each_pool_and_none_that_takes_two_gpus(admin, listing):
    hosts = {**CLUSTER, "plain": with_gpus(count=3)}
    kinds = {each["hosts"][0]: each for each in admin.json("offers", *listing(hosts))["kinds"]}
    assert kinds["big"]["description"].startswith("3 x a100_sxm4_40gb 40gb, 4 x mig_5gb")
    assert kinds["big"]["pools"] == ["qsub -l select=1:mig_5gb=1"]
    assert "mig" not in kinds["big"]["qsub"]
    assert kinds["small"]["select"] == "1:nt4=1"
    assert kinds["small"]["pools"] == []


def test_a_user_sees_the_pools_also_while_a_gpu_is_counted_nowhere(admin, server):
    server.qmgr(*(f"create resource {name} type=long,flag=nh" for name in ("ngpus", "nt4")))
    server.report("node1", gpu_count="6", ngpus="2", nt4="1", gpu_model="a100")
    assert "2 x a100, 1 x nt4" in admin.run("offers")[1]


@pytest.mark.parametrize(
    ("select", "has_a_note"),
    [
        ("1:mig_5gb=1:gpu_mem_min=40gb", True),
        ("1:ngpus=1:gpu_model=t4", True),
        ("1:ngpus=1:gpu_model=a100", False),
    ],
)
def test_match_says_that_a_pool_is_asked_for_by_its_name(admin, listing, select, has_a_note):
    printed = admin.run("match", f"select={select}", *listing(CLUSTER))[1]
    assert ("ask only for its count: mig_5gb, nt4" in printed) == has_a_note


def test_match_spreads_a_pools_total_and_puts_a_gpus_term_beside_it(admin, listing):
    source = listing({"a": POOLED, "b": POOLED})
    assert "select=2:mig_5gb=4" in admin.run("match", "mig_5gb=8", *source)[1]
    printed = admin.run("match", "select=1:mig_5gb=1+1:ncpus=2,cuda_min=12.0", *source)[1]
    assert printed.startswith("1:mig_5gb=1:cuda_min=12.0:ncpus=1 ")
    assert " 1:ncpus=2 " in printed


@pytest.mark.parametrize(
    ("cards", "counts"),
    [
        ([A100, A100, A100, sliced(*["1g.5gb"] * 4)], [4, 3]),
        ([V100, T4._replace(mib=4096)], [1, 1]),
        ([L40._replace(name="NVIDIA L40S"), L40, L40], [2, 1]),
        ([L40, A100._replace(mib=46068)], [1, 1]),
        ([A100, A100._replace(name="NVIDIA A100-SXM4-80GB", mib=81920), A100], [2, 1]),
        (MIXED, [1, 2, 1, 2]),
    ],
)
def test_the_pools_that_inventory_prints_part_the_gpus(admin, listing, found, cards, counts):  # noqa: F811
    pools = {}
    for _ in counts:
        values = found(pools, cards, hostname="n1.a")
        texts = {
            k: to_text("string_array", v) if isinstance(v, list) else v for k, v in values.items()
        }
        printed = admin.run("inventory", *listing({"n1.a": texts}))[1]
        advice = json.loads("{" + admin.printed.partition("config:\n")[2] + "}")
        pools.update(advice if pools else advice["pools"])
    assert [values[k] for k in (*pools, "ngpus")] == counts
    assert "suspect" not in printed
    assert not any(found(pools, cards, hostname="n1xa")[name] for name in pools)


def test_install_defines_the_counters_and_empties_one_that_is_removed(admin, server):
    admin.install("--job-hooks", gpu={"assign": True, "pools": POOLS}, publish=[])
    assert server.resources["nt4"] == {"type": "long", "flag": "nh"}
    assert "gpu_count" in server.resources
    assert ", mig_5gb, " in server.sched_config.read_text()
    server.report("node1", nt4="2", mig_5gb="1")
    job = server.submit("1:nt4=1")
    config = admin.config(gpu={"assign": True, "pools": {"mig_5gb": POOLS["mig_5gb"]}}, publish=[])
    for options in ([], ["--keep"]):
        assert f"would strand job {job}" in admin.run("install", *config, *options)[1]
    assert f"stranded nt4=1: job {job}" in admin.run("install", "--force", *config)[1]
    assert [server.nodes["node1"].values[name] for name in ("nt4", "mig_5gb")] == ["0", "1"]
    assert admin.run("install") == (0, "Nothing to change.")


def test_install_refuses_pools_where_a_cgroups_hook_gives_the_gpus(admin, server):
    server.add_hook(
        "cgroups", "execjob_begin", "", '{"cgroup": {"devices": {"enabled": "host in: node2"}}}'
    )
    before, gpu = server.state(), {"assign": True, "pools": POOLS}
    status, printed = admin.run("install", "--job-hooks", *admin.config(gpu=gpu))
    assert status == 2
    assert server.state() == before
    assert "cannot work on node2, where cgroups gives jobs their GPUs" in printed
    gpu["pools"] = {"nt4": {"gpu_model": "t4", "hostname": "node1"}}
    admin.install("--job-hooks", gpu=gpu)
