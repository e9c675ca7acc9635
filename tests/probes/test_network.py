import json
import tarfile

import pytest

from ..standins.fabric import xdr_cable
from ..support import CASES, cli, needs_cases, write_config, write_tree


def link(speed, state="up", kind=1, physical=True):
    return {
        "speed": speed,
        "operstate": state,
        "type": kind,
        **({"device": {}} if physical else {}),
    }


def adapter(rate, layer="InfiniBand", state="4: ACTIVE"):
    return {"ports/1": {"rate": rate, "link_layer": layer, "state": state}}


@pytest.mark.parametrize(
    "other",
    [
        *map(link, (-1, "", 65535, 4294967295, {})),
        link(100000, state="down"),
        link(100000, kind=32),
        link(100000, physical=False),
    ],
)
def test_only_links_that_are_up_and_physical_count(show, other):
    found = show({"sys/class/net": {"a": other, "b": link(25000)}})["resources"]
    assert found["ethernet_speed"] == 25000
    assert found["discovery_errors"] is None
    assert found["interconnect"] == ["eth_1g", "eth_10g", "eth_25g"]


@pytest.mark.parametrize(
    ("name", "files", "speed", "interconnect"),
    [
        (
            "mlx4_0",
            adapter("40 Gb/sec (4X QDR)"),
            40000,
            ["infiniband", "ib_10g", "ib_20g", "ib_40g"],
        ),
        ("mlx4_0", adapter("2.5 Gb/sec (1X SDR)"), 2500, ["infiniband"]),
        ("mlx5_0", adapter({}), 0, ["infiniband"]),
        ("mlx5_0", adapter("100 Gb/sec", layer="Ethernet"), 0, ["roce"]),
        ("mlx5_0", adapter("100 Gb/sec", state="1: DOWN"), 0, None),
        ("hfi1_0", adapter("10 Gb/sec"), 10000, ["omnipath", "ib_10g"]),
        ("irdma0", {**adapter("25 Gb/sec", "Ethernet"), "node_type": "4: RNIC"}, 0, None),
        ("usnic_0", {**adapter("40 Gb/sec", "Ethernet"), "node_type": "6: usNIC UDP"}, 0, None),
        ("mlx5_0", {**adapter("50 Gb/sec", "Ethernet"), "ports/1/gids/0": "0000:0000"}, 0, None),
        ("mlx5_0", {**adapter("50 Gb/sec", "Ethernet"), "ports/1/gids/0": "fe80:01"}, 0, ["roce"]),
        (
            "rdmap0s6",
            {**adapter("100 Gb/sec", "Unknown"), "node_type": "7: unspecified"},
            0,
            ["efa"],
        ),
        ("mlx5_0", {**adapter("100 Gb/sec"), "device/vpd": b"\x82\xffSMDL=SW_MNG"}, 0, None),
    ],
)
def test_rdma_ports(show, name, files, speed, interconnect):
    found = show({"sys/class/infiniband": {name: files}})["resources"]
    assert found["infiniband_speed"] == speed
    assert found["interconnect"] == interconnect


@pytest.mark.parametrize(("state", "expected"), [("up", ["slingshot"]), ("down", None)])
def test_slingshot(show, state, expected):
    found = show({"sys/class/cxi/cxi0/device/net/hsn0/operstate": state})["resources"]
    assert found["interconnect"] == expected
    assert found["infiniband_ports"] == 0


@needs_cases
@pytest.mark.parametrize(
    ("case", "expected"),
    [("efa", ["efa"]), ("nvswitch-bridge", ["roce"]), ("vf-without-gid", None)],
)
def test_cases_from_the_field(show, case, expected):
    assert show(root=CASES / case)["resources"]["interconnect"] == expected


@pytest.fixture
def captured(tmp_path):
    """The values of a live host with these adapters, which its capture must replay."""

    def run(adapters, *options):
        write_tree(tmp_path / "machine/sys/class/infiniband", adapters)
        machine, archive = {"STANDIN_MACHINE": str(tmp_path / "machine")}, tmp_path / "c.tgz"
        live = json.loads(cli("capture", "-o", archive, "--json", *options, env=machine).stdout)
        replay = json.loads(cli("show", "--root", archive, "--json").stdout)
        assert replay["resources"] == live["resources"]
        with tarfile.open(archive) as files:
            assert not any("gids" in name for name in files.getnames())
        return live["resources"]

    return run


