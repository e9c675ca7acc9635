"""Reads a config for a command, so that an error says which file it is in."""

from typing import Optional

from ...base.errors import ConfigError
from ...config.file import Config
from ...discovery.settings import read_config_file


def parse_config(data: bytes, origin: str) -> Config:
    try:
        return Config(data)
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}") from None


def load_config(path: Optional[str]) -> Config:
    return parse_config(read_config_file(path), path) if path else Config()
