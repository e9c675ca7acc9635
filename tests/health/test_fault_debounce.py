"""Faults from run to run."""

import json
import marshal

import pytest

from res_discovery.health.debounce import FaultHistory, TrackedFault
from res_discovery.hook import one_run
from res_discovery.host import Host
from res_discovery.model.faults import Fault
from res_discovery.model.report import Report

from ..standins.gpus import A100, address, pci_device
from ..support import cli, write_tree

BROKEN = A100.having(remap_failed=1)
HANG = ["init_ms 100000000"]


@pytest.fixture
def host(mom, driver):
    def period(*cards, kind="EXECHOST_PERIODIC", quirks=()):
        driver.has(*cards, quirks=quirks)
        mom.run(kind)
        return mom.memory["node1"]["degraded"]

    def configure(**keys):
        mom.configure(timeout=1, **{"gpu": driver.config, **keys})

    period.configure, period.faults = configure, lambda: mom.memory["node1"]["node_faults"]
    configure()
    assert not period(A100, A100)
    return period


def test_a_fault_shows_at_once_and_clears_after_clean_periods(host):
    assert [host(A100, card) for card in (BROKEN, A100, A100, A100)] == [True, True, True, False]
    assert host.faults() == "None"


def test_tracked_faults_are_read_and_stored_as_release_1_1_0_does():
    last = FaultHistory({"gpu_ecc.a": (("gpu_ecc", "a", "gpu", False), 1, False)})
    assert last.tracked() == {"gpu_ecc.a": TrackedFault(Fault("gpu_ecc", "a"), 1, False)}
    now = last.after(Report({}, {}, {}, [Fault("gpu_link", "b")]), 3, False, False)
    assert marshal.loads(marshal.dumps(now.standing_faults)) == {
        "gpu_ecc.a": (("gpu_ecc", "a", "gpu", False), 2, False),
        "gpu_link.b": (("gpu_link", "b", "gpu", False), 0, False),
    }


def test_a_flapping_fault_does_not_flap_the_verdict(host):
    assert all(host(A100, card) for card in [BROKEN, A100, A100] * 3)


def test_startup_judges_afresh(host):
    assert host(A100, BROKEN)
    assert host(A100, BROKEN, kind="EXECHOST_STARTUP")
    assert not host(A100, A100, kind="EXECHOST_STARTUP")
    assert host(A100, A100, kind="EXECHOST_STARTUP", quirks=["init_error 9"])
    assert host(A100, A100, quirks=["init_error 9"])
    assert host.faults() == "gpu_driver.nvml_error_9"
    assert not host(A100, A100)


def test_a_card_that_has_gone_is_missed_until_the_next_boot(host, monkeypatch):
    assert [host(A100) for _ in range(4)] == [True] * 4
    monkeypatch.setattr(one_run, "BUILD", "another")
    assert (host(A100, kind="EXECHOST_STARTUP"), host.faults()) == (
        True,
        "gpu_missing.0000_1b_00.0",
    )
    monkeypatch.setattr(Host, "boot_id", lambda _: "another")
    assert not host(A100, kind="EXECHOST_STARTUP")


def test_a_card_that_is_excluded_or_given_to_a_guest_is_not_missed(
    host, driver, tmp_path, monkeypatch
):
    assert host(A100)
    host.configure(gpu={**driver.config, "exclude": "a100"})
    assert not host(A100)
    host.configure()
    write_tree(
        tmp_path, {f"sys/bus/pci/devices/{address(1)}": pci_device(uevent="DRIVER=vfio-pci")}
    )
    monkeypatch.setenv("STANDIN_MACHINE", str(tmp_path))
    assert not host(A100)


def test_a_time_out_decides_nothing_until_the_third(host):
    host.configure(expect={".": {"gpu_count": 2}})
    assert [host(A100, A100, quirks=HANG) for _ in range(3)] == [False, False, True]
    assert host.faults() == "gpu_count.0_of_2,gpu_driver.timeout"


def test_nor_does_it_count_as_a_clean_period(host):
    host.configure(health={"clear_after": 1})
    assert host(A100, BROKEN)
    assert host(A100, A100, quirks=HANG, kind="EXECHOST_STARTUP")
    assert not host(A100, A100)


def test_a_shortfall_that_changes_is_one_fault(host):
    host.configure(expect={".": {"gpu_count": 2}}, health={"ignore": {".": "gpu_memory.0"}})
    host(A100, BROKEN)
    host(BROKEN, BROKEN)
    assert [each for each in host.faults().split(",") if "count" in each] == ["gpu_count.0_of_2"]


@pytest.mark.parametrize(
    "keys",
    [
        {"exclude_hosts": "node"},
        {"log_only": True},
        {"disable": "degraded"},
        {"rename": {"degraded": "sick"}},
    ],
)
def test_a_host_that_is_no_longer_judged_lets_go_once(host, mom, keys):
    mom.memory["node1[0]"] = {}
    assert host(A100, BROKEN)
    host.configure(**keys)
    assert (host(A100, BROKEN), mom.memory["node1[0]"]["degraded"]) == (False, False)
    assert "degraded" not in mom.run("EXECHOST_STARTUP").values


