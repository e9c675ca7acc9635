"""It is silent, it heals, and nothing holds it up."""

import json
import os
import signal

from ..standins.gpus import A100, T4
from ..support import processes_with
from .cluster import wait_for


def our_lines(mom):
    return [line for line in mom.log().splitlines() if ";res_discovery: " in line]


def test_ten_quiet_periods_and_then_one_change(site):
    mom = site.moms[0]
    site.plug(mom, T4)
    site.install()
    site.count_periods(mom, 2)

    def updates():
        return site.head.log("server").count("Updated vnode")

    before, lines = updates(), len(mom.log().splitlines())
    site.count_periods(mom, 10)
    assert updates() == before
    assert mom.log().splitlines()[lines:] == []

    seen = len(our_lines(mom))
    site.plug(mom, T4, T4)
    site.wait_for_value("node1", "gpu_count", "2")
    site.count_periods(mom, 2)
    assert [line.split(";")[-1] for line in our_lines(mom)[seen:]] == [
        "res_discovery: gpu_count: 1 -> 2"
    ]
    assert updates() == before + 2  # The count, and the mark that has it saved.


def test_a_hung_driver_does_not_keep_the_node_down(site):
    mom = site.moms[0]
    site.install("--freq", "3600", timeout=2)
    site.qmgr("unset node node1 resources_available.os,resources_available.cpu_flag")
    site.plug(mom, A100, quirks=["init_ms 100000000"])
    site.restart(mom)
    site.wait_for_value("node1", "discovery_errors", "gpu")
    assert {"os", "cpu_flag"} <= set(site.nodes()["node1"])
    assert "gpu: timeout: no answer within 2 s" in mom.log()
    # PBS would have thrown the values away had the hook met its alarm.
    assert "alarm call" not in mom.log()
    wait_for(lambda: not processes_with(mom.home / "mom_priv/hooks"), "the helpers to go", 10)


def test_a_stalled_server_does_not_hold_the_hook(site):
    mom = site.moms[0]
    site.plug(mom, T4)
    site.install()
    report = mom.home / "mom_priv/res_discovery/hosts/node1/report.json"
    os.kill(site.head.pid("server"), signal.SIGSTOP)
    try:
        site.plug(mom, A100)
        site.count_periods(mom, 3)
        assert json.loads(report.read_text())["resources"]["gpu_cap"][0] == "sm_80"
    finally:
        os.kill(site.head.pid("server"), signal.SIGCONT)
    site.wait_for_value("node1", "gpu_cap", "sm_80")


def test_an_unset_value_and_a_recreated_node_heal(site):
    site.plug(site.moms[0], T4)
    site.install(refresh=4)
    site.qmgr("unset node node1 resources_available.gpu_cap")
    site.wait_for_value("node1", "gpu_cap", "sm_75")
    site.qmgr("delete node node1", "create node node1")
    site.wait_for_value("node1", "gpu_cap", "sm_75")
    site.wait_until_up()
    assert site.hosts_for("gpu_cap=sm_70") == {"node1"}


def test_a_config_change_shows_and_a_broken_config_protects_the_values(site):
    site.plug(site.moms[0], T4)
    site.install()
    site.install(overrides={"node1": {"gpu_mem": "8gb"}})
    site.wait_for_value("node1", "gpu_mem", "8192mb")
    (site.folder / "broken").write_text('{"overides": {}}')
    site.qmgr(f"import hook res_discovery application/x-config default {site.folder}/broken")
    site.wait_for_value("node1", "discovery_errors", "config")
    assert site.nodes()["node1"]["gpu_mem"] == "8192mb"
    assert 'did you mean "overrides"' in site.moms[0].log()


def test_a_roll_out_from_log_only_to_all_hosts(site):
    site.qmgr("create resource gpu_cap type=string_array,flag=h")
    site.qmgr("set node node2 resources_available.gpu_cap=by_hand")
    site.plug(site.moms[0], T4)
    seen = len(our_lines(site.moms[0]))
    site.command("install", "--freq", "1", "--config", site.config(log_only=True))
    site.count_periods(site.moms[0], 2)
    assert any("would set gpu_cap: sm_75" in line for line in our_lines(site.moms[0])[seen:])
    assert "os" not in site.nodes()["node1"]

    site.command("install", "--config", site.config(only_hosts="node1"))
    site.wait_for_value("node1", "gpu_cap", "sm_75")
    assert site.nodes()["node2"]["gpu_cap"] == "by_hand"

    assert list(site.json("install", "--config", site.config())["conflicts"]) == ["gpu_cap"]
    site.install(disable="gpu_cap")
    assert site.nodes()["node2"]["gpu_cap"] == "by_hand"
