"""A false alarm can empty a cluster, so healthy cards are tried as hard as broken ones."""

import json
import re
from types import SimpleNamespace

import pytest

from res_discovery.config import Config
from res_discovery.gpu_jobs import allocate
from res_discovery.model.gpus import Gpu
from res_discovery.probes.gpu import faults as gpu_faults
from res_discovery.probes.gpu import nvidia, nvidia_smi

from ...standins.gpus import A100, ANY, H100, T4, V100, Card, address, pci_device
from ...support import CORPUS, needs_corpus, write_tree
from .test_gpu_sysfs import BUS, NODES, node

SECOND = "0000_1b_00.0"
FACTS = [*H100.facts, *V100.facts, "fabric_status"]


@pytest.fixture
def gpus(show, driver):
    def run(*cards, on_bus=None, quirks=(), gpu=(), **keys):
        driver.has(*cards, quirks=quirks)
        bus = {address(n): pci_device() for n in range(len(cards) if on_bus is None else on_bus)}
        found = show({BUS: bus}, gpu={**driver.config, **dict(gpu)}, **keys)["resources"]
        return found["node_faults"], found["degraded"], found.get("gpu_count")

    return run


@pytest.mark.parametrize(
    "card",
    [
        *(T4, V100, A100, H100),
        Card("NVIDIA GeForce GTX 1080", "6.1", 8192, facts=ANY),
        Card("NVIDIA GB10", "12.1", -1),
        A100._replace(slices=[(1, 19968)]),
        H100.having(fabric_state=0),
        H100.having(fabric_status=3),
        H100.having(fabric_state=2)._replace(slices=[(1, 9984)]),
        H100.having(link_width=0),
        H100.having(versioned=1),
        H100.having(health_summary=1, health_mask=0x1AA),
        H100.having(health_summary=3, health_mask=0x1A9),
        H100.having(health_mask=0x1A9),
        H100.having(confidential=0, attested=0),
        H100.having(confidential=1, attested=1),
        *(H100.having(virtualization=mode) for mode in (0, 1, 2)),
        *(H100.having(**dict.fromkeys(FACTS, -error)) for error in (2, 3, 4, 13, 25, 27, 999)),
    ],
)
def test_a_healthy_card_raises_nothing(gpus, card):
    assert gpus(card, card) == (None, False, 2)


def test_nor_does_an_old_driver(gpus, standins):
    assert gpus(V100, gpu={"nvml_library": str(standins / "libnvidia-ml-old.so")}) == (
        None,
        False,
        1,
    )


@pytest.mark.parametrize(
    ("card", "check", "degraded", "count"),
    [
        (A100.having(remap_failed=1), "gpu_memory", True, 1),
        (H100.having(unrepairable=1), "gpu_memory", True, 1),
        (H100.having(unrepairable=1, versioned=1), "gpu_memory", True, 1),
        (V100.having(retired_pages=63), "gpu_memory", True, 1),
        *((H100.having(recovery_action=n), "gpu_reset", True, 1) for n in (1, 2, 4, 6, 7, -16)),
        *((H100.having(recovery_action=n), "gpu_link", False, 2) for n in (3, 5)),
        (H100.having(fabric_status=999), "gpu_fabric", True, 2),
        (H100.having(health_summary=2, health_mask=0x19A), "gpu_fabric", True, 2),
        (H100.having(health_summary=2), "gpu_fabric", True, 2),
        (H100.having(health_mask=0x19A), "gpu_fabric", True, 2),
        (A100.having(virtualization=3), "gpu_not_ready", False, 2),
        (A100.having(remap_pending=1), "gpu_ecc", False, 2),
        (V100.having(retirement_pending=1), "gpu_ecc", False, 2),
        (A100.having(volatile_uncorrectable=2), "gpu_ecc", False, 2),
        (A100.having(link_width=8), "gpu_link", False, 2),
        *((A100.having(slowdown=bit), "gpu_slowdown", False, 2) for bit in (0x8, 0x40, 0x80)),
        (A100._replace(error=15), "gpu_missing", True, 1),
        (A100.having(link_width=-15), "gpu_missing", True, 1),
    ],
)
def test_a_fault_of_one_card(gpus, driver, card, check, degraded, count):
    assert gpus(A100, card) == ([f"{check}.{SECOND}"], degraded, count)
    assert driver.inits() == 1
    assert gpus(A100, card, gpu={"exclude": address(1)}) == (None, False, 1)


def test_a_card_that_takes_no_work_is_reported_and_holds_no_host(gpus, driver):
    not_ready = (["gpu_not_ready.0000_1a_00.0"], False, 1)
    assert gpus(H100.having(confidential=1, attested=0)) == not_ready
    (driver.folder / "mode.0").write_text("2")
    assert gpus(H100) == not_ready
    (driver.folder / "mode.0").write_text("3")
    assert gpus(H100) == (None, False, 1)


