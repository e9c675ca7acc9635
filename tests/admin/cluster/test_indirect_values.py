"""A value such as `mem=@node1` is that vnode's, in every command that reads it."""

import json

import pytest

from ...listings import vnode, with_gpus
from ...support import cli

PLAIN = with_gpus(degraded=True, node_faults="gpu_ecc.index_0", rack="r1")


def pointing_at(target):
    return dict.fromkeys(PLAIN, "@" + target)


SHARING = {
    "another host": {"n1": PLAIN, "n2": pointing_at("n1")},
    "the natural vnode": {
        **{"n1": PLAIN, "n2": PLAIN},
        **dict.fromkeys(("n2[0]", "n2[1]"), pointing_at("n2")),
    },
    "a child vnode": {"n1": PLAIN, "n2": pointing_at("n2[0]"), "n2[0]": PLAIN},
    "another host, twice": {"n1": PLAIN, **dict.fromkeys(("n2", "n2[0]"), pointing_at("n1"))},
}


def save(path, vnodes):
    path.write_text("".join(vnode(*each) for each in vnodes.items()))
    return path


@pytest.mark.parametrize("target", SHARING)
@pytest.mark.parametrize(
    "command",
    ["inventory", "inventory --json", "inventory --csv", "inventory --prometheus", "expect"],
)
def test_a_shared_value_reads_as_a_plain_one_and_counts_once(tmp_path, command, target):
    plain = cli(*command.split(), "--from", save(tmp_path / "a", {"n1": PLAIN, "n2": PLAIN}))
    shared = cli(*command.split(), "--from", save(tmp_path / "b", SHARING[target]))
    assert shared.stdout == plain.stdout
    assert shared.stderr == ""


def test_making_a_value_indirect_is_no_change(tmp_path):
    before = save(tmp_path / "a", {"n1": PLAIN, "n2": PLAIN})
    after = save(tmp_path / "b", SHARING["another host"])
    assert cli("inventory", "--from", after, "--diff", before).stdout == "Nothing changed.\n"


@pytest.mark.parametrize(("target", "gb"), [("n1", 24), ("n2", 8), ("gone", 8)])
def test_inventory_and_expect_give_a_host_the_memory_that_match_does(tmp_path, target, gb):
    vnodes = {"n1": {"ncpus": 1, "mem": "16gb"}, "n2": {**PLAIN, "mem": "8gb"}}
    source = save(tmp_path / "a", {**vnodes, "n2[0]": {"ncpus": 1, "mem": "@" + target}})

    def run(*command):
        return cli(*command, "--from", source, "--json")

    (kind,) = json.loads(run("inventory").stdout)["kinds"]
    (expected,) = json.loads(run("expect").stdout)["expect"].values()
    assert kind["resources"]["mem"] == expected["mem"] == f"{gb}gb"
    assert [run("match", f"1:host=n2:mem={n}gb").returncode for n in (gb, gb + 1)] == [0, 1]


def test_learn_reads_a_shared_value(tmp_path):
    labelled = with_gpus(gpu_type="A100")
    plain = save(tmp_path / "a", {"n1": labelled, "n2": labelled})
    shared = save(tmp_path / "b", {"n1": labelled, "n2": dict.fromkeys(labelled, "@n1")})
    expected = cli("learn", "gpu_type", "--from", plain).stdout
    assert cli("learn", "gpu_type", "--from", shared).stdout == expected


def test_install_names_a_shared_value_that_expect_reads(admin, server):
    admin.install()
    server.report("node2", gpu_mem="@node1")
    status, printed = admin.run("install", *admin.config(expect={".": {"gpu_mem": "8gb"}}))
    assert status == 1
    assert "gpu_mem on node2" in printed
