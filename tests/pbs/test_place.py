"""Switches, scratch and containers, with real jobs."""

import os
import re
import signal
from pathlib import Path

import pytest

from ..standins import container, fabric
from ..standins.gpus import H100
from ..support import write_program, write_tree
from .cluster import USER, wait_for

CABLES = {"node1": "left", "node2": "right", "node3": "left"}
PORT = next(iter(fabric.PORT))


def grouped(site, chunks, key="fabric_switch"):
    return site.placement("-l", f"select={chunks}:ncpus=1", "-l", f"place=scatter:group={key}")


def cable(mom, network):
    """The simulator takes over a whole process, so the hook must go through `smpquery`."""
    write_tree(mom.folder, {"lib/libibumad.so.3": ""})
    variables = f"LD_LIBRARY_PATH= LD_PRELOAD={network.library} SIM_HOST={mom.name}"
    write_program(
        mom.folder / "bin/smpquery",
        f"echo >>{mom.folder}/lib/queries; cd {mom.folder}/lib\n"
        f'exec nsenter -n -t {network.process.pid} env {variables} /usr/sbin/smpquery "$@"',
    )
    write_tree(mom.sysfs, fabric.PORT)


@pytest.fixture
def network(site):
    network = fabric.Fabric(site.folder, CABLES)
    site.grow(5)
    for mom in site.moms[:3]:
        cable(mom, network)
    yield network
    network.stop()


def test_jobs_stay_under_one_leaf(site, network):
    first = site.moms[0]
    site.split_into_vnodes(site.moms[2])
    site.install(topology={"infiniband": True})
    for host, leaf in CABLES.items():
        site.wait_for_value(host, "fabric_switch", fabric.place(leaf))
    assert "fabric_switch" not in site.nodes()["node4"]
    assert site.placement("-l", "select=2:ncpus=1", "-l", "place=scatter") == {"node1", "node2"}
    site.qmgr("set server node_group_key=fabric_switch")
    found = site.findings()
    assert re.search(r"for one group.*: node\[4-5\]", found["placement"]["detail"])
    site.paste([*found["placement"]["fix"], found["spanning"]["fix"][-1].lstrip("# ")])
    assert list(site.findings()) == (["placement"] if site.is_openpbs_20 else [])
    assert (grouped(site, 2), grouped(site, 3)) == ({"node1", "node3"}, set())

    network.cut("node1")
    write_tree(first.sysfs / PORT, {"state": "1: DOWN", "counters/link_downed": 1})
    site.wait_for_value("node1", "infiniband_ports", "0")
    site.restart_server(signal.SIGKILL)
    site.wait_for_value("node1", "fabric_switch", fabric.place("left"))
    network.move("node1", "right")
    write_tree(first.sysfs / PORT, {"state": "4: ACTIVE"})
    site.wait_for_value("node1", "fabric_switch", fabric.place("right"))
    # The change has taken the host's words away, until the server's hook has run.
    site.wait_for_value("node1", "discovery_match", "fabric_switch~^None")
    site.take_down(site.moms[2])
    assert grouped(site, 2) == {"node1", "node2"}
    assert (first.folder / "lib/queries").read_text().count("\n") == 2

    # Two hosts with no place are idle, and still no group.
    site.qmgr("set node node2 state=offline")
    assert grouped(site, 2) == set()
    sizes = site.json("inventory")["groups"]["fabric_switch"]
    assert [len(hosts) for hosts in sizes.values()] == [2, 1, 2]


def test_a_job_stays_in_one_nvlink_domain_or_one_rack(site):
    site.grow(4)
    for mom, clique in zip(site.moms, (1, 2, 3, 1)):
        site.plug(mom, H100.having(cluster=9, clique=clique))
    site.install(custom={"rack": {"hostname": "^(node)[23]"}})
    explicit = not site.is_openpbs_20  # OpenPBS 20 reverses it for a job's own group.
    site.qmgr(f"set sched default only_explicit_psets={explicit},do_not_span_psets=True")
    assert grouped(site, 2, "nvlink_domain") == {"node1", "node4"}
    assert grouped(site, 2, "rack") == {"node2", "node3"}


@pytest.fixture
def scratch(site):
    path = site.folder / "scratch"
    path.mkdir(exist_ok=True)
    site.moms[0].run("mount", "-t", "tmpfs", "-o", "size=64m", "scratch", path)
    yield str(path)
    site.moms[0].run("umount", path, check=False)


def test_two_jobs_cannot_both_take_the_whole_scratch_and_a_lost_one_holds_the_host(site, scratch):
    custom = {
        "scratch": {"capacity": scratch, "consumable": True},
        "scratch_type": {"disk_type": scratch},
        "has_scratch": {"mounted": scratch},
    }
    site.install("--gate", "--job-hooks=submit", custom=custom, expect={"1": {"has_scratch": True}})
    site.wait_for_value("node1", "scratch", "64mb")
    assert site.hosts_for("1:scratch_type=tmpfs:has_scratch=True") == {"node1"}
    whole = ("-l", "select=1:ncpus=1:scratch=64mb")
    first = site.submit(*whole, script=f"until [ -e {scratch}/end ]; do sleep 0.2; done")
    wait_for(lambda: site.job(first)["job_state"] == "R", "the first job")
    second = site.submit("-l", "ncpus=1,scratch=64mb")
    wait_for(lambda: "scratch" in site.job(second).get("comment", ""), "the second to wait")
    site.moms[0].run("touch", f"{scratch}/end")
    site.output(second)
    site.moms[0].run("umount", scratch)
    site.wait_for_value("node1", "degraded", "True")
    assert (site.nodes()["node1"]["scratch"], site.hosts_for("1:ncpus=1")) == ("0b", {"node2"})


def test_a_broken_apptainer_is_withdrawn_and_comes_back(site):
    mom, programs = site.moms[0], container.folder()
    container.require_user_namespaces()
    test = {"image": str(container.make_image(site.folder / "image")), "user": USER}
    site.install(search_path=programs, container_test=test)
    assert site.hosts_for("1:singularity=True") == {"node1", "node2"}
    starter = Path(os.path.realpath(f"{programs}/apptainer")).parents[1] / "libexec/apptainer"
    mom.run("mount", "--bind", "/bin/false", starter / "bin/starter")
    try:
        site.wait_for_value("node1", "singularity", "False")
        assert site.hosts_for("1:singularity=True") == {"node2"}
        assert f"{USER} cannot run {test['image']}" in mom.log()
    finally:
        mom.run("umount", starter / "bin/starter")
    site.wait_for_value("node1", "singularity", "True")
