"""Reads the use, memory, energy and faults of a job's GPUs. It may hang, so a helper runs it."""

from ...model.faults import Fault
from ...model.gpus import Reading
from ...system.errors import DriverError
from ...system.hints import Dict, List
from .. import Host, Settings


def take(host: Host, settings: Settings, gpus: List[str]) -> Dict[str, Reading]:
    """Read the GPUs, named as in a job's record. Raises ProbeError if NVML cannot be loaded."""
    # AMD's ids have one dash, and NVIDIA's several.
    nvidia_gpus = [name for name in gpus if name.count("-") > 1]
    readings = {}
    why_absent = Fault("gpu_missing")
    if gpus != nvidia_gpus:
        from . import amd_jobs

        readings.update(amd_jobs.readings(host, settings))
    if nvidia_gpus:
        from . import nvidia_jobs

        try:
            readings.update(nvidia_jobs.readings(settings, nvidia_gpus))
        except DriverError as error:
            why_absent = Fault("gpu_driver", error.code)
    absent = Reading()
    if not why_absent.is_among(settings.health.ignore):
        absent = Reading(faults=[why_absent.element()])
    return {name: readings.get(name, absent) for name in gpus}
