"""`expect`."""

import json

import pytest

from res_discovery.config import Config, ConfigError


def port(state="4: ACTIVE", layer="InfiniBand", **device):
    return {
        "ports/1": {"state": state, "link_layer": layer, "rate": "200 Gb/sec"},
        "device": device,
    }


HOST = {
    "proc/meminfo": "MemTotal:       500000000 kB\nMemFree: 1 kB\n",
    "sys/devices/system/cpu/online": "0-31,33,34-63\n",
    "etc/os-release": "ID=rocky\nVERSION_ID=9.4",
    "sys/class/infiniband": {
        "mlx5_0": port(),
        "mlx5_1": port("1: DOWN"),
        "mlx5_2": port(layer="Ethernet"),
        "mlx5_3": port(vpd=b"\x82\x00SMDL=SW_MNG\x00"),
        "mlx5_4": port(physfn={}),
    },
}
CUSTOM = {"home": {"type": "boolean", "exists": "/home"}}


@pytest.mark.parametrize(
    ("expected", "fault"),
    [
        ({"mem": "500gb", "cpus": 63, "infiniband_ports": 1, "os": "el9", "home": False}, None),
        (
            {
                "gpu_cap": "None",
                "gpu_count": 0,
                "os": ["rocky9", "el9"],
                "discovery_errors": "None",
            },
            None,
        ),
        ({"mem": "503gb"}, "mem.476gb_of_503gb"),
        ({"cpus": 64}, "cpus.63_of_64"),
        ({"infiniband_ports": 2}, "infiniband_ports.1_of_2"),
        ({"gpu_mem": "4gb"}, "gpu_mem.0b_of_4096mb"),
        ({"ngpus": 1}, "ngpus.0_of_1"),
        ({"os": "el8"}, "os.not_el8"),
        ({"home": True}, "home.not_True"),
    ],
)
def test_a_host_is_held_to_it(show, expected, fault):
    found = show(HOST, expect={"^node": expected}, custom=CUSTOM)["resources"]
    assert (found["node_faults"], found["degraded"]) == ([fault] if fault else None, bool(fault))


def test_for_each_key_the_first_pattern_wins(show):
    expect = {
        "^other": {"os": "x"},
        "1$": {"cpus": 8, "mem": None},
        ".": {"cpus": 99, "mem": "9tb", "os": "y"},
    }
    assert show(HOST, expect=expect)["resources"]["node_faults"] == ["os.not_y"]


def test_a_resource_need_not_be_published_to_be_expected(show):
    keys = {"disable": ["ports", "infiniband_speed", "ethernet_speed", "interconnect"]}
    keys.update(rename={"infiniband_ports": "ports"}, health={"block": {"infiniband_ports": False}})
    found = show(HOST, expect={".": {"infiniband_ports": 2}}, **keys)["resources"]
    assert (found["node_faults"], found["degraded"], "ports" in found) == (
        ["ports.1_of_2"],
        False,
        False,
    )


def test_what_a_tree_does_not_tell_is_no_shortfall(show):
    assert show({}, expect={".": {"mem": "1gb", "cpus": 1}})["resources"]["node_faults"] is None


def test_a_probe_that_fails_is_a_fault_that_does_not_block(show):
    found = show({"r": "x"}, custom={"rack": {"type": "long", "file": "/r"}})["resources"]
    assert (found["node_faults"], found["degraded"]) == (["probe.custom.rack"], False)


def test_a_site_without_health_does_not_pay_for_it(show):
    assert (
        "health"
        not in show(HOST, disable=["degraded", "node_faults"], expect={".": {"cpus": 99}})["probes"]
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"expect": {"a": {"gpu_cuont": 1}}}, 'did you mean "gpu_count"'),
        ({"expect": {"a": {"mem": 500}}}, "a size with its unit"),
        ({"expect": {"a": {"degraded": False}}}, "no condition reads it"),
        ({"expect": {"gpu_count": 4}}, "expect.gpu_count: expected an object"),
        ({"health": {"block": {"gpu_eec": True}}}, 'did you mean "gpu_ecc"'),
        ({"health": {"ignore": {"a": ["gpu_lnk.1"]}}}, 'did you mean "gpu_link"'),
        ({"health": {"clear_after": 0}}, "from 1 to 1000"),
    ],
)
def test_a_mistake(keys, message):
    with pytest.raises(ConfigError, match=message):
        Config(json.dumps(keys).encode())


@pytest.mark.parametrize(
    ("expected", "holds", "degraded", "gpu_degraded"),
    [
        ({"gpu_count": 1}, "gpu_jobs", False, True),
        ({"gpu_count": 1, "cpus": 99}, "gpu_jobs", True, True),
        ({"cpus": 99}, "gpu_jobs", True, False),
        ({"gpu_count": 1}, "all_jobs", True, None),
    ],
)
def test_a_gpus_fault_can_hold_only_gpu_jobs(show, expected, holds, degraded, gpu_degraded):
    found = show(HOST, expect={".": expected}, health={"gpu_faults_hold": holds})["resources"]
    assert (found["degraded"], found.get("gpu_degraded")) == (degraded, gpu_degraded)
