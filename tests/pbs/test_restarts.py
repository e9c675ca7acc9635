"""Values stay true when the server restarts."""

import signal
import time

import pytest

from ..standins.gpus import A100, T4
from .cluster import wait_for


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["restart", "crash"])
def test_a_lost_gpu_is_not_advertised_again(site, how):
    mom = site.moms[0]
    site.plug(mom, T4, T4)
    site.split_into_vnodes(mom)
    site.install(gpu={"set_ngpus": True})
    site.wait_for_value("node1[1]", "gpu_cap", "sm_75")
    site.plug(mom, A100)
    site.wait_for_value("node1[1]", "gpu_cap", "sm_80")
    site.count_periods(mom, 4)  # A run that met the cards being swapped has seen a fault.
    true = site.values()
    site.count_periods(mom, 3)

    site.qmgr("set hook res_discovery enabled=false")  # Now only what was saved can be right.
    time.sleep(2)
    for _ in range(2):
        site.restart_server(how)
        assert site.values() == true
    assert site.hosts_for("gpu_cap=sm_75") == set()
    assert "node1 has changed: " in site.head.log("server")


@pytest.mark.parametrize("keys", [{}, {"publish": ["gpu_cap"]}], ids=["defaults", "trimmed"])
def test_other_cards_are_saved_before_the_servers_hook_runs(site, keys):
    mom = site.moms[0]
    site.plug(mom, T4)
    site.split_into_vnodes(mom)
    site.qmgr("set node node1 resources_available.vntype=by_hand")
    site.install(**keys)
    for card, target in ((A100, "sm_80"), (T4, "sm_75")):
        site.qmgr("set hook res_discovery_server enabled=false")
        time.sleep(1)
        site.take_down(mom)
        site.plug(mom, card)
        mom.run("pbs_mom")
        site.wait_for_value("node1[1]", "gpu_cap", target)
        site.qmgr("set hook res_discovery enabled=false")  # Only what was saved can be right.
        time.sleep(2)
        site.restart_server(signal.SIGKILL)
        for vnode in ("node1", "node1[1]"):
            assert site.nodes()[vnode]["gpu_cap"].startswith(target)

        site.qmgr("set hook res_discovery_server enabled=true")
        site.qmgr("set hook res_discovery enabled=true")
        wait_for(lambda: "discovery_unsaved" not in str(site.nodes()), "the mark to go")
    site.restart_server(signal.SIGKILL)
    assert site.nodes()["node1"]["vntype"] == "by_hand"


@pytest.mark.parametrize("is_installed", [True, False], ids=["installed", "a bundle alone"])
def test_a_change_that_was_not_saved_comes_back_through_each_restart(site, is_installed):
    mom = site.moms[0]
    site.plug(mom, T4)
    site.install("--freq", "4")
    site.qmgr("set hook res_discovery_server enabled=false")
    if not is_installed:
        site.command("bundle", "-o", site.folder / "bundle.PY")
        site.qmgr(f"import hook res_discovery application/x-python default {site.folder}/bundle.PY")
    site.count_periods(mom, 1)
    site.plug(mom, A100)
    site.wait_for_value("node1", "gpu_cap", "sm_80")
    site.count_periods(mom, 0 if is_installed else 4)
    for _ in range(2):
        site.restart_server(signal.SIGKILL)
        site.count_periods(mom, 1)
        assert site.nodes()["node1"]["gpu_cap"].startswith("sm_80")


def test_a_vnode_whose_arch_is_indirect_is_saved_and_keeps_it(site):
    mom = site.moms[1]
    site.plug(mom, T4)
    site.qmgr('set node node2 resources_available.arch="@node1"')
    site.install()
    site.plug(mom, A100)
    site.count_periods(mom, 5)
    site.qmgr("set hook res_discovery enabled=false")
    time.sleep(2)
    site.restart_server(signal.SIGKILL)
    found = site.nodes()["node2"]
    assert (found["gpu_cap"][:5], found["arch"]) == ("sm_80", "@node1")
