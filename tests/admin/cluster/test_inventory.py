import csv
import json
import os
import pty
import subprocess

import pytest

from res_discovery.admin.cli import main
from res_discovery.pbs import node_sets

from ...listings import CPU, vnode, with_gpus
from ...support import COMMAND

HEALTHY = "".join(vnode(f"gpu{n:02}", with_gpus(mem=f"{263739000 + n * 9}kb")) for n in range(1, 9))


@pytest.fixture
def inventory(tmp_path, capsys):
    def run(text, *options):
        (tmp_path / "now").write_bytes(text if isinstance(text, bytes) else text.encode())
        status = main(["inventory", "--from", str(tmp_path / "now"), *options])
        printed = capsys.readouterr().out
        return status, json.loads(printed) if "--json" in options else printed

    return run


@pytest.mark.parametrize(
    ("names", "compact"),
    [
        ("gpu02 gpu01 gpu03 gpu07", "gpu[01-03,07]"),
        ("n9 n10 n11 n n011", "n,n[9-11,011]"),
        ("r1n1.x r1n2.x r2n1.x", "r1n[1-2].x,r2n1.x"),
    ],
)
def test_ranges(names, compact):
    assert node_sets.compact(names.split()) == compact


def test_vnodes_fold_into_hosts_and_hosts_into_kinds(inventory):
    parts = [vnode(f"smp1[{n}]", {"ncpus": 32, "mem": "131869500kb"}) for n in range(2)]
    natural = vnode("smp1", {**CPU, "ncpus": 0, "mem": "0kb"})
    status, found = inventory(
        HEALTHY + parts[0] + natural + parts[1] + vnode("smp2", CPU), "--json"
    )
    assert status == 0
    assert found["hosts"] == 10
    assert [(k["count"], k["names"]) for k in found["kinds"]] == [
        (8, "gpu[01-08]"),
        (2, "smp[1-2]"),
    ]
    assert found["kinds"][0]["resources"]["cuda_version"] == "12.10"


def test_errors_silence_and_drift(inventory):
    odd = {
        "gpu09": with_gpus(gpu_driver="535.1"),
        "gpu10": with_gpus(count=3, discovery_errors="gpu"),
        "gpu11": with_gpus(infiniband_speed=100000),
        "gpu12": CPU,
        "gpu13": {"ncpus": 64},
    }
    text = HEALTHY + "".join(vnode(*host) for host in odd.items())
    status, found = inventory(text, "--json")
    assert status == 1
    assert found["errors"] == {"gpu": ["gpu10"]}
    assert found["no_values"] == ["gpu13"]
    assert {(*d["hosts"], d["resource"], d["value"], d["usual"]) for d in found["drift"]} == {
        ("gpu09", "gpu_driver", "535.1", "550.54.15"),
        ("gpu10", "gpu_count", "3", "4"),
        ("gpu11", "infiniband_speed", "100000", "200000"),
        ("gpu12", "gpu_count", "none", "4"),
    }
    printed = inventory(text)[1]
    assert "gpu09: gpu_driver is 535.1" in printed
    assert max(map(len, printed.splitlines())) <= 80


@pytest.mark.parametrize(
    "saved",
    [
        HEALTHY.replace("\n", "\r\n").encode("utf-16"),
        HEALTHY.encode("utf-8-sig"),
        ("[root@head ~]# pbsnodes -av\n" + HEALTHY.replace("     ", "\t").rstrip()).encode(),
    ],
    ids=["windows", "mark", "pasted"],
)
def test_a_listing_as_people_save_it(inventory, saved):
    assert inventory(saved) == inventory(HEALTHY)


@pytest.mark.parametrize(
    "text", ["", '{"nodes": {}}', "x" * 2**21, HEALTHY * 2], ids=["empty", "json", "long", "twice"]
)
def test_a_file_that_is_no_listing(inventory, text):
    assert inventory(text) == (2, "")


def test_csv_holds_no_formula(inventory):
    text = vnode("n1", {**CPU, "rack": '=HYPERLINK("x")', "os_kernel": "-1+2", "cpu_model": "@a"})
    (row,) = csv.DictReader(inventory(text, "--csv")[1].splitlines())
    assert row["host"] == "n1"
    assert row["os"] == CPU["os"]
    assert row["rack"] == '\'=HYPERLINK("x")'
    assert row["os_kernel"] == "'-1+2"
    assert row["cpu_model"] == "'@a"


def test_diff(inventory, tmp_path):
    (tmp_path / "old").write_text(vnode("a", with_gpus()) + vnode("b", CPU) + vnode("c", CPU))
    now = vnode("a", with_gpus(gpu_driver="560.1")) + vnode("b", CPU, "job-busy") + vnode("d", CPU)
    status, found = inventory(now, "--diff", str(tmp_path / "old"), "--json")
    change = {"hosts": ["a"], "resource": "gpu_driver", "old": "550.54.15", "new": "560.1"}
    assert status == 1
    assert found == {"added": ["d"], "removed": ["c"], "changed": [change]}
    assert inventory(now, "--diff", str(tmp_path / "now")) == (0, "Nothing changed.\n")


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_only_on_a_terminal(inventory, tmp_path, no_color, coloured):
    assert "\033" not in inventory(vnode("a", {**CPU, "os": "\033[31mred"}))[1]
    ours, theirs = pty.openpty()
    environment = dict(os.environ, NO_COLOR=no_color, TERM="xterm")
    subprocess.run(
        [*COMMAND, "inventory", "--from", tmp_path / "now"], stdout=theirs, env=environment
    )
    assert (b"\033" in os.read(ours, 65536)) == coloured


def test_stale_vnodes_do_not_count(inventory):
    stale = vnode("n1[0]", {"ncpus": 32, "os": "centos7", "gpu_model": "k20"}, "Stale")
    assert inventory(vnode("n1", CPU) + stale) == inventory(vnode("n1", CPU))
