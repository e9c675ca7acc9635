"""A machine as the probes see it, live or captured."""

from ..base.errors import ProbeError, ProbeTimeout
from ..base.text import system_path
from .live import FILE_LIMIT, Host

__all__ = ["FILE_LIMIT", "Host", "ProbeError", "ProbeTimeout", "system_path"]
