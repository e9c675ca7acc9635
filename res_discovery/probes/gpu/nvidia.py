"""Finds NVIDIA cards through NVML, or through nvidia-smi where that library cannot be loaded."""

import stat

from ...host.live import Host
from ...model.gpus import Gpu, Survey
from ...system.errors import DriverError
from ...system.hints import Any, Dict, List, Optional
from .. import Settings
from ..search_path import find_program
from . import nvml
from .pci import Device

_NO_ANSWERS = "this tree has no answers of NVIDIA's driver, so its cards' health is not known"


def survey(host: Host, settings: Settings, devices: List[Device]) -> Survey:
    def ask_driver() -> Dict[str, Any]:
        found = _ask_driver(host, settings, expected=bool(devices))
        gpus = [gpu._asdict() for gpu in found.gpus]
        faults = list(found.faults)
        if gpus and devices and _lacks_unified_memory(host):
            faults.append(("gpu_not_ready", "no_uvm"))
        return {"gpus": gpus, "problems": found.problems, "faults": faults}

    answer: Optional[Dict[str, Any]] = host.ask("nvidia", ask_driver)
    if answer is None and settings.gpu.nvml_library:
        answer = ask_driver()  # A library named in the config is always tried.
    if answer is None:
        return Survey(_listed_by_kernel(host, devices), remark=_NO_ANSWERS)
    faults = [(check, detail) for check, detail in answer["faults"]]
    return Survey([Gpu(**fields) for fields in answer["gpus"]], answer["problems"], faults)


def _ask_driver(host: Host, settings: Settings, expected: bool) -> Survey:
    try:
        deadline = host.deadline if host.can_wait else 0.0
        return nvml.survey(settings.gpu.nvml_library, host.identifies, deadline)
    except nvml.Unavailable as error:
        program = find_program(host, settings, "nvidia-smi")
        if program and host.live:
            from . import nvidia_smi

            return nvidia_smi.survey(host, program)
        if expected:
            detail = f"an NVIDIA GPU has no driver: {error}; no nvidia-smi"
            raise DriverError("no_library", detail) from None
        return Survey()


def _lacks_unified_memory(host: Host) -> bool:
    """NVML works without nvidia-uvm, but CUDA does not. A setuid helper sets it up on demand."""
    if not host.exists("/sys/module/nvidia") or host.exists("/dev/nvidia-uvm"):
        return False
    return not host.mode("/usr/bin/nvidia-modprobe") & stat.S_ISUID


def _listed_by_kernel(host: Host, devices: List[Device]) -> List[Gpu]:
    """Lists the cards that the driver is bound to, for a tree that lacks the driver's answers."""
    gpus, bound = [], [device.address for device in devices if device.driver == "nvidia"]
    for address in host.list("/proc/driver/nvidia/gpus") or bound:
        text = host.read(f"/proc/driver/nvidia/gpus/{address}/information") or ""
        names = [line[6:].strip() for line in text.splitlines() if line.startswith("Model:")]
        gpus.append(Gpu("nvidia", address, names[0] if names else None))
    return gpus
