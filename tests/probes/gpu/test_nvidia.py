"""The real pynvml against the stand-in library."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pynvml
import pytest

from res_discovery.config import Config
from res_discovery.config.schema import Settings
from res_discovery.discovery.catalogue import PROBES
from res_discovery.discovery.runner import run_probe
from res_discovery.host import Host
from res_discovery.host.captured import CapturedHost
from res_discovery.probes.gpu import nvidia_jobs
from res_discovery.requests import spelling
from res_discovery.system.supervisor import run_tasks

from ...standins.gpus import (
    A100,
    H100,
    LACKED,
    LIBRARIES,
    T4,
    V100,
    Card,
    address,
    pci_device,
    sliced,
    uuid,
)
from .test_gpu_sysfs import NODES, node


@pytest.fixture
def gpu(show, driver, each_driver):
    def run(*cards, files=None, quirks=(), config=None, **keys):
        driver.has(*cards, quirks=quirks)
        report = show(files, gpu={**driver.config, **(config or {})}, **keys)
        return {**report["resources"], **report["probes"]["gpu"]}

    return run


def test_one_card_with_one_init(gpu, driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    place = {f"sys/bus/pci/devices/{address(0)}": pci_device(numa_node=1, local_cpulist="8-15")}
    found = gpu(H100, files=place)
    assert found["gpu_cap"][:3] == ["sm_90", "sm_90a", "compute_90"]
    assert found["gpu_mem"] == "81559mb"
    assert found["gpu_mem_min"][-1] == "80gb"
    assert found["gpu_count"] == 1
    assert found["cuda_version"] == "12.4"
    assert found["cuda_min"][-1] == "12.4"
    assert found["gpu_vendor"] == "nvidia"
    assert found["gpu_driver"] == "550.54.15"
    device = found["devices"][0]
    assert device["address"] == address(0)
    assert device["numa_node"] == 1
    assert device["local_cpus"] == "8-15"
    assert found["status"] == "ok"
    assert driver.inits() == 1


def test_with_no_device_nothing_is_imported_or_started(tmp_path, monkeypatch):
    for module in ("pynvml", "subprocess", "res_discovery.probes.gpu.nvidia"):
        monkeypatch.setitem(sys.modules, module, None)
    assert run_probe(PROBES["gpu"], CapturedHost(str(tmp_path)), Settings()).status == "absent"


@pytest.mark.parametrize("quirk", ["init_error 9", "init_error 18", "crash"])
def test_a_broken_driver_fails_and_costs_no_other_value(gpu, quirk):
    found = gpu(T4, quirks=[quirk], files={"etc/os-release": "ID=arch"}, spec={".": 2})
    assert found["status"] == "failed"
    assert found["discovery_errors"] == ["gpu"]
    assert found["gpu_cap"] is None
    assert found["gpu_count"] == 0
    assert found["os"] == ["arch"]
    assert found["spec"] == 2
    assert quirk.replace("init_", "") in found["detail"]


def test_what_the_library_prints_goes_nowhere(gpu, capfd):
    assert gpu(T4, quirks=["chatter"])["gpu_count"] == 1
    assert capfd.readouterr().out == ""


def test_a_time_out_means_unknown(gpu):
    found = gpu(T4, quirks=["init_ms 100000000"], timeout=1, overrides={".": {"gpu_mem": "2gb"}})
    assert found["status"] == "timeout"
    assert found["discovery_errors"] == ["gpu"]
    assert "gpu_cap" not in found
    assert found["gpu_mem_min"] == ["1gb", "2gb"]


def test_one_lost_card_of_eight(gpu):
    found = gpu(*[A100] * 3, A100._replace(error=15), *[A100] * 4)
    assert found["status"] == "partial"
    assert found["gpu_count"] == 7
    assert found["discovery_errors"] == ["gpu"]


def test_a_card_on_the_bus_that_the_driver_does_not_list(gpu):
    bus = {"sys/bus/pci/devices": {address(n): pci_device() for n in range(2)}}
    found = gpu(A100, files=bus)
    assert found["status"] == "partial"
    assert address(1) in found["detail"]
    assert gpu(A100, files=bus, config={"exclude": address(1)})["status"] == "ok"


def test_mig(gpu):
    sliced = A100._replace(slices=[(1, 19968), (1, 19968), (9, 4864)])
    found = gpu(sliced, A100._replace(slices=[]), A100)
    assert found["gpu_mem"] == "4864mb"
    assert found["gpu_count"] == 3
    assert gpu(A100._replace(slices=[]))["gpu_cap"] is None


@pytest.mark.parametrize("mib", [-1, 0])
def test_a_card_that_shares_the_hosts_memory(gpu, mib):
    found = gpu(Card("NVIDIA GB10", "12.1", mib))
    assert found["gpu_cap"][0] == "sm_121"
    assert found["cuda_version"] == "12.4"
    assert found["gpu_mem"] is None
    assert found["status"] == "ok"


def test_mixed_cards(gpu):
    found = gpu(Card("Tesla V100-SXM2-32GB", "7.0", 32768), V100)
    assert found["gpu_mem"] == "16384mb"
    assert found["gpu_model"] == ["v100"]
    assert found["gpu_cap"][0] == "sm_70"
    found = gpu(A100, V100)
    assert found["gpu_model"] is None
    assert found["gpu_cap"][0] == "compute_70"


@pytest.mark.parametrize("pattern", ["T400", "^t400$", address(0), "00000000:1A:00.0"])
def test_a_display_card_is_left_out(gpu, pattern):
    cards = [Card("NVIDIA T400 4GB", "7.5", 4096), *[A100] * 4]
    found = gpu(*cards, config={"exclude": pattern, "set_ngpus": True})
    assert found["gpu_cap"][0] == "sm_80"
    assert found["gpu_count"] == 4
    assert found["ngpus"] == 4


def test_an_old_driver_loses_only_the_fields_that_it_lacks(gpu, standins):
    found = gpu(T4, config={"nvml_library": str(standins / "libnvidia-ml-old.so")})
    assert found["gpu_mem"] == "15360mb"
    assert found["gpu_cap"] is None
    assert found["cuda_version"] is None
    assert found["status"] == "ok"


def test_a_name_that_is_not_utf8(gpu):
    found = gpu(T4._replace(name="Tesla \xff T4"))
    assert found["gpu_mem"] == "15360mb"
    assert found["gpu_model"] == ["t4"]


def test_a_lost_card_that_is_excluded_is_no_fault(gpu):
    bus = {"sys/bus/pci/devices": {address(n): pci_device() for n in range(2)}}
    found = gpu(A100, A100._replace(error=15), files=bus, config={"exclude": address(1)})
    assert found["status"] == "ok"
    assert found["gpu_count"] == 1


def test_a_model_is_not_taken_for_an_address(gpu):
    assert gpu(T4, config={"exclude": "1A"})["gpu_count"] == 1


IN_A_RACK = H100.having(cluster=0xAB, clique=7)


@pytest.mark.parametrize(
    ("cards", "domain"),
    [
        ([IN_A_RACK, IN_A_RACK], "00000000-0000-0000-0000-0000000000ab.7"),
        ([IN_A_RACK, IN_A_RACK.having(clique=8)], None),
        ([IN_A_RACK.having(fabric_status=999)], None),
        ([H100], None),
        ([V100], None),
    ],
)
def test_the_nvlink_domain_is_what_all_cards_agree_on(gpu, driver, cards, domain):
    assert gpu(*cards)["nvlink_domain"] == (None if driver.release == "R470" else domain)


def identified(driver):
    """In a helper, because pynvml keeps the first library that it loads."""

    def ask():
        settings = Config({"gpu": driver.config}).shared
        return nvidia_jobs.survey(Host(), settings, []).gpus[0]

    (card,) = run_tasks([ask], time.monotonic() + 60)
    return card, card.units[0]


def test_each_driver_tells_a_cards_uuid_and_who_uses_it(each_driver):
    each_driver.has(A100.having(busy=4242))
    card, unit = identified(each_driver)
    assert card.can_be_given is True
    assert unit.uuid == uuid(0)
    assert unit.processes == [4242]


@pytest.mark.parametrize("error", [pynvml.NVMLLibraryMismatchError, TypeError])
def test_a_query_that_is_not_needed_may_raise_anything(driver, monkeypatch, error):
    def fail(*_):
        raise error()

    needed = "Count|HandleByIndex|UUID|MinorNumber"
    for name in dir(pynvml):
        if re.fullmatch(rf"nvml(Device|System)Get(?!({needed})$)\w+", name):
            monkeypatch.setattr(pynvml, name, fail)
    driver.has(A100)
    card, unit = identified(driver)
    assert card.health == {}
    assert unit.uuid == uuid(0)


@pytest.mark.parametrize("release", LACKED)
def test_the_stand_in_exports_what_the_real_library_does(standins, release):
    """REAL_NVML names a folder that has the real libraries somewhere below it."""

    def exports(library):
        listed = subprocess.run(["nm", "-D", library], capture_output=True, text=True, timeout=60)
        return set(re.findall(r" T (nvml\w+)", listed.stdout))

    folder = Path(os.environ.get("REAL_NVML", "/no/such"))
    real = next(folder.rglob(f"libnvidia-ml.so.{release[1:]}.*"), None)
    if not real:
        pytest.skip(f"REAL_NVML has no library of {release}")
    ours = exports(standins / LIBRARIES["newest"])
    assert exports(standins / LIBRARIES[release]) == ours & exports(real)


@pytest.mark.parametrize(
    ("cards", "more"),
    [
        ([sliced("1g.5gb", "1g.5gb"), sliced("1g.5gb")], ["1g.5gb", "a100_1g.5gb"]),
        (
            [A100._replace(slices=[(1, 9, "1c.3g.20gb"), (1, 9, "2c.3g.20gb")])],
            ["3g.20gb", "a100_3g.20gb"],
        ),
        ([A100._replace(slices=[(1, 9, "1g.5gb+me")])], ["1g.5gb", "a100_1g.5gb"]),
        ([sliced("1g.5gb", "3g.20gb")], []),
        ([sliced("1g.5gb"), A100], []),
        ([A100._replace(slices=[(1, 4864)])], []),
    ],
)
def test_a_profile_that_all_the_gpus_have_is_among_their_names(show, each_driver, cards, more):
    each_driver.has(*cards)
    names = show(gpu=each_driver.config)["resources"]["gpu_model"]
    assert names == ["a100_sxm4_40gb", "a100", *more]
    assert [name for name in names if spelling.check("gpu_model", name)] == []
    assert spelling.implied_by("gpu_model", names) == set(names)


@pytest.mark.parametrize(
    ("asked", "meant"),
    [
        ("1g_10gb", "1g.10gb"),
        ("3g.20g", "3g.20gb"),
        ("MIG-1g.10GB", "1g.10gb"),
        ("A100-SXM4-80GB MIG 1g.10gb", "a100_1g.10gb"),
    ],
)
def test_a_misspelt_profile(asked, meant):
    assert spelling.check("gpu_model", asked).fix == meant


def test_no_gpu_has_two_profiles():
    assert spelling.implied_by("gpu_model", ["a100", "1g.5gb", "3g.20gb"]) is None


def test_a_host_that_gives_no_gpus_to_jobs_loads_nothing_of_the_job_hooks(
    show, driver, monkeypatch
):
    for module in ("nvidia_jobs", "amd_jobs", "readings"):
        monkeypatch.setitem(sys.modules, f"res_discovery.probes.gpu.{module}", None)
    driver.has(T4)
    report = show({NODES: {"1": node()}}, gpu=driver.config)
    assert report["resources"]["gpu_count"] == 2
