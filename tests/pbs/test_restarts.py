"""Values stay true when the server restarts."""

import signal

import pytest

from ..standins.gpus import A100, T4


def updates(site):
    return site.head.log("server").count("Updated vnode")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["restart", "crash"])
def test_a_lost_gpu_is_not_advertised_again(site, how):
    mom = site.moms[0]
    site.plug(mom, T4, T4)
    site.split_into_vnodes(mom)
    site.install(gpu={"set_ngpus": True})
    site.wait_for_value("node1[1]", "gpu_cap", "sm_75")
    site.plug(mom, A100)
    site.wait_for_value("node1[1]", "gpu_cap", "sm_80")
    true = site.values()

    for _ in range(2):
        site.restart_server(how)
        site.count_periods(mom, 1)
        assert site.values() == true
    assert site.hosts_for("gpu_cap=sm_75") == set()

    before = updates(site)
    site.count_periods(mom, 5)
    assert updates(site) == before


def test_a_mom_that_does_not_log_the_server_sends_all_each_period(site):
    mom = site.moms[0]
    config = mom.home / "mom_priv/config"
    usual = config.read_text()
    site.plug(mom, T4, T4)
    site.install()
    try:
        config.write_text(usual + "$logevent 0x1\n")
        site.restart(mom)
        site.plug(mom, T4)
        site.wait_for_value("node1", "gpu_count", "1")
        site.restart_server()
        site.count_periods(mom, 1)
        assert site.nodes()["node1"]["gpu_count"] == "1"
    finally:
        config.write_text(usual)
