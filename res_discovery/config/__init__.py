"""The config. Each of its keys is declared in `schema.py`."""

from ..system.errors import ConfigError
from .file import Config

__all__ = ["Config", "ConfigError"]