@pytest.mark.parametrize("planes", ["smi1", "any_name"])
def test_an_xdr_cable_is_one_port(captured, planes):
    found = captured(xdr_cable("mlx5_0", planes, 7))
    assert found["infiniband_ports"] == 1
    assert found["infiniband_speed"] == 800000


def test_planes_are_known_by_their_name_in_a_capture_of_an_earlier_release(show):
    adapters = {"mlx5_0": adapter("800 Gb/sec"), "smi1": adapter("200 Gb/sec")}
    assert show({"sys/class/infiniband": adapters})["resources"]["infiniband_ports"] == 1


@pytest.mark.parametrize(
    ("other", "is_slow"),
    [
        (adapter("200 Gb/sec"), True),
        (adapter("400 Gb/sec"), False),
        (adapter("10 Gb/sec", state="1: DOWN"), False),
        (adapter(""), False),
        (adapter("200 Gb/sec", "Ethernet"), False),
        ({**adapter("200 Gb/sec"), "hca_type": "MT4123"}, False),
        ({**adapter("200 Gb/sec"), "board_id": "another"}, False),
        ({**adapter("200 Gb/sec"), "device/physfn": {}}, False),
    ],
)
def test_a_port_is_compared_with_those_of_like_adapters(captured, other, is_slow):
    model = {"hca_type": "MT4129", "board_id": "one"}
    found = captured({"mlx5_0": {**model, **adapter("400 Gb/sec")}, "mlx5_1": {**model, **other}})
    faults = ["link_speed.mlx5_1_port_1"] if is_slow else None
    assert found["node_faults"] == faults
    assert found["degraded"] is False


@pytest.mark.parametrize(("name", "layer"), [("mlx5", "Ethernet"), ("hfi1", "InfiniBand")])
def test_a_slow_port_on_roce_or_omnipath_can_be_made_to_block(show, name, layer):
    adapters = {f"{name}_0": adapter("25 Gb/sec", layer), f"{name}_1": adapter("100 Gb/sec", layer)}
    found = show({"sys/class/infiniband": adapters}, health={"block": {"link_speed": True}})
    assert found["resources"]["degraded"] is True


@needs_cases
def test_a_slow_rail_from_the_field(show):
    found = show(root=CASES / "ib-one-slow-rail")["resources"]
    assert found["node_faults"] == ["link_speed.mlx5_1_port_1"]


@pytest.mark.parametrize(
    ("up", "faults"), [(2, None), (1, ["roce_ports.1_of_2"]), (0, ["roce_ports.0_of_2"])]
)
def test_expect_and_rules_count_roce_ports(captured, tmp_path, up, faults):
    states = ["4: ACTIVE"] * up + ["1: DOWN"] * (2 - up)
    adapters = {f"mlx5_{n}": adapter("25 Gb/sec", "Ethernet", k) for n, k in enumerate(states)}
    adapters["mlx5_2"] = {**adapter("25 Gb/sec", "Ethernet"), "device/physfn": {}}
    adapters["mlx5_3"] = adapter("25 Gb/sec")
    rule = {"type": "boolean", "rules": [{"unless": {"roce_ports": 1}, "then": True}]}
    keys = {"expect": {".": {"roce_ports": 2}}, "custom": {"no_roce": rule}}
    found = captured(adapters, "--config", write_config(tmp_path / "config", **keys))
    assert found["node_faults"] == faults
    assert found["degraded"] == bool(faults)
    assert found["no_roce"] == (up == 0)
    assert "roce_ports" not in found


@pytest.mark.parametrize(("text", "faults"), [("a", None), ("b", ["roce_ports.not_a"])])
def test_a_sites_own_roce_ports_keeps_its_meaning(show, text, faults):
    own = {"roce_ports": {"type": "string", "file": "/ports"}}
    found = show({"ports": text}, custom=own, expect={".": {"roce_ports": "a"}})["resources"]
    assert found["roce_ports"] == text
    assert found["node_faults"] == faults
