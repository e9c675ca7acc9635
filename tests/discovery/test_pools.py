"""Which counter each card and slice is in, and what the host then publishes."""

import json
import tarfile

import pytest

from res_discovery.admin.local.config_warnings import warnings_of
from res_discovery.config.file import Config
from res_discovery.system.errors import ConfigError

from ..probes.gpu.test_gpu_sysfs import GIB, NODES, node
from ..standins.gpus import A100, T4, sliced
from ..support import cli, write_config

MIXED = (A100, T4, sliced("1g.5gb", "1g.5gb", "3g.20gb"), A100)
POOLS = {
    "nt4": {"gpu_model": "t4"},
    "mig_5gb": {"gpu_model": "1g.5gb"},
    "mig_20gb": {"gpu_model": "a100_3g.20gb"},
}


@pytest.fixture
def found(show, driver):
    def run(pools, cards=MIXED, files=None, hostname="node1", **keys):
        driver.has(*cards)
        gpu = {**driver.config, "assign": True, "pools": pools}
        report = show(files, hostname=hostname, gpu=gpu, **keys)
        run.probes = report["probes"]
        return report["resources"]

    return run


def test_the_gpus_resources_describe_the_rest_and_the_count_covers_all(found):
    values = found(POOLS)
    assert [values[k] for k in (*POOLS, "ngpus", "gpu_count")] == [1, 2, 1, 2, 6]
    assert (values["gpu_model"], values["gpu_mem"]) == (["a100_sxm4_40gb", "a100"], "40960mb")
    assert (values["gpu_cap"][0], values["gpu_mem_min"][-1]) == ("sm_80", "40gb")
    assert (values["gpu_sliced"], values["discovery_errors"]) == (False, None)
    counted = [each["counted_in"] for each in found.probes["gpu"]["devices"]]
    assert counted == [["ngpus"], ["nt4"], ["mig_5gb", "mig_5gb", "mig_20gb"], ["ngpus"]]


def test_with_no_rest_only_the_driver_is_described(found):
    values = found(POOLS, [T4])
    assert [values[k] for k in ("nt4", "ngpus", "gpu_count", "gpu_cap")] == [1, 0, 1, None]
    assert values["cuda_min"][-1] == "12.4"
    assert [found(POOLS, [])[k] for k in ("nt4", "ngpus", "discovery_errors")] == [0, 0, None]


def test_a_gpu_in_two_pools_is_reported_and_counted_in_neither_and_holds_no_host(found):
    values = found({**POOLS, "slices": {"gpu_sliced": True, "gpu_mem_min": "10gb"}})
    assert [values[k] for k in ("mig_5gb", "mig_20gb", "slices", "ngpus")] == [2, 0, 0, 2]
    assert (values["discovery_errors"], values["degraded"]) == (["pools"], False)
    assert "0000:1c:00.0 3g.20gb is in both mig_20gb and slices" in found.probes["pools"]["detail"]


def test_health_covers_the_pools_and_expect_can_count_one(found):
    values = found(POOLS, [A100, T4.having(retired_pages=63)], expect={".": {"nt4": 1}})
    assert (values["nt4"], values["degraded"]) == (0, True)
    assert values["node_faults"] == ["gpu_memory.0000_1b_00.0", "nt4.0_of_1"]


@pytest.mark.parametrize(
    ("condition", "count"),
    [
        ([{"gpu_model": "t4"}, {"gpu_model": "1g.5gb"}], 3),
        ({"gpu_count": 1, "unless": {"gpu_mem_min": "16gb"}}, 3),
        ({"gpu_model": "t4", "hostname": "^node"}, 1),
        ({"gpu_model": "t4", "hostname": "^other"}, 0),
        ({"gpu_model": "t4", "mem": "8gb"}, 1),
        ({"gpu_model": "t4", "mem": "32gb"}, 0),
        ({"gpu_count": 2}, 0),
        ({"gpu_type": "T4", "rack": "r1"}, 1),
    ],
)
def test_a_condition_is_judged_as_if_the_gpu_were_the_only_one(found, condition, count):
    rules = [{"if": {"gpu_model": name.lower()}, "then": name} for name in ("T4", "A100")]
    custom = {"gpu_type": {"type": "string", "rules": rules}}
    custom["rack"] = {"type": "string", "file": "/rack"}
    files = {"rack": "r1", "proc/meminfo": "MemTotal: 16000000 kB"}
    values = found({"some": condition}, files=files, custom=custom, publish=[])
    assert (values["some"], values["ngpus"], values["gpu_count"]) == (count, 6 - count, 6)
    assert values["gpu_type"] == ("A100" if count else None)


