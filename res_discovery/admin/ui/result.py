"""What every command has in common: its result, and its way to fail."""

from typing import Any, Dict, Iterable, NamedTuple, Optional

from ...config.file import Config
from ...model.settings import ConfigError, read_config_file

SUCCESS, FINDING, WRONG_CALL = 0, 1, 2


class CommandError(Exception):
    """The command cannot do its work. The message names the cause."""


class Result(NamedTuple):
    json: Dict[str, Any]
    lines: Iterable[str]
    status: int = SUCCESS


def parse_config(data: bytes, origin: str) -> Config:
    try:
        return Config(data)
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}") from None


def load_config(path: Optional[str]) -> Config:
    return parse_config(read_config_file(path), path) if path else Config()