def test_cuda_needs_nvidia_uvm_or_the_helper_that_sets_it_up(gpus, tmp_path):
    root = write_tree(tmp_path / "root", {"sys/module/nvidia": {}, "usr/bin/nvidia-modprobe": ""})
    assert gpus(A100) == (["gpu_not_ready.no_uvm"], False, 1)
    (root / "usr/bin/nvidia-modprobe").chmod(0o4755)
    assert gpus(A100) == (None, False, 1)
    (root / "usr/bin/nvidia-modprobe").unlink()
    write_tree(root, {"dev/nvidia-uvm": ""})
    assert gpus(A100) == (None, False, 1)


@pytest.mark.parametrize(
    ("report", "check"),
    [
        ("Fabric\n  State : Completed\n  Health\n    Summary : Unhealthy", "gpu_fabric"),
        ("Fabric\n  State : Completed\n  Health\n    Route Unhealthy : True", "gpu_fabric"),
        ("Compute Mode : Prohibited", "gpu_not_ready"),
        ("GPU Virtualization Mode\n  Virtualization Mode : Host VGPU", "gpu_not_ready"),
    ],
)
def test_nvidia_smi_shows_those_states_too(report, check):
    card = Gpu("nvidia", "a", health=nvidia_smi.health_facts(report))
    assert [fault.check for fault in gpu_faults.of_card(card, [])] == [check]


@pytest.fixture
def clock(monkeypatch):
    """The wait for the fabric takes no real time. Returns how long it has lasted."""
    waits = []
    fake = SimpleNamespace(monotonic=lambda: sum(waits), sleep=lambda s: waits.append(max(s, 1e-6)))
    monkeypatch.setattr(nvidia, "time", fake)
    return fake.monotonic


def test_a_card_that_is_registering_is_asked_again_in_the_same_start(show, driver, clock):
    driver.has(*(H100.having(registering=n, cluster=1) for n in (0, 9, 50)))
    found = show(gpu=driver.config)["resources"]
    assert found["node_faults"] is None
    assert driver.inits() == 1
    assert found["nvlink_domain"]


@pytest.mark.parametrize("state", [1, 2])
def test_a_card_that_never_registers_blocks(gpus, clock, state):
    assert gpus(H100, H100.having(fabric_state=state)) == ([f"gpu_fabric.{SECOND}"], True, 2)


@pytest.mark.parametrize(
    ("state", "deadline", "seconds"), [(2, 25, 11), (2, 5, 4), (2, 0, 0), (3, 25, 0), (0, 25, 0)]
)
def test_the_wait_for_the_fabric_ends_before_the_deadline(clock, state, deadline, seconds):
    card = Gpu("nvidia", "a", health={"fabric_state": state})
    assert nvidia.once_registered(None, [(None, card)] * 8, deadline) == [card] * 8
    assert clock() == pytest.approx(seconds, abs=0.01)


def test_a_jobs_start_does_not_wait_for_the_fabric(driver, tmp_path, clock):
    driver.has(H100.having(registering=9))
    settings = Config({"gpu": driver.config}).shared
    (card,) = allocate.list_again(settings, str(tmp_path), []).cards
    assert card.gpu.health["fabric_state"] == 2


@pytest.mark.parametrize(
    ("quirk", "detail"), [("init_error 18", "nvml_error_18"), ("crash", "crashed")]
)
def test_a_driver_that_fails_is_a_fault_only_where_there_are_cards(gpus, quirk, detail):
    assert gpus(on_bus=0, quirks=[quirk]) == (["probe.gpu"], False, 0)
    assert gpus(A100, quirks=[quirk]) == ([f"gpu_driver.{detail}"], True, 0)
    assert gpus(A100, quirks=[quirk], gpu={"exclude": address(0)})[1] is False


def test_a_card_that_the_driver_does_not_list_or_the_bus_does_not_show(gpus):
    assert gpus(A100, A100._replace(error=15), on_bus=0)[0] == ["gpu_missing.index_1"]
    assert gpus(A100, on_bus=2) == ([f"gpu_missing.{SECOND}"], True, 1)


@pytest.mark.parametrize("bound", [{}, {"uevent": "DRIVER=nvidia"}])
def test_virtual_functions_are_no_cards_though_an_earlier_release_saw_them(show, driver, bound):
    driver.has(A100)
    functions = {f"0000:1a:00.{n}": pci_device(physfn={}, **bound) for n in (4, 5)}
    files = {
        BUS: {address(0): pci_device(), **functions},
        "res-discovery/answers/gpus_seen.json": '{"answer": {"0000:1a:00.4": ["nvidia", null]}}',
    }
    found = show(files, gpu=driver.config)["resources"]
    assert found["node_faults"] is None
    assert found["gpu_count"] == 1


