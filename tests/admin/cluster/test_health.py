"""Causes, suspicions, drift, `expect` and metrics, from a saved listing."""

import json
import os
import re
import shutil
import subprocess

import pytest

from res_discovery.admin.local.config_warnings import warnings_of
from res_discovery.config import Config
from res_discovery.health.words import explain
from res_discovery.model.faults import CHECKS
from res_discovery.model.values import GIB

from ...listings import CPU, vnode, with_gpus
from ...support import PROJECT, cli


@pytest.fixture
def run(tmp_path):
    def command(name, hosts, *options):
        (tmp_path / "nodes").write_text("".join(vnode(*host) for host in hosts.items()))
        return cli(name, "--from", tmp_path / "nodes", *options)

    return command


def family(prefix="gpu", count=8, **odd):
    return {**{f"{prefix}{n}": with_gpus(infiniband_ports=2) for n in range(1, count + 1)}, **odd}


@pytest.mark.parametrize(
    ("element", "words"),
    [
        *(
            (f"{check}.0000_3b_00.0", "the GPU at 0000:3b:00.0")
            for check in CHECKS
            if check not in ("probe", "gpu_driver", "link_speed")
        ),
        ("link_speed.mlx5_1_port_1", "mlx5_1 port 1 is slower"),
        ("gpu_missing.index_3", "GPU 3 does not answer"),
        ("gpu_driver.nvml_error_18", "upgraded under the loaded driver"),
        ("gpu_driver.nvml_error_999", "fails (nvml error 999)"),
        ("gpu_driver.not_loaded", "no driver is bound"),
        ("gpu_driver.not_550.1", "gpu_driver=550.1 is expected, but the host does not have it"),
        ("gpu_count.3_of_4", "gpu_count is 3, and 4 is expected"),
        ("probe.custom.rack", "probe custom.rack has failed"),
        ("later.{}", "later.{}"),
    ],
)
def test_each_fault_has_words(element, words):
    assert words in explain(element).what


def test_inventory_says_what_is_wrong_and_what_to_do(run):
    hosts = family(
        gpu1=with_gpus(infiniband_ports=2, degraded=True, node_faults="gpu_fabric.0000_3b_00.0"),
        gpu2=with_gpus(infiniband_ports=2, degraded=False, node_faults="gpu_ecc.0000_3b_00.0"),
    )
    done, found = run("inventory", hosts), json.loads(run("inventory", hosts, "--json").stdout)
    assert done.returncode == 1
    assert found["degraded"] == ["gpu1"]
    assert len(found["kinds"]) == 1
    assert re.search(
        r"degraded gpu1: the NVLink .* start nvidia-fabricmanager.* fault gpu2:",
        " ".join(done.stdout.split()),
    )


@pytest.mark.parametrize(
    ("values", "suspected"),
    [
        (with_gpus(count=1, ngpus=2), "ngpus is 2, but it has 1"),
        ({**CPU, "ngpus": 2}, "ngpus is 2, but it has 0"),
        (with_gpus(75, 4096, 5, gpu_model="None"), "display card; .* gpu.exclude"),
        (with_gpus(80, 4864, 4), "a slice of 4864mb .* gpu.exclude"),
        (with_gpus(80, 4864, 28), None),
        (with_gpus(80, 19968, 8), None),
        (with_gpus(80, 9856, 12), None),
        (with_gpus(count=4, ngpus=3), None),
        (with_gpus(89, 46068, 3, gpu_model="l40s"), None),
        (with_gpus(90, 81559, 3, gpu_model="h100_80gb_hbm3,h100"), None),
    ],
)
def test_what_shows_with_no_expectation(run, values, suspected):
    found = json.loads(run("inventory", {"n1": values}, "--json").stdout)["suspected"]
    assert len(found) == bool(suspected)
    assert all(re.search(suspected, f"{each['cause']} {each['advice']}") for each in found)


def test_a_draft_is_a_config_that_gives_each_host_its_familys_values(run):
    other = {f"gpu{n}": with_gpus(count=2, gpu_model="v100") for n in range(9, 13)}
    odd = {"gpu2": with_gpus(count=3, infiniband_ports=2), "gpu3": {**CPU, "infiniband_ports": 1}}
    plain = {"n1": CPU, "n2": {**CPU, "mem": "131869500kb"}, "n3": CPU}
    plain.update(login=CPU, new1={"ncpus": 1})
    hosts = family(**other, **odd, **plain)
    done = run("expect", hosts)
    config = Config(done.stdout.encode())
    usual = {"mem": 251 * GIB, "cpus": 64, "infiniband_speed": 200000}
    assert config.for_host("gpu3").expect == {**usual, "gpu_count": 4, "infiniband_ports": 2}
    assert config.for_host("gpu10").expect == {**usual, "gpu_count": 2}
    assert [config.for_host(name).expect for name in ("n77", "login", "gpu13")] == [
        usual,
        usual,
        {},
    ]
    assert done.returncode == 1
    assert warnings_of(config) == []
    assert "gpu2 would fail: gpu_count is 3" in done.stdout
    failing = json.loads(run("expect", hosts, "--json").stdout)["failing"]
    assert {(*each["hosts"], each["fault"]) for each in failing} == {
        ("gpu2", "gpu_count.3_of_4"),
        ("gpu3", "gpu_count.0_of_4"),
        ("gpu3", "infiniband_ports.1_of_2"),
        ("n2", "mem.125gb_of_251gb"),
    }


def test_a_draft_counts_real_cpus_and_not_a_hand_set_number(tmp_path):
    (tmp_path / "n").write_text(
        vnode("n1", CPU).replace("     ntype", "     pcpus = 32\n     ntype")
    )
    found = json.loads(cli("expect", "--from", tmp_path / "n", "--json").stdout)
    assert found["expect"]["^n[0-9]+$"]["cpus"] == 32


BAD = with_gpus(
    count=3,
    ngpus=4,
    degraded=True,
    node_faults="gpu_count.3_of_4",
    os='a"\\é',
    discovery_errors="gpu",
)


def test_metrics(run):
    done = run("inventory", family(gpu1=BAD), "--prometheus")
    assert done.returncode == 0
    assert {
        'res_discovery_host_degraded{host="gpu1"} 1',
        'res_discovery_host_degraded{host="gpu2"} 0',
        'res_discovery_host_fault{host="gpu1",check="gpu_count",detail="3_of_4"} 1',
        'res_discovery_host_fault{host="gpu1",check="ngpus_above_gpu_count",detail=""} 1',
        'res_discovery_host_drift{host="gpu1",resource="gpu_count"} 1',
        'res_discovery_host_gpu_memory_bytes{host="gpu2"} 42949672960',
    } <= set(done.stdout.splitlines())


@pytest.mark.skipif(not (shutil.which("promtool") or os.environ.get("CI")), reason="no promtool")
def test_promtool_takes_the_metrics_and_the_manuals_alert(run, tmp_path):
    metrics = run("inventory", family(gpu1=BAD), "--prometheus").stdout
    assert (
        subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True).returncode == 0
    )
    page = (PROJECT / "docs/watching.md").read_text()
    rules = re.search(r"```yaml\n(.*?)```", page, re.S).group(1)
    (tmp_path / "rules").write_text(rules)
    assert subprocess.run(["promtool", "check", "rules", tmp_path / "rules"]).returncode == 0
    assert all(f"# TYPE {name} " in metrics for name in re.findall(r"res_discovery_\w+", rules))