def test_a_gpu_whose_pool_cannot_be_told_goes_to_no_job(found):
    custom = {"rack": {"type": "long", "file": "/rack"}}
    values = found({"nt4": {"gpu_model": "t4", "rack": 1}}, files={"rack": "x"}, custom=custom)
    assert (values["nt4"], values["ngpus"], "pools" in values["discovery_errors"]) == (0, 5, True)


def test_amd_partitions(found):
    nodes = {str(n): node(90402, 0x300 + n, 128 + n, 24 * GIB, 0x74A1) for n in range(8)}
    nodes["8"] = node(90402, 0x400, 136, 192 * GIB, 0x74A1)
    values = found({"cpx": {"gpu_sliced": True}}, [], {NODES: nodes})
    assert (values["cpx"], values["ngpus"], values["gpu_mem_min"][-1]) == (8, 1, "192gb")


@pytest.mark.parametrize(
    ("gpu", "error"),
    [
        ({"assign": False, "pools": POOLS}, 'gpu.pools: it needs "assign": true'),
        ({"pools": {"ngpus": {}}}, "gpu.pools.ngpus: PBS or one of its hooks already owns"),
        ({"pools": {"GPU_cap": {}}}, "this hook already owns"),
        ({"pools": {"1g.5gb": {}}}, "a name is a letter"),
        ({"pools": {"a": None}}, "gpu.pools.a: expected a condition"),
        ({"pools": {"a": "t4"}}, "gpu.pools.a: expected an object"),
        ({"pools": ["a"]}, "gpu.pools: expected an object"),
        ({"pools": {"a": {"gpu_modle": "t4"}}}, 'did you mean "gpu_model"'),
        ({"pools": {"a": {"b": 1}, "b": {}}}, "gpu.pools.a: it cannot read b"),
        ({"pools": {"a": {"ngpus": 1}}}, "gpu.pools.a: it cannot read ngpus"),
    ],
)
def test_mistakes(gpu, error):
    with pytest.raises(ConfigError, match=error):
        Config(json.dumps({"gpu": {"assign": True, **gpu}}).encode())


def test_a_condition_that_can_never_hold_gets_a_warning():
    gpu = {"assign": True, "pools": {**POOLS, "big": {"gpu_model": "A100"}}}
    (warning,) = warnings_of(Config(json.dumps({"gpu": gpu}).encode()))
    assert warning.startswith("gpu.pools.big.gpu_model: no host can have A100")


def test_a_capture_replays_the_pools_and_names_no_other_host(tmp_path, driver):
    driver.has(*MIXED)
    other = {"hostname": "^secret"}
    pools = {**POOLS, "nt4": {"gpu_model": "t4", "hostname": "^gpu|^secret", "unless": other}}
    config = write_config(tmp_path / "c", gpu={**driver.config, "assign": True, "pools": pools})
    path = tmp_path / "c.tar.gz"
    live = json.loads(
        cli("capture", "-o", path, "--config", config, "--hostname", "gpu7", "--json").stdout
    )
    replayed = cli("show", "--root", path)
    assert (
        json.loads(cli("show", "--root", path, "--json").stdout)["resources"] == live["resources"]
    )
    assert (live["resources"]["nt4"], "counted in nt4" in replayed.stdout) == (1, True)
    with tarfile.open(path) as archive:
        assert b"secret" not in archive.extractfile("res-discovery/config.json").read()


@pytest.mark.parametrize(
    ("gpu", "warning"),
    [
        ({"pools": {"a": {}}}, "gpu.pools.a: its condition is empty"),
        (
            {"pools": {"a": {"gpu_model": "a100"}, "b": {"gpu_model": "a100_1g.5gb"}}},
            "gpu.pools.a: it also takes the GPUs of b",
        ),
    ],
)
def test_what_is_probably_not_meant(gpu, warning):
    (found,) = warnings_of(Config(json.dumps({"gpu": {"assign": True, **gpu}}).encode()))
    assert found.startswith(warning)
