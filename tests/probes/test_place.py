import ctypes
import json
import os
import subprocess
import sys
import uuid

import pytest

from res_discovery.host import Host
from res_discovery.probes import ib_switch

from ..standins import fabric
from ..support import BARE_MACHINE, PROJECT, cli, write_config, write_program, write_tree

ASK = {"topology": {"infiniband": True}}
PORT = "class/infiniband/ibsim0/ports/1"
LEAF_A = "ib_000000000000000a"
LEAF_B = "ib_000000000000000b"


def slingshot(address, **link):
    return {"device": {"properties/nic_addr": address, "net/hsn0": {"operstate": "up", **link}}}


@pytest.mark.parametrize(
    ("adapters", "switch", "group"),
    [
        ([slingshot(hex(7 << 11 | 3 << 6 | 63))], "g7_s3", "g7"),
        ([slingshot(hex(511 << 11 | 31 << 6))], "g511_s31", "g511"),
        ([slingshot("0x40", operstate="down"), slingshot("0x880")], "g1_s2", "g1"),
        ([slingshot("0x40", addr_assign_type=0)], None, None),
        ([slingshot("junk")], None, None),
        ([], None, None),
    ],
)
def test_slingshot(show, adapters, switch, group):
    found = show({f"sys/class/cxi/cxi{n}": each for n, each in enumerate(adapters)})["resources"]
    assert found["fabric_switch"] == switch
    assert found["fabric_group"] == group
    assert found["discovery_errors"] is None


@pytest.fixture
def without_libibumad(monkeypatch):
    load = ctypes.CDLL

    def load_others(name, *more, **named):
        if name == ib_switch.LIBRARY:
            raise OSError("no such library")
        return load(name, *more, **named)

    monkeypatch.setattr(ctypes, "CDLL", load_others)


@pytest.fixture
def cabled(mom, tmp_path, monkeypatch, without_libibumad):
    """A host whose smpquery answers with what is in a file, and notes each adapter that asks."""
    asked, answer = tmp_path / "asked", tmp_path / "answer"
    write_program(tmp_path / "bin/smpquery", f'echo "$2" >>{asked}; cat {answer}')

    def period(leaf, files=None, kind="EXECHOST_PERIODIC"):
        """`leaf` is the last digit of the switch's GUID. With none, the switch does not answer."""
        answer.write_text(f"NodeType:....Switch\nGuid:....0x{leaf:0>16}\n" if leaf else "")
        write_tree(tmp_path / "machine/sys", files or {})
        mom.run(kind)
        return mom.memory["node1"].get("fabric_switch")

    asked.touch()
    period.asked = lambda: asked.read_text().split()
    write_tree(tmp_path / "machine/sys", fabric.PORT)
    monkeypatch.setenv("STANDIN_MACHINE", str(tmp_path / "machine"))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:/usr/bin:/bin")
    mom.configure(**ASK)
    return period


def test_no_packet_is_sent_unless_the_site_asks(cabled, mom):
    mom.configure()
    assert cabled("a") is None
    assert cabled.asked() == []
    assert not {"fabric_switch", "fabric_group", "nvlink_domain"} & set(mom.memory["node1"])


@pytest.mark.parametrize("sign", ["lid", "sm_lid", "counters/link_downed"])
def test_the_switch_is_asked_again_only_when_the_link_has_changed(cabled, sign):
    assert cabled("a") == LEAF_A
    assert cabled("b") == LEAF_A
    assert len(cabled.asked()) == 1
    assert cabled("b", {f"{PORT}/{sign}": 9}) == LEAF_B
    assert cabled("c") == LEAF_B
    assert len(cabled.asked()) == 2


def test_the_last_place_stands_while_the_link_is_down_and_is_sent_with_the_rest(cabled, mom):
    cabled("a")
    assert cabled("b", {f"{PORT}/state": "1: DOWN"}) == LEAF_A
    mom.configure(**ASK, timeout=9)
    assert mom.run().values["fabric_switch"] == LEAF_A
    assert cabled("b", {f"{PORT}/state": "4: ACTIVE"}) == LEAF_B


