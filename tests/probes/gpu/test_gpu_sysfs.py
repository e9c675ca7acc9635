"""AMD and Intel cards, and the PCI bus."""

import pytest

from res_discovery.host.live import Host

from ...standins.gpus import pci_device
from ...support import CASES, needs_cases, write_tree

NODES = "sys/class/kfd/kfd/topology/nodes"
BUS = "sys/bus/pci/devices"
GIB = 2**30


def node(target=90010, location=0x300, minor=128, bank=0, device_id=0x740C):
    keys = {"simd_count": 4, "gfx_target_version": target, "device_id": device_id}
    keys.update(location_id=location, drm_render_minor=minor, local_mem_size=0)
    files = {"name": "ip discovery", "properties": "".join(f"{k} {v}\n" for k, v in keys.items())}
    return {**files, "mem_banks/0/properties": f"heap_type 1\nsize_in_bytes {bank}\n"}


CPU = {"properties": "cpu_cores_count 64\nsimd_count 0\ngfx_target_version 0\n"}


def test_an_amd_card(show):
    device = {"mem_info_vram_total": 64 * GIB, "product_name": "AMD INSTINCT MI200 (MCM) OAM"}
    files = {NODES: {"0": CPU, "1": node()}, "sys/class/drm/renderD128/device": device}
    found = show({**files, "sys/module/amdgpu/version": "6.8.5\n"})["resources"]
    assert found["gpu_cap"] == ["gfx90a"]
    assert found["gpu_mem"] == "65536mb"
    assert found["gpu_count"] == 1
    assert found["gpu_vendor"] == "amd"
    assert found["gpu_driver"] == "6.8.5"
    assert found["cuda_min"] is None
    assert "mi250x" in found["gpu_model"]


@pytest.mark.parametrize(
    ("device_id", "files", "expected"),
    [
        (0x75A3, {"product_name": "AMD Instinct MI355 OAM"}, "mi355x"),
        (0x74A2, {"product_name": "AMD Instinct MI300X OAM"}, "mi308x"),
        (0x7408, {"product_name": "AMD Instinct MI250"}, "mi250x"),
        (0x74A1, {"product_name": "AMD Instinct MI300X OAM"}, "mi300x_oam,mi300x"),
        (0x740C, {"product_name": "AMD Instinct MI250"}, "mi250"),
        (0x66A1, {"revision": "0x06"}, "pro_vii"),
        (0x7362, {"revision": "0xc3"}, "pro_v520,v520"),
        (0x7448, {}, "pro_w7900,w7900"),
        (0x7FFF, {"product_name": "AMD Instinct MI999X"}, "mi999x"),
        (0x7FFF, {"product_name": "AMD Radeon Graphics"}, "device_7fff"),
    ],
)
def test_the_ids_name_an_amd_card_before_its_board_does(show, device_id, files, expected):
    report = show({NODES: {"1": node(device_id=device_id)}, BUS: {"0000:03:00.0": files}})
    assert report["resources"]["gpu_model"] == expected.split(",")


@needs_cases
@pytest.mark.parametrize(
    ("case", "resource", "expected"),
    [
        ("amd-board-name", "gpu_model", ["mi355x"]),
        ("amd-board-name-wrong-card", "gpu_model", ["mi308x"]),
        ("intel-tiles", "gpu_mem", "65536mb"),
    ],
)
def test_cards_from_the_field(show, case, resource, expected):
    assert show(root=CASES / case)["resources"][resource] == expected


def amd_card_with_drm(tmp_path, kind, device_id):
    card = pci_device("0x1002", kind, device_id, uevent="DRIVER=amdgpu\n")
    files = {BUS: {"0000:03:00.0": {**card, "mem_info_vram_total": 16 * GIB}}}
    root = write_tree(tmp_path / "root", {**files, "sys/class/drm/card0": {}})
    (root / "sys/class/drm/card0/device").symlink_to(f"/{BUS}/0000:03:00.0")


@pytest.mark.parametrize(
    ("kfd", "fault"),
    [({}, "gpu_driver.no_kfd"), ({NODES: {"0": CPU}}, "gpu_missing.0000_03_00.0")],
)
def test_an_instinct_card_that_kfd_does_not_have_is_a_fault(show, tmp_path, kfd, fault):
    amd_card_with_drm(tmp_path, "0x038000", "0x740f")
    found = show(kfd)["resources"]
    assert found["node_faults"] == [fault]
    assert found["gpu_count"] == 0


@pytest.mark.parametrize("kfd", [{}, {NODES: {"0": CPU}}])
def test_a_radeon_that_kfd_does_not_have_is_left_out_and_holds_no_host(show, tmp_path, kfd):
    amd_card_with_drm(tmp_path, "0x030000", "0x67df")
    report = show(kfd)
    assert report["resources"]["node_faults"] is None
    assert report["resources"]["gpu_count"] == 0
    assert "KFD does not list the card: 0000:03:00.0" in report["probes"]["gpu"]["detail"]


@pytest.mark.parametrize("gpus", [{}, {NODES: {"1": node()}}])
def test_another_kind_of_accelerator_is_named_as_left_out(show, gpus):
    report = show({BUS: {"0000:19:00.0": pci_device("0x1da3", "0x120000", "0x1060")}, **gpus})
    assert "0000:19:00.0 (PCI id 1da3:1060)" in report["probes"]["gpu"]["detail"]
    assert report["resources"]["discovery_errors"] is None


def test_partitions_are_slices(show):
    nodes = {str(n): node(90402, 0x300 + n, 128 + n, 24 * GIB, 0x74A1) for n in range(8)}
    report = show({NODES: nodes})
    found = report["resources"]
    assert found["gpu_cap"] == ["gfx942"]
    assert found["gpu_mem"] == "24576mb"
    assert found["gpu_count"] == 8
    assert [gpu["address"] for gpu in report["probes"]["gpu"]["devices"]] == ["0000:03:00.0"]


