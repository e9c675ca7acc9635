"""GPUs of every vendor. Back ends return plain records, and `naming` turns them into resources."""

import sys

from ...base.errors import ProbeError, ProbeTimeout
from ...base.hints import List
from ...discovery.settings import Settings
from ...host.live import Host
from .. import Finding
from . import pci
from .records import Survey

# Each back end is a module here with `survey(host, settings, devices) -> Survey`. It is imported
# only if the PCI bus has a GPU of its vendor, or one of these paths exists.
_BACK_ENDS = {
    "nvidia": ("/proc/driver/nvidia/gpus", "/dev/nvidiactl"),
    "amd": (
        "/sys/class/kfd",
        "/sys/module/amdgpu",
        "/sys/class/drm/card0/device/mem_info_vram_total",
    ),
    "intel": (),
}


def discover(host: Host, settings: Settings) -> Finding:
    on_bus = pci.scan(host)
    surveys = []
    for vendor, signs in _BACK_ENDS.items():
        devices = [device for device in on_bus if device.vendor == vendor]
        requested = vendor == "nvidia" and settings.nvml_library
        if devices or requested or any(map(host.exists, signs)):
            surveys.append(_survey(vendor, host, settings, devices))
    if not surveys:
        return Finding()
    from . import naming

    return naming.conclude(surveys, settings.gpu_exclude, host)


def _survey(vendor: str, host: Host, settings: Settings, devices: List[pci.Device]) -> Survey:
    from .exclusion import is_excluded

    module = f"{__name__}.{vendor}"
    __import__(module)
    wanted = [d for d in devices if not is_excluded(settings.gpu_exclude, d.address, d.name)]
    try:
        survey: Survey = sys.modules[module].survey(host, settings, devices)
    except ProbeTimeout:
        raise
    except ProbeError as error:
        # A driver that fails is no fault where all of its cards are excluded.
        return Survey() if devices and not wanted else Survey(problems=[str(error)])
    answered = {gpu.address for gpu in survey.gpus}
    silent = [device.address for device in wanted if device.address not in answered]
    if len(devices) <= len(survey.gpus):
        return survey
    if not silent:  # Only excluded cards are missing.
        return survey._replace(problems=[])
    problem = f"no working driver for the {vendor} GPU at {', '.join(silent)}"
    return survey._replace(problems=survey.problems or [problem])
