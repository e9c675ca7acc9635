"""A host is a machine as the probes see it, either live or replayed from a capture."""

from ..base.errors import ProbeError, ProbeTimeout
from ..base.text import system_path
from .live import FILE_LIMIT, Host

__all__ = ["FILE_LIMIT", "Host", "ProbeError", "ProbeTimeout", "system_path"]
