import json
import os
import subprocess
import sys
import uuid

import pytest

from res_discovery.probes import ib_switch
from res_discovery.system.errors import ProbeError

from ..standins import fabric
from ..support import BARE_MACHINE, PROJECT, cli, write_config, write_tree

ASK = {"topology": {"infiniband": True}}
PORT = "class/infiniband/ibsim0/ports/1"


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
    assert (found["fabric_switch"], found["fabric_group"]) == (switch, group)
    assert found["discovery_errors"] is None


@pytest.fixture
def cabled(mom, tmp_path, monkeypatch):
    """A host whose switch answers with what is in a file, and notes each port that asks."""
    asked, answer = tmp_path / "asked", tmp_path / "answer"

    def switch_guid(host, settings, port):
        with asked.open("a") as file:
            print(port.adapter, file=file)
        if not answer.read_text():
            raise ProbeError("no answer")
        return answer.read_text()

    def period(leaf, files=None, kind="EXECHOST_PERIODIC"):
        answer.write_text(leaf)
        write_tree(tmp_path / "machine/sys", files or {})
        mom.run(kind)
        return mom.memory["node1"].get("fabric_switch")

    asked.touch()
    period.asked = lambda: asked.read_text().split()
    write_tree(tmp_path / "machine/sys", fabric.PORT)
    monkeypatch.setenv("STANDIN_MACHINE", str(tmp_path / "machine"))
    monkeypatch.setattr(ib_switch, "switch_guid", switch_guid)
    mom.configure(**ASK)
    return period


def test_no_packet_is_sent_unless_the_site_asks(cabled, mom):
    mom.configure()
    assert (cabled("a"), cabled.asked()) == (None, [])
    assert not {"fabric_switch", "fabric_group", "nvlink_domain"} & set(mom.memory["node1"])


@pytest.mark.parametrize("sign", ["lid", "sm_lid", "counters/link_downed"])
def test_the_switch_is_asked_again_only_when_the_link_has_changed(cabled, sign):
    assert [cabled("a"), cabled("b"), len(cabled.asked())] == ["ib_a", "ib_a", 1]
    assert cabled("b", {f"{PORT}/{sign}": 9}) == "ib_b"
    assert [cabled("c"), len(cabled.asked())] == ["ib_b", 2]


def test_the_last_place_stands_while_the_link_is_down_and_is_sent_with_the_rest(cabled, mom):
    cabled("a")
    assert cabled("b", {f"{PORT}/state": "1: DOWN"}) == "ib_a"
    mom.configure(**ASK, timeout=9)
    assert mom.run().values["fabric_switch"] == "ib_a"
    assert cabled("b", {f"{PORT}/state": "4: ACTIVE"}) == "ib_b"


def test_a_query_that_fails_is_an_error_and_is_tried_again(cabled, mom):
    assert (cabled(""), mom.memory["node1"]["discovery_errors"]) == (None, "place")
    assert (cabled("a"), cabled("", {f"{PORT}/lid": 9})) == ("ib_a", "ib_a")


def test_of_several_rails_it_is_the_first_of_the_fastest(cabled):
    port = {**fabric.PORT[PORT], "rate": "400 Gb/sec"}
    rails = {f"class/infiniband/mlx5_{n}/ports/1": port for n in (1, 2, 10)}
    cabled("a", {**rails, "class/infiniband/mlx5_1/device/physfn": {}})
    assert cabled.asked() == ["mlx5_2"]


def test_an_xdr_adapter_asks_through_its_own_planes(cabled):
    cables = {**fabric.xdr_cable("mlx5_0", "smi1", 7), **fabric.xdr_cable("mlx5_1", "smi0", 8)}
    assert (cabled("a", {"class/infiniband": cables}), cabled.asked()) == ("ib_a", ["smi1"])


def test_the_packet_only_reads_and_goes_one_hop():
    packet = ib_switch.request(2)
    get, node_info = 1, b"\0\x11"
    assert (packet[3], packet[7], packet[16:18], packet[128:131]) == (get, 1, node_info, b"\0\2\0")


def test_with_no_library_and_no_program_it_says_what_to_install(tmp_path, monkeypatch):
    write_tree(tmp_path / "sys", fabric.PORT)
    monkeypatch.setattr(ib_switch, "LIBRARY", "no-such-library.so")
    monkeypatch.setattr("res_discovery.host.live.Host.which", lambda *_: None)
    config = write_config(tmp_path / "config", **ASK)
    done = cli("show", "--config", config, env={"STANDIN_MACHINE": str(tmp_path)})
    assert "install infiniband-diags" in " ".join(done.stdout.split())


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
