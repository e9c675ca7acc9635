"""Reads and checks the config file."""

from ..system.errors import ConfigError
from .file import Config

__all__ = ["Config", "ConfigError"]
