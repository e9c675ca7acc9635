# SHIM: this whole file.
from ..config.schema import Settings
from ..model.report import Report
from ..system.hints import Any
from .for_discovery import _offer


def hand_over(report: Report, settings: Settings, folder: Any, basis: Any) -> Report:  # SHIM
    return _offer(report, settings, folder[0], folder[1], basis)