def test_lanes_are_compared_only_with_like_cards_in_as_wide_a_slot(gpus):
    assert gpus(T4, A100, A100.having(link_width=8, slot_width=8)) == (None, False, 3)


def linked(*states, card=A100):
    return card.having(**{f"nvlink_{link}": state for link, state in enumerate(states)})


@pytest.mark.parametrize(
    ("card", "is_faulty"),
    [
        (linked(0, 0, 0), True),
        (linked(1, 0, 1), True),
        (linked(1, 1, 1), False),
        (linked(-3, 1, 1, 1), False),
        (linked(1, -999, 1), False),
        (A100, False),
        (linked(0, 0, 0)._replace(slices=[(1, 19968)]), False),
        (linked(0, 0, 0, card=V100), False),
    ],
)
def test_nvlinks_are_compared_with_those_of_like_cards(gpus, card, is_faulty):
    faults = [f"gpu_nvlink.{SECOND}"] if is_faulty else None
    assert gpus(linked(1, 1, 1), card) == (faults, False, 2)


def test_cards_with_no_bridge_have_every_nvlink_down(gpus):
    assert gpus(linked(0, 0), linked(0, 0)) == (None, False, 2)


def test_what_blocks_and_what_is_ignored(gpus):
    cards = A100.having(volatile_uncorrectable=1), A100.having(remap_failed=1)
    found = gpus(*cards, health={"block": {"gpu_ecc": True, "gpu_memory": False}})
    assert found == (["gpu_ecc.0000_1a_00.0", f"gpu_memory.{SECOND}"], True, 1)
    ignore = {"^other": ["gpu_ecc"], "^node": f"gpu_memory.{SECOND}"}
    assert gpus(*cards, health={"ignore": ignore}) == (["gpu_ecc.0000_1a_00.0"], False, 2)


@pytest.mark.parametrize(
    ("files", "faults", "count"),
    [
        ({}, None, 1),
        (
            {
                "ras/umc_err_count": "ue: 0\nce: 900\n",
                "ras/gpu_vram_bad_pages": "0x1 : 0x1000 : R\n",
            },
            None,
            1,
        ),
        ({"current_link_width": 8, "max_link_width": 16, "ras/features": "ue: 1"}, None, 1),
        (
            {"ras/gfx_err_count": "ue: 0\nce: 0", "ras/umc_err_count": "ue: 2\nce: 0"},
            "gpu_memory",
            0,
        ),
        ({"ras/gpu_vram_bad_pages": "0x1 : 0x1000 : F\n"}, "gpu_ecc", 1),
        ({"ras/xgmi_wafl_err_count": "ue: 1\nce: 0", "ras/umc_err_count": "ue: 0"}, "gpu_ecc", 1),
        ({"current_link_width": 63, "power/runtime_status": "suspended"}, None, 1),
        ({"current_link_width": 63, "power/runtime_status": "resuming"}, None, 1),
        ({"current_link_width": 63, "power/runtime_status": "active"}, "gpu_missing", 0),
        ({"ras/gpu_vram_bad_pages": "0x1 : 0x1000 : P\n"}, "gpu_ecc", 1),
        ({"current_link_width": 63}, "gpu_missing", 0),
        (None, "gpu_missing", 0),
    ],
)
def test_an_amd_card(show, files, faults, count):
    bus = {"0000:00:00.0": pci_device("0x1022", "0x060000")}
    if files is not None:
        bus["0000:03:00.0"] = pci_device(
            "0x1002", "0x038000", "0x740c", uevent="DRIVER=amdgpu", **files
        )
    found = show({BUS: bus, NODES: {"1": node()}})["resources"]
    assert found["node_faults"] == ([f"{faults}.0000_03_00.0"] if faults else None)
    assert found["gpu_count"] == count


REPORT = """
    GPU Recovery Action                   : None
    PCI
        GPU Link Info
            PCIe Generation
                Max                       : 5
                Current                   : 1
            Link Width
                Max                       : 16x
                Current                   : 16x
    Clocks Event Reasons
        HW Slowdown                       : Not Active
            HW Thermal Slowdown           : Not Active
        SW Thermal Slowdown               : Active
    ECC Errors
        Volatile
            DRAM Uncorrectable            : 0
        Aggregate
            DRAM Uncorrectable            : 7
    Retired Pages
        Single Bit ECC                    : 31
        Double Bit ECC                    : N/A
    Remapped Rows
        Pending                           : No
        Remapping Failure Occurred        : No
    Fabric
        State                             : Completed
        Status                            : Success
"""


