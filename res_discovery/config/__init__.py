"""Reads and checks the config file."""

from ..base.errors import ConfigError
from ..discovery.settings import REFRESH_LIMIT, TIMEOUT_LIMIT
from ..probes.custom_config import CUSTOM_LIMIT, CUSTOM_SOURCES
from .file import KEYS, Config
from .naming import RESERVED_NAMES

__all__ = [
    "Config",
    "ConfigError",
    "KEYS",
    "RESERVED_NAMES",
    "CUSTOM_LIMIT",
    "CUSTOM_SOURCES",
    "REFRESH_LIMIT",
    "TIMEOUT_LIMIT",
]
