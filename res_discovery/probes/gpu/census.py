"""A census asks one vendor's back end for its cards, and compares them with those expected."""

import sys

from ...host.live import Host
from ...model.gpus import Survey
from ...system.errors import DriverError, ProbeError, ProbeTimeout
from ...system.hints import List
from .. import Settings
from . import pci
from .pci import Device


def take(
    vendor: str, host: Host, settings: Settings, on_bus: List[Device], expected: List[Device]
) -> Survey:
    module = f"{__package__}.{vendor}"
    __import__(module)
    try:
        survey: Survey = sys.modules[module].survey(host, settings, on_bus)
    except ProbeTimeout:
        raise
    except ProbeError as error:
        wanted = pci.not_excluded(expected, settings)
        if expected and not wanted:  # A driver may fail where all its cards are excluded.
            return Survey()
        code = error.code if isinstance(error, DriverError) else "failed"
        return Survey(problems=[str(error)], faults=[("gpu_driver", code)] if wanted else [])
    known = {card.address for card in expected}
    expected = expected + [Device(vendor, k, None, None) for k in survey.dead if k not in known]
    missing = _missing(host, survey, expected)
    if not missing:  # The back end may still report a lost card that was never seen.
        return survey
    silent = [card.address for card in pci.not_excluded(missing, settings)]
    if not silent:
        return survey._replace(problems=[], faults=[])
    if on_bus and not survey.gpus and not survey.problems and not any(d.driver for d in on_bus):
        faults = [("gpu_driver", "not_loaded")]
    else:
        faults = [("gpu_missing", address) for address in silent]
    present = ", ".join(each for each in silent if each in [device.address for device in on_bus])
    problems = [f"no working driver for the {vendor} GPU at {present}"] if present else []
    return survey._replace(problems=survey.problems or problems, faults=faults)


def _missing(host: Host, survey: Survey, expected: List[Device]) -> List[Device]:
    answered = [gpu.address for gpu in survey.gpus]
    missing = [card for card in expected if card.address not in answered]
    # A driver may give no address, or not the bus's. Such a card can be one that seems missing.
    unplaced = [each for each in answered if not (each and host.exists(f"{pci.DEVICES}/{each}"))]
    return [] if len(missing) <= len(unplaced) and all(card.driver for card in missing) else missing
