"""Asks one vendor's back end, and holds its answer against the cards that should be there."""

import re
import sys

from ...base.errors import ProbeError, ProbeTimeout
from ...base.hints import List
from ...host.live import Host
from ...model.gpus import Survey
from ...model.key import Options
from . import expected_cards, pci
from .pci import Device

_LOST = re.compile(r"GPU ([0-9]+): |.*(?:Unable to determine|GPU is lost|GPU requires reset)")


def take(
    vendor: str, host: Host, settings: Options, on_bus: List[Device], expected: List[Device]
) -> Survey:
    module = f"{__package__}.{vendor}"
    __import__(module)
    try:
        survey: Survey = sys.modules[module].survey(host, settings, on_bus)
    except ProbeTimeout:
        raise
    except ProbeError as error:
        return _failure(str(error), expected, expected_cards.not_excluded(expected, settings))
    known = {card.address for card in expected}
    expected = expected + [Device(vendor, k, None, None) for k in survey.dead if k not in known]
    missing = _missing(host, survey, expected)
    if not missing:  # A card that the driver has lost may never have been seen.
        lost = filter(None, map(_LOST.match, survey.problems))
        return survey._replace(
            faults=[("gpu_missing", f"index_{m.group(1)}" if m.group(1) else "") for m in lost]
        )
    silent = [card.address for card in expected_cards.not_excluded(missing, settings)]
    if not silent:
        return survey._replace(problems=[])
    if on_bus and not survey.gpus and not survey.problems and not any(d.driver for d in on_bus):
        faults = [("gpu_driver", "not_loaded")]
    else:
        faults = [("gpu_missing", address) for address in silent]
    present = [each for each in silent if any(each == device.address for device in on_bus)]
    problem = f"no working driver for the {vendor} GPU at {', '.join(present)}"
    return survey._replace(
        problems=survey.problems or ([problem] if present else []), faults=faults
    )


def _failure(cause: str, expected: List[Device], wanted: List[Device]) -> Survey:
    if expected and not wanted:  # A driver that fails is no fault where all its cards are excluded.
        return Survey()
    number = re.search(r"NVML error ([0-9]+)|nvidia-smi exited with status ([0-9]+)", cause)
    if number:
        detail = (
            f"nvml_error_{number.group(1)}" if number.group(1) else f"smi_status_{number.group(2)}"
        )
    else:
        detail = "failed"
    detail = "no_library" if "no nvidia-smi" in cause else detail
    return Survey(problems=[cause], faults=[("gpu_driver", detail)] if wanted else [])


def _missing(host: Host, survey: Survey, expected: List[Device]) -> List[Device]:
    answered = {gpu.address for gpu in survey.gpus}
    missing = [card for card in expected if card.address not in answered]
    # A driver may give no address, or not the bus's. Such a card can be one that seems missing.
    unplaced = [
        gpu
        for gpu in survey.gpus
        if not (gpu.address and host.exists(f"{pci.DEVICES}/{gpu.address}"))
    ]
    return [] if len(missing) <= len(unplaced) and all(card.driver for card in missing) else missing
