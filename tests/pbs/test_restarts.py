"""Values stay true when the server restarts."""

import signal
import time

import pytest

from ..standins.gpus import A100, T4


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
