"""Finds GPUs. Each vendor's back end returns records, and `naming` turns them into resources."""

from ...model.minimums import cuda_versions, gpu_memories
from ...model.values import ARRAY, BOOLEAN, LONG, SIZE, STRING
from .. import Finding, Host, Probe, Resource, Settings
from . import pci
from .vendors import VENDORS, Vendor


def discover(host: Host, settings: Settings) -> Finding:
    on_bus = pci.scan(host)
    expected = pci.expected(host, on_bus)
    surveys = []
    for vendor in VENDORS:
        cards = [card for card in expected if card.vendor == vendor.name]
        if cards or _has_a_sign(vendor, host, settings):
            from . import census

            devices = [device for device in on_bus if device.vendor == vendor.name]
            surveys.append(census.take(vendor.name, host, settings, devices, cards))
    others = ", ".join(pci.other_accelerators(host))
    remark = f"left out, as this release does not know the accelerator: {others}" if others else ""
    if not surveys:
        return Finding(remark=remark)
    from . import naming

    answered = [pci.Device(g.vendor, g.address, g.name, None) for s in surveys for g in s.gpus]
    pci.remember(host, expected + answered)
    finding = naming.conclude(
        surveys, settings.gpu.exclude, host, settings.health.ignore, settings.gpu.assign
    )
    return finding._replace(remark="; ".join(filter(None, [finding.remark, remark])))


def _has_a_sign(vendor: Vendor, host: Host, settings: Settings) -> bool:
    if vendor.name == "nvidia" and settings.gpu.nvml_library:
        return True
    return host.has_answer(vendor.name) or any(map(host.exists, vendor.signs))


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
