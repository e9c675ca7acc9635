"""Holds what all commands share: their result, their exit status, and reading a config."""

import argparse
from typing import Any, Dict, Iterable, NamedTuple, Optional

from ..config.file import Config, read_config_file
from ..system.errors import ConfigError
from ..system.terminal import say

SUCCESS, FINDING, WRONG_CALL = 0, 1, 2


class Result(NamedTuple):
    """A command's answer has two forms: `json` is printed under --json, and `lines` otherwise."""

    json: Dict[str, Any]
    lines: Iterable[str]
    status: int = SUCCESS


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="print the changes, and make none")


def say_unless_json(arguments: argparse.Namespace, lines: Iterable[str]) -> None:
    if not arguments.json:
        say(lines)


def as_json(value: Any) -> Any:
    """Turn records into JSON objects with a key for each field, also within lists and records."""
    if hasattr(value, "_asdict"):
        return {name: as_json(field) for name, field in value._asdict().items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    return value


def parse_config(data: bytes, origin: str) -> Config:
    try:
        return Config(data)
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}") from None


def load_config(path: Optional[str]) -> Config:
    return parse_config(read_config_file(path), path) if path else Config()