def test_an_invalid_config_frees_nothing(host, mom):
    assert host(A100, BROKEN)
    mom.configure("{,}")
    assert host(A100, A100)


def test_a_capture_replays_the_faults(host, mom, driver, tmp_path):
    host.configure(expect={"^node": {"mem": "32gb", "cpus": 2}, "^secret": {"cpus": 1}})
    (mom.home / "mom_priv/hooks/res_discovery.CF").write_text((mom.home / "config").read_text())
    driver.has(A100.having(fabric_state=2))
    variables = {"PBS_HOME": str(mom.home), "PBS_MOM_NODE_NAME": "node1"}
    live = json.loads(cli("capture", "-o", tmp_path / "c", "--json", env=variables).stdout)[
        "resources"
    ]
    assert live["node_faults"] == [
        "gpu_missing.0000_1b_00.0",
        "gpu_fabric.0000_1a_00.0",
        "mem.16gb_of_32gb",
    ]
    driver.has()
    assert json.loads(cli("show", "--root", tmp_path / "c", "--json").stdout)["resources"] == live
    shown = cli("show", "--root", tmp_path / "c")
    assert (shown.returncode, "start nvidia-fabricmanager" in " ".join(shown.stdout.split())) == (
        1,
        True,
    )


def test_lanes_that_a_card_has_lost_are_missed_until_the_next_boot(
    host, mom, monkeypatch, tmp_path
):
    narrow, fault = A100.having(link_width=8), "gpu_link.0000_1a_00.0,gpu_link.0000_1b_00.0"
    monkeypatch.setattr(one_run, "BUILD", "another")
    assert (host(narrow, narrow, kind="EXECHOST_STARTUP"), host.faults()) == (False, fault)
    variables = {"PBS_HOME": str(mom.home), "PBS_MOM_NODE_NAME": "node1"}
    (mom.home / "mom_priv/hooks/res_discovery.CF").write_text((mom.home / "config").read_text())
    cli("capture", "-o", tmp_path / "c", env=variables)
    replay = json.loads(cli("show", "--root", tmp_path / "c", "--json").stdout)
    assert replay["resources"]["node_faults"] == fault.split(",")
    monkeypatch.setattr(Host, "boot_id", lambda _: "another")
    assert (host(narrow, narrow, kind="EXECHOST_STARTUP"), host.faults()) == (False, "None")


def test_a_driver_that_has_always_been_slow_holds_nothing(mom, driver, tmp_path, monkeypatch):
    write_tree(tmp_path, {f"sys/bus/pci/devices/{address(0)}": pci_device()})
    monkeypatch.setenv("STANDIN_MACHINE", str(tmp_path))
    driver.has(A100, quirks=HANG)
    mom.configure(timeout=0.5, gpu=driver.config)
    for _ in range(4):
        mom.run()
    values = mom.memory["node1"]
    assert (values["node_faults"], values["degraded"], values["gpu_count"]) == (
        "probe.gpu",
        False,
        0,
    )


@pytest.mark.parametrize(
    ("cards", "ngpus", "faults"),
    [(3, 4, "gpu_missing.3_of_4"), (4, 4, "None"), (4, 2, "None"), (2, 8, "None")],
)
def test_a_host_with_fewer_cards_than_the_sites_ngpus_is_degraded(host, mom, cards, ngpus, faults):
    mom.server.values["node1"]["ngpus"] = ngpus
    assert host(*[A100] * cards, kind="EXECHOST_STARTUP") == (faults != "None")
    assert host.faults() == faults
    mom.server.values["node1"]["ngpus"] = cards
    assert not host(*[A100] * cards)


@pytest.mark.parametrize(
    ("health", "old_driver_blocks", "dead_driver_blocks"),
    [
        ({"block": {"gpu_driver": False}}, False, True),
        ({"block": {"expect.gpu_driver": False}}, False, True),
        ({"block": {"check.gpu_driver": False, "gpu_driver": False}}, False, False),
        ({"block": {"check.gpu_driver": False}}, True, True),
        ({"ignore": {".": ["gpu_driver"]}}, False, True),
    ],
)
def test_the_check_of_the_driver_and_its_expected_version_are_told_apart(
    host, health, old_driver_blocks, dead_driver_blocks
):
    host.configure(expect={".": {"gpu_driver": "580.1"}}, health=health)
    assert host(A100, A100) == old_driver_blocks
    assert host(A100, A100, quirks=["init_error 9"]) == dead_driver_blocks


def test_with_no_expected_version_the_name_means_the_check(host):
    host.configure(health={"block": {"gpu_driver": False}})
    assert not host(A100, A100, quirks=["init_error 9"])
