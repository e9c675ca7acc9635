"""GPUs of every vendor. Back ends return plain records, and `naming` turns them into resources."""

import sys

from ...base.errors import ProbeError, ProbeTimeout
from ...base.hints import List
from ...host.live import Host
from ...model.key import Options
from ...model.minimums import cuda_versions, gpu_memories
from ...model.resources import Resource
from ...model.values import ARRAY, LONG, SIZE, STRING
from .. import Finding, Probe
from ..search_path import SEARCH_PATH
from . import pci
from .keys import EXCLUDE, NVML_LIBRARY
from .records import Survey
from .vendors import VENDORS, Vendor


def discover(host: Host, settings: Options) -> Finding:
    on_bus = pci.scan(host)
    surveys = []
    for vendor in VENDORS:
        devices = [device for device in on_bus if device.vendor == vendor.name]
        if devices or _has_a_sign(vendor, host, settings):
            surveys.append(_survey(vendor.name, host, settings, devices))
    if not surveys:
        return Finding()
    from . import naming

    return naming.conclude(surveys, settings[EXCLUDE], host)


def _has_a_sign(vendor: Vendor, host: Host, settings: Options) -> bool:
    if vendor.forced_by and settings[vendor.forced_by]:
        return True
    return host.has_answer(vendor.name) or any(map(host.exists, vendor.signs))


def _survey(vendor: str, host: Host, settings: Options, devices: List[pci.Device]) -> Survey:
    from .exclusion import is_excluded

    module = f"{__name__}.{vendor}"
    __import__(module)
    wanted = [d for d in devices if not is_excluded(settings[EXCLUDE], d.address, d.name)]
    try:
        survey: Survey = sys.modules[module].survey(host, settings, devices)
    except ProbeTimeout:
        raise
    except ProbeError as error:
        # A driver that fails is no fault where all of its cards are excluded.
        return Survey() if devices and not wanted else Survey(problems=[str(error)])
    answered = {gpu.address for gpu in survey.gpus}
    missing = [device for device in devices if device.address not in answered]
    # A driver may give no address, or not the bus's. Such a card can be one that seems missing.
    unplaced = [
        gpu
        for gpu in survey.gpus
        if not (gpu.address and host.exists(f"{pci.DEVICES}/{gpu.address}"))
    ]
    if len(missing) <= len(unplaced) and all(device.driver for device in missing):
        return survey
    silent = [device.address for device in missing if device in wanted]
    if not silent:  # Only excluded cards are missing.
        return survey._replace(problems=[])
    problem = f"no working driver for the {vendor} GPU at {', '.join(silent)}"
    return survey._replace(problems=survey.problems or [problem])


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
        Resource("gpu_count", LONG, meaning="usable GPUs, slices and partitions"),
        Resource("gpu_driver", STRING, meaning="the GPU driver's version"),
        Resource("cuda_version", STRING, meaning="newest CUDA that the driver supports"),
        Resource(
            "cuda_min",
            ARRAY,
            meaning="each CUDA version up to the driver's",
            follows=("cuda_version", cuda_versions),
        ),
    ],
    keys=[EXCLUDE, NVML_LIBRARY, SEARCH_PATH],
    kept_lines={
        r".*/uevent": r"DRIVER=",
        **{path: lines for vendor in VENDORS for path, lines in vendor.kept_lines.items()},
    },
)
