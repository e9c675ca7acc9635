"""A host is a machine as the probes see it, either live or replayed from a capture."""

from .live import Host

__all__ = ["Host"]