def test_display_adapters_and_other_devices_are_not_gpus(show):
    bus = {
        "aspeed": pci_device("0x1a03", "0x030000", "0x2000"),
        "es1000": pci_device("0x1002", "0x030000", "0x515e"),
        "integrated": pci_device("0x8086", "0x030000", "0xa7a0"),
        "nvswitch": pci_device("0x10de", "0x068000"),
        "guest": pci_device(uevent="DRIVER=vfio-pci\n"),
        "grace guest": pci_device(uevent="DRIVER=nvgrace_gpu_vfio_pci\n"),
        "xen guest": pci_device(uevent="DRIVER=pciback\n"),
        "console": pci_device(kind="0x030000", uevent="DRIVER=nouveau\n", boot_vga=1),
        "unreadable": {},
    }
    assert (
        show({BUS: bus, NODES: {"1": node(target=100306)}})["probes"]["gpu"]["status"] == "absent"
    )


@pytest.mark.parametrize(
    "device",
    [
        pci_device(),
        pci_device(kind="0x030000", boot_vga=1),
        pci_device(kind="0x030000", uevent="DRIVER=nouveau\n", boot_vga=0),
        pci_device("0x1002", "0x120000", "0x7fff"),
        pci_device("0x8086", "0x038000", "0x0bd5"),
        pci_device("0x8086", "0x038000", "0x0bd5", uevent="DRIVER=xe", survivability_mode="Boot"),
    ],
)
def test_a_gpu_with_no_driver_is_a_failure(show, device):
    report = show({BUS: {"0000:03:00.0": device}})
    assert report["probes"]["gpu"]["status"] == "failed"
    assert report["resources"]["gpu_count"] == 0
    assert "0000:03:00.0" in report["probes"]["gpu"]["detail"]


def test_a_live_host_with_a_card_and_no_library(show, tmp_path, monkeypatch):
    write_tree(tmp_path, {BUS: {"0000:03:00.0": pci_device()}})
    monkeypatch.setenv("STANDIN_MACHINE", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    probe = show(host=Host(), search_path=[], gpu={"nvml_library": "missing.so"})["probes"]["gpu"]
    assert probe["status"] == "failed"
    assert "has no driver" in probe["detail"]


def test_an_intel_card_alone_and_beside_another_vendors(show):
    card = pci_device("0x8086", "0x038000", "0x0bda", uevent="DRIVER=i915\n")
    files = {BUS: {"0000:29:00.0": {**card, "drm/card1/lmem_total_bytes": 48 * GIB}}}
    found = show(files)["resources"]
    assert found["gpu_vendor"] == "intel"
    assert found["gpu_model"] == ["max_1100"]
    assert found["gpu_mem"] == "49152mb"
    found = show({**files, NODES: {"1": node(bank=64 * GIB)}})["resources"]
    assert found["gpu_vendor"] is None
    assert found["gpu_cap"] is None
    assert found["gpu_count"] == 2


def test_two_whole_cards_in_one_slot(show):
    bus = {f"0000:03:00.{n}": pci_device("0x1002", "0x038000", "0x740c") for n in range(2)}
    probe = show({BUS: bus, NODES: {str(n): node(location=0x300 + n) for n in range(2)}})["probes"][
        "gpu"
    ]
    assert probe["status"] == "ok"
    assert len(probe["devices"]) == 2


@pytest.mark.parametrize("driver", [{}, {"uevent": "DRIVER=amdgpu\n"}])
def test_a_dead_card_beside_a_working_one_of_another_kind(show, driver):
    bus = {
        "0000:03:00.0": pci_device("0x1002", "0x030000", "0x744c", uevent="DRIVER=amdgpu\n"),
        "0000:83:00.0": pci_device("0x1002", "0x038000", "0x740f", **driver),
    }
    probe = show({BUS: bus, NODES: {"1": node(110000, device_id=0x744C)}})["probes"]["gpu"]
    assert probe["status"] == "partial"
    assert "0000:83:00.0" in probe["detail"]


@pytest.mark.parametrize(
    ("device", "model"),
    [("0x0b69", "max_1450"), ("0x0b6e", "max_1100c"), ("0x7abc", "device_7abc")],
)
def test_an_intel_data_centre_card_is_never_passed_over(show, device, model):
    card = pci_device("0x8086", "0x038000", device, uevent="DRIVER=i915\n")
    report = show({BUS: {"0000:29:00.0": card, "0000:00:02.0": {**card, "device": "0x46a6"}}})
    assert report["resources"]["gpu_model"][0] == model
    assert report["resources"]["gpu_count"] == 1
    assert ("override gpu_model" in report["probes"]["gpu"]["detail"]) == ("device" in model)


def test_a_virtual_function_has_its_cards_name(show):
    assert show({NODES: {"1": node(90402, device_id=0x74B9)}})["resources"]["gpu_model"] == [
        "mi325x"
    ]


@needs_cases
def test_a_virtual_function_from_the_field(show):
    assert show(root=CASES / "amd-vf")["resources"]["gpu_model"] == ["mi325x"]


@needs_cases
def test_a_sleeping_card_from_the_field(show):
    found = show(root=CASES / "amd-asleep")["resources"]
    assert found["node_faults"] is None
    assert found["gpu_count"] == 1


def test_a_tree_without_the_drivers_answers_says_nothing_of_health(show):
    report = show({BUS: {"0000:1a:00.0": pci_device(uevent="DRIVER=nvidia")}})
    assert report["resources"]["node_faults"] is None
    assert report["resources"]["gpu_count"] == 1
    assert "health is not known" in report["probes"]["gpu"]["detail"]
