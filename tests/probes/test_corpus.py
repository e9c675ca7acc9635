"""Captures from real machines, through `show --root`. They are read in place."""

import csv
import json
from collections import defaultdict
from xml.etree import ElementTree

import pytest

from res_discovery.admin.cli import main
from res_discovery.host.live import Host
from res_discovery.probes.gpu import nvidia_smi

from ..standins.gpus import Card
from ..support import CORPUS, needs_corpus, write_program, write_tree

pytestmark = needs_corpus
EXPECTED = defaultdict(dict)
if CORPUS.is_dir():
    for row in csv.DictReader((CORPUS / "expected.tsv").read_text().splitlines(), delimiter="\t"):
        name = "/".join(row["file"].split("/")[:2])
        EXPECTED[name][row["key"]] = row["value"]


def having(key):
    return [name for name in EXPECTED if key in EXPECTED[name]]


@pytest.fixture
def replay(tmp_path, capsys):
    def run(name, place=None):
        root = (
            write_tree(tmp_path, {place: (CORPUS / name).read_bytes()}) if place else CORPUS / name
        )
        assert main(["show", "--root", str(root), "--json"]) == 0
        report = json.loads(capsys.readouterr().out)
        return {**report["resources"], **report["probes"]["gpu"]}

    return run


@pytest.mark.parametrize("name", [f"cpuinfo/{path.name}" for path in CORPUS.glob("cpuinfo/*")])
def test_cpus(replay, name):
    found = replay(name, "proc/cpuinfo")
    assert found["cpu_vendor"].isalpha()
    assert bool(found["cpu_flag"]) == ("power" not in name)
    if "archspec_target" in EXPECTED[name]:
        target = EXPECTED[name]["archspec_target"]
        little_endian = "le" if target.startswith("power") and not target.endswith("le") else ""
        assert found["cpu_arch"][0] == target + little_endian


@pytest.mark.parametrize("name", having("id"))
def test_distributions(replay, name):
    found, (distribution, version) = (
        replay(name, "etc/os-release"),
        map(EXPECTED[name].get, ("id", "version_id")),
    )
    first = distribution + version.split(".")[0]
    assert found["os"][0] == {"rhel7": "centos7"}.get(first, first)
    assert distribution + version in found["os"]
    assert found["osfamily"][0] == {"rhel": "redhat", "centos": "redhat"}.get(
        distribution, distribution
    )


@pytest.mark.parametrize("name", having("cgroup_mode"))
def test_cgroups(replay, name):
    assert replay(name)["cgroups"][-1] == EXPECTED[name]["cgroup_mode"].replace("hybrid", "v1")


@pytest.mark.parametrize("name", having("kfd_gpu_nodes"))
def test_amd_topologies(replay, name):
    found, expected = replay(name), EXPECTED[name]
    assert found["gpu_count"] == int(expected["kfd_gpu_nodes"])
    assert len(found["devices"]) == int(expected["distinct_pci_devices"])
    assert found["gpu_cap"] == ([expected["gfx_target"]] if "gfx_target" in expected else None)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rocm-mi308", {"gpu_mem": "49136mb", "gpu_model": ["mi308x"]}),
        ("rocm-vega10-old-kernel", {"gpu_mem": "16368mb"}),
        ("rocmi-mi100", {"gpu_cap": ["gfx908"], "gpu_model": ["mi100"]}),
        ("nvidia-v100-information", {"gpu_model": ["v100_sxm2_16gb", "v100"]}),
        (
            "procfs-fixtures",
            {"gpu_mem": "8176mb", "ethernet_speed": 1000, "infiniband_speed": 100000},
        ),
        ("gpud-h100-infiniband", {"infiniband_speed": 400000}),
        ("hwloc-qib-ipoib-eth", {"infiniband_speed": 40000, "cgroups": ["cpuset", "v1"]}),
        ("hwloc-mlx4-mic-eth", {"infiniband_speed": 56000, "ethernet_speed": 1000}),
        ("hwloc-kvm-virtio-vga", {"ethernet_speed": 0, "gpu_count": 0}),
        ("node_exporter-fixtures", {"infiniband_speed": 40000}),
    ],
)
def test_trees(replay, name, expected):
    found = replay("sysfs/" + name)
    assert {key: found[key] for key in expected} == expected


