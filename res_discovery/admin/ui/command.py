"""What each command returns, and how it reads a config so that an error names the file."""

from typing import Any, Dict, Iterable, NamedTuple, Optional

from ...base.errors import ConfigError
from ...config.file import Config
from ...discovery.settings import read_config_file

SUCCESS, FINDING, WRONG_CALL = 0, 1, 2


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
