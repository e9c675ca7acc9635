"""Finds GPUs. Each vendor's module returns records, and `naming` turns them into resources.

A host without GPUs loads only `pci` and `vendors`, so the other modules are imported in functions.
"""

import sys

from ...model.minimums import cuda_versions, gpu_memories
from ...model.values import ARRAY, BOOLEAN, LONG, SIZE, STRING
from ...system.errors import ProbeError, ProbeTimeout
from ...system.hints import TYPE_CHECKING, List
from .. import Finding, Host, Probe, Resource, Settings
from . import pci
from .vendors import VENDORS, Vendor

if TYPE_CHECKING:
    from ...model.gpus import Gpu, Survey


def discover(host: Host, settings: Settings) -> Finding:
    on_bus = pci.scan(host)
    expected = pci.expected_cards(host, on_bus)
    surveys = []
    for vendor in VENDORS:
        devices = [device for device in on_bus if device.vendor == vendor.name]
        cards = [card for card in expected if card.vendor == vendor.name]
        if cards or _has_a_sign(vendor, host, settings):
            surveys.append(_survey(vendor, host, settings, devices, cards))
    finding = _conclude(host, settings, surveys, expected) if surveys else Finding()

    others = ", ".join(pci.other_accelerators(host))
    if others:
        remark = f"left out, as this release does not know the accelerator: {others}"
        finding = finding._replace(remark="; ".join(filter(None, [finding.remark, remark])))
    return finding


def _has_a_sign(vendor: Vendor, host: Host, settings: Settings) -> bool:
    if vendor.config_key and settings.values.get(vendor.config_key):
        return True
    return host.has_answer(vendor.name) or any(map(host.exists, vendor.signs))


def _survey(
    vendor: Vendor,
    host: Host,
    settings: Settings,
    on_bus: List[pci.Device],
    expected: List[pci.Device],
) -> "Survey":
    """Ask the vendor's module for its cards, and compare them with those expected."""
    from . import faults

    module = f"{__name__}.{vendor.name}"
    if host.identifies and vendor.given_through:
        module += "_jobs"
    __import__(module)
    try:
        survey = sys.modules[module].survey(host, settings, on_bus)
    except ProbeTimeout:
        raise
    except ProbeError as error:
        return faults.of_failed_driver(error, expected, settings)
    return faults.with_missing_cards(survey, vendor.name, host, settings, on_bus, expected)


def _conclude(
    host: Host, settings: Settings, surveys: List["Survey"], expected: List[pci.Device]
) -> Finding:
    """Make one finding of all the vendors' surveys, and remember the cards for later runs."""
    from ...model.gpus import FoundGpu
    from . import faults, naming

    gpus = [gpu for survey in surveys for gpu in survey.gpus]
    pci.remember_cards(host, expected, gpus)
    gpus = pci.with_widest_link(host, sorted(gpus, key=lambda gpu: gpu.address))

    ignored = settings.health.ignore
    wanted = [gpu for gpu in gpus if not naming.is_excluded(settings, gpu.address, gpu.name)]
    usable = [gpu for gpu in wanted if faults.is_usable(gpu, ignored)]
    devices = []
    for gpu in gpus:
        numa_node = host.read_number(f"{pci.DEVICES}/{gpu.address}/numa_node")
        local_cpus = host.read(f"{pci.DEVICES}/{gpu.address}/local_cpulist")
        can_run_jobs = gpu in usable and gpu.slices_mib != []
        devices.append(FoundGpu(gpu, numa_node, local_cpus, gpu not in wanted, can_run_jobs))

    all_faults = [fault for survey in surveys for fault in survey.faults]
    for gpu in wanted:
        for fault in faults.of_card(gpu, ignored, beside=wanted):
            all_faults.append((fault.check, fault.detail))

    problems = [problem for survey in surveys for problem in survey.problems]
    if settings.gpu.assign:
        problems += _cannot_be_given(usable)

    remarks = [survey.remark for survey in surveys if survey.remark]
    unlisted = sorted(
        {gpu.name for gpu in wanted if gpu.name and gpu.name.startswith(pci.UNLISTED)}
    )
    if unlisted:
        remarks.insert(0, f"this release has no name for {', '.join(unlisted)}; override gpu_model")
    return Finding(naming.resources(usable), problems, "; ".join(remarks), devices, all_faults)


def _cannot_be_given(gpus: List["Gpu"]) -> List[str]:
    problems = []
    for vendor in VENDORS:
        need = vendor.given_through
        for gpu in gpus:
            if need and gpu.vendor == vendor.name and not gpu.can_be_given:
                problems.append(f"no job can be given the GPU at {gpu.address}: that needs {need}")
    return problems


PROBE = Probe(
    "gpu",
    discover,
    [
        Resource("gpu_cap", ARRAY, meaning="compiler targets that every GPU can run"),
        Resource("gpu_mem", SIZE, meaning="memory of the smallest GPU"),
        Resource(
            "gpu_mem_min",
            ARRAY,
            meaning="each whole GiB up to the smallest GPU's",
            follows=("gpu_mem", gpu_memories),
        ),
        Resource("gpu_vendor", STRING, meaning="the GPUs' maker"),
        Resource("gpu_model", ARRAY, meaning="the GPUs' full and short name"),
        Resource("gpu_mix", ARRAY, meaning="each model, where the GPUs differ", is_new=True),
        Resource("gpu_count", LONG, meaning="usable GPUs, slices and partitions"),
        Resource("gpu_sliced", BOOLEAN, meaning="some GPU is a slice or a partition", is_new=True),
        Resource("gpu_driver", STRING, meaning="the GPU driver's version"),
        Resource("cuda_version", STRING, meaning="newest CUDA that the driver supports"),
        Resource(
            "cuda_min",
            ARRAY,
            meaning="each CUDA version up to the driver's",
            follows=("cuda_version", cuda_versions),
        ),
        Resource(
            "nvlink_domain",
            STRING,
            meaning="the GPUs' NVLink cluster and clique",
            is_new=True,
            is_place=True,
        ),
    ],
    kept_lines={
        r".*/uevent": r"DRIVER=",
        **{path: lines for vendor in VENDORS for path, lines in vendor.kept_lines.items()},
    },
)