def checks(report):
    return [
        fault.check
        for fault in gpu_faults.of_card(
            Gpu("nvidia", "a", health=nvidia_smi.health_facts(report)), []
        )
    ]


@pytest.mark.parametrize(
    ("title", "text", "check"),
    [
        ("GPU Recovery Action", "Drain and Reset", "gpu_reset"),
        ("GPU Recovery Action", "N/A", None),
        ("Current(?= *: 16x)", "8x", None),
        ("HW Thermal Slowdown", "Active", "gpu_slowdown"),
        ("DRAM Uncorrectable", "1", "gpu_ecc"),
        ("Double Bit ECC", "32", "gpu_memory"),
        ("Remapping Failure Occurred", "Yes", "gpu_memory"),
        ("Remapping Failure Occurred", "[Insufficient Permissions]", None),
        ("Pending", "Yes", "gpu_ecc"),
        ("State", "In Progress", "gpu_fabric"),
        ("Status", "Insufficient Resources", "gpu_fabric"),
        ("Status", "Not Supported", None),
    ],
)
def test_nvidia_smi(title, text, check):
    changed, count = re.subn(f"({title} *: ).*", rf"\g<1>{text}", REPORT, count=1)
    assert count == 1
    assert checks(changed) == ([check] if check else [])


@pytest.mark.parametrize(("mode", "found"), [("Enabled", ["gpu_fabric"]), ("Disabled", [])])
def test_nvidia_smi_can_judge_a_registration_only_in_persistence_mode(mode, found):
    report = f"    Persistence Mode : {mode}" + REPORT
    assert checks(report.replace("Completed", "In Progress")) == found
    assert checks(report.replace("Success", "Insufficient Resources")) == ["gpu_fabric"]


@needs_corpus
def test_real_cards():
    """All are healthy, but for one host whose power brake was on."""
    found = {}
    for path in CORPUS.glob("nvidia-smi/*.q.txt"):
        cards = nvidia_smi.by_card(path.read_text()).values()
        assert all(
            {"link_width", "slowdown"} <= nvidia_smi.health_facts(card).keys() for card in cards
        )
        found[path.name] = [check for card in cards for check in checks(card)]
    assert found.pop("gpud-8x-h100.q.txt") == ["gpu_slowdown"] * 8
    assert list(found.values()) == [[]] * 6


@pytest.mark.parametrize(
    ("cluster", "domain"),
    [
        ("7C9E6679-7425-40de-944b-e07fc1f90ae7", "7c9e6679-7425-40de-944b-e07fc1f90ae7.32766"),
        ("00000000-0000-0000-0000-000000000000", None),
        ("N/A", None),
    ],
)
def test_the_nvlink_domain_in_nvidia_smis_report(cluster, domain):
    fields = {"State": "Completed", "Status": "Success", "CliqueId": 32766, "ClusterUUID": cluster}
    report = "    Fabric\n" + "".join(f"        {k}     : {v}\n" for k, v in fields.items())
    assert nvidia_smi.domain(report) == domain


def answer(*problems, **more):
    return {"answer": {"gpus": [Gpu("nvidia", address(0))._asdict()], "problems": problems, **more}}


@pytest.mark.parametrize(
    ("record", "fault"),
    [
        ({"error": "Driver Not Loaded (NVML error 9)"}, "gpu_driver.nvml_error_9"),
        ({"error": "nvidia-smi exited with status 18: mismatch"}, "gpu_driver.smi_status_18"),
        ({"error": "no driver: x (NVML error 12); no nvidia-smi"}, "gpu_driver.no_library"),
        ({"error": "cannot run nvidia-smi"}, "gpu_driver.failed"),
        (answer("GPU 1: GPU is lost (NVML error 15)"), "gpu_missing.index_1"),
        (answer("Unable to determine the device handle for GPU1"), "gpu_missing"),
        (answer("Unknown Error"), "probe.gpu"),
        # Where a capture has the code, its text is not parsed.
        ({"error": "no nvidia-smi", "code": "nvml_error_18"}, "gpu_driver.nvml_error_18"),
        (answer("GPU 1: lost", faults=[["gpu_missing", "index_7"]]), "gpu_missing.index_7"),
    ],
)
def test_a_capture_of_any_release_replays_the_drivers_fault(show, record, fault):
    files = {
        BUS: {address(0): pci_device()},
        "res-discovery/answers/nvidia.json": json.dumps(record),
    }
    assert show(files)["resources"]["node_faults"] == [fault]