def test_a_query_that_fails_is_an_error_and_is_tried_again(cabled, mom):
    assert cabled("") is None
    assert mom.memory["node1"]["discovery_errors"] == "place"
    assert cabled("a") == LEAF_A
    assert cabled("", {f"{PORT}/lid": 9}) == LEAF_A


def test_of_several_rails_it_is_the_first_of_the_fastest(cabled):
    port = {**fabric.PORT[PORT], "rate": "400 Gb/sec"}
    rails = {f"class/infiniband/mlx5_{n}/ports/1": port for n in (1, 2, 10)}
    cabled("a", {**rails, "class/infiniband/mlx5_1/device/physfn": {}})
    assert cabled.asked() == ["mlx5_2"]


def test_an_xdr_adapter_asks_through_its_own_planes(cabled):
    cables = {**fabric.xdr_cable("mlx5_0", "smi1", 7), **fabric.xdr_cable("mlx5_1", "smi0", 8)}
    assert cabled("a", {"class/infiniband": cables}) == LEAF_A
    assert cabled.asked() == ["smi1"]


def test_the_packet_only_reads_and_goes_one_hop():
    packet = ib_switch.request(2)
    get, node_info = 1, b"\0\x11"
    assert packet[3] == get
    assert packet[7] == 1
    assert packet[16:18] == node_info
    assert packet[128:131] == b"\0\2\0"


def test_with_no_library_and_no_program_it_says_what_to_install(
    show, tmp_path, monkeypatch, without_libibumad
):
    class WithoutPrograms(Host):
        def is_executable(self, path):
            return False

    write_tree(tmp_path / "sys", fabric.PORT)
    monkeypatch.setenv("STANDIN_MACHINE", str(tmp_path))
    report = show(host=WithoutPrograms(), **ASK)
    assert "install infiniband-diags" in report["probes"]["place"]["detail"]


@pytest.fixture(params=[ib_switch.LIBRARY, "no-such-library.so"], ids=["libibumad", "smpquery"])
def simulated(request, tmp_path):
    variables = {**os.environ, "IBSIM_SOCKNAME": uuid.uuid4().hex[:12]}
    cables = {"a": "left", "b": "right", "c": "d", "d": "c"}
    network = fabric.Fabric(tmp_path, cables, environment=variables)
    write_tree(tmp_path / "machine/sys", fabric.PORT)
    (tmp_path / "main.py").write_text(
        f"import sys; sys.path.insert(0, {str(PROJECT)!r})\n"
        "from res_discovery.admin.cli import main\n"
        "from res_discovery.probes import ib_switch\n"
        f"ib_switch.LIBRARY = {request.param!r}\n"
        "main(sys.argv[1:])\n"
    )
    config = write_config(tmp_path / "config", **ASK, timeout=25)

    def look(host, *command):
        done = subprocess.run(
            [sys.executable, BARE_MACHINE, tmp_path / "main.py", *(command or ["show"])]
            + ["--json", "--config", config],
            env={
                **variables,
                **{"LD_PRELOAD": network.library, "SIM_HOST": host},
                "STANDIN_MACHINE": str(tmp_path / "machine"),
            },
            cwd=tmp_path,
            stdout=subprocess.PIPE,
        )
        report = json.loads(done.stdout)
        return report["resources"]["fabric_switch"], report["probes"]["place"]["status"]

    network.look = look
    yield network
    network.stop()


def test_on_a_simulated_fabric(simulated, tmp_path):
    left, right = ((fabric.place(leaf), "ok") for leaf in fabric.LEAVES)
    assert [simulated.look(host) for host in "abc"] == [left, right, (None, "absent")]
    simulated.move("a", "right")
    assert simulated.look("a", "capture", "-o", tmp_path / "c.tar.gz") == right
    simulated.cut("a")
    assert simulated.look("a") == (None, "failed")
    replay = json.loads(cli("show", "--root", tmp_path / "c.tar.gz", "--json").stdout)
    assert replay["resources"]["fabric_switch"] == right[0]