@pytest.mark.parametrize("name", having("compute_cap"))
def test_nvidia_smi(name, show, tmp_path):
    header, cells = csv.reader((CORPUS / name).read_text().splitlines(), skipinitialspace=True)
    cell = {title.split()[0]: text for title, text in zip(header, cells)}
    row = ", ".join(cell[field] for field in nvidia_smi.COLUMNS)
    details = str(CORPUS / name).replace("query-gpu.csv", "q.txt")
    script = f'[ "$1" = -q ] && exec cat {details}; [ "$1" = -L ] && exec cat {details[:-5]}L.txt'
    write_program(tmp_path / "bin/nvidia-smi", f'{script}; echo "{row}"')
    config = {"search_path": str(tmp_path / "bin"), "gpu": {"nvml_library": "missing.so"}}
    report = show(host=Host(), **config)
    found, expected = report["resources"], EXPECTED[name]
    assert found["gpu_cap"][0] == "sm_" + expected["compute_cap"].replace(".", "")
    assert found["gpu_driver"] == expected["driver_version"]
    assert found["cuda_version"][:3] == "13."
    profiles = report["probes"]["gpu"]["devices"][0]["profiles"]
    if "h100-mig" in name:
        assert found["gpu_mem"] == "9984mb"
        assert found["gpu_count"] == 4
        assert profiles == ["3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb"]
    elif "mig" in name:  # Its first instance has two compute instances.
        assert found["gpu_count"] == 4
        assert profiles == ["3g.71gb", "2g.35gb", "1g.18gb", "1g.18gb"]
    else:
        assert found["gpu_mem"] == expected["memory_total_mib"] + "mb"
        assert found["gpu_count"] == 1


@pytest.mark.parametrize("name", having("fb_total"))
def test_cards_from_xml_through_nvml(name, show, driver):
    cards = [
        Card(
            gpu.findtext("product_name"),
            "7.0",
            int(gpu.findtext("fb_memory_usage/total").split()[0]),
        )
        for gpu in ElementTree.parse(CORPUS / name).iter("gpu")
    ]
    driver.has(*cards)
    found = show(gpu=driver.config)["resources"]
    assert found["gpu_mem"] == EXPECTED[name]["fb_total"].split()[0] + "mb"
    assert found["gpu_count"] == int(EXPECTED[name]["gpu_count"])
    assert not {"nvidia", "tesla", "geforce"} & set(found["gpu_model"][0].split("_"))


def named(pattern):
    return sorted(str(path.relative_to(CORPUS)) for path in CORPUS.glob(pattern))


@pytest.mark.parametrize("name", named("sysfs/*"))
def test_no_tree_has_a_fault(replay, name):
    assert replay(name)["node_faults"] is None


@pytest.mark.parametrize("name", named("nvidia-smi/*.q.txt"))
def test_no_report_of_nvidia_smi_has_a_false_fault(name, show, tmp_path):
    addresses = nvidia_smi.by_card((CORPUS / name).read_text())
    rows = "\n".join(f"{address}, a card, 1, 1.0, N/A, 9.0" for address in addresses)
    script = f'[ "$1" = -q ] && exec cat {CORPUS / name}; echo "{rows}"'
    write_program(tmp_path / "bin/nvidia-smi", script)
    config = {"search_path": str(tmp_path / "bin"), "gpu": {"nvml_library": "missing.so"}}
    found = show(host=Host(), **config)["resources"]
    checks = [fault.split(".")[0] for fault in found["node_faults"] or []]
    # That host's power brake was on.
    assert checks == (["gpu_slowdown"] * 8 if "gpud-8x-h100" in name else [])
    assert found["degraded"] is False
    assert found["gpu_count"] > 0


IN_XML = {
    "link_width": ".//current_link_width",
    "slot_width": ".//max_link_width",
    "retired_pages": ".//retired_count",
    "retirement_pending": ".//pending_retirement",
    "remap_pending": ".//remapped_row_pending",
    "remap_failed": ".//remapped_row_failure",
    "recovery_action": "gpu_recovery_action",
    "volatile_uncorrectable": ".//volatile/dram_uncorrectable",
}


@pytest.mark.parametrize("name", named("nvidia-smi/*.xml"))
def test_no_card_from_xml_has_a_fault(name, show, driver):
    """Four of these hosts run their cards on fewer lanes than the cards have."""

    def card(gpu):
        texts = {fact: gpu.findtext(path, "N/A").rstrip("x") for fact, path in IN_XML.items()}
        words = {"No": 0, "None": 0, "Yes": 1}
        facts = {k: int(words.get(text, text)) for k, text in texts.items() if text != "N/A"}
        assert "link_width" in facts
        return Card(gpu.findtext("product_name", "a card"), "7.0", 1024, facts=facts)

    cards = list(map(card, ElementTree.parse(CORPUS / name).iter("gpu")))
    driver.has(*cards)
    found = show(gpu=driver.config)["resources"]
    assert found["node_faults"] is None
    assert found["gpu_count"] == len(cards)
