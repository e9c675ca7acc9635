"""Writes config files: the first one that `install` gives a site, and drafts of changes."""

import json
import textwrap
from typing import Any, Dict

from ..model.key import HostKey, Key
from . import field
from .file import Config, nested
from .schema import KEYS, GpuSettings

_LONGEST_ON_ONE_LINE = 80


def default_config() -> bytes:
    values = {"#": "Every key is optional, and these are the defaults. See docs/config.md."}
    for key in KEYS:
        if key is not GpuSettings.epilogue:
            values[key.path] = _default_as_written(key)
    lines = [f"    {json.dumps(name)}: {dumps(value)}" for name, value in nested(values).items()]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _default_as_written(key: Key[Any]) -> Any:
    if not isinstance(key, HostKey):
        return key.default
    if isinstance(key.default, bool):  # It is a list of hosts.
        return []
    return {}


def changed_keys(config: Config) -> Dict[str, Any]:
    """Return the top-level keys and comments as they are written, less those of the defaults."""
    defaults = field.parse(default_config())
    changed = {}
    written = field.parse(config.data, field.Number).value or {}
    for name, value in written.items():
        if value != defaults[name].value:
            changed[name] = value
    return changed


def member(name: str, value: Any) -> str:
    """Write a member of an object. A long value gets a line for each of its parts."""
    return f"{json.dumps(name)}: {_laid_out(value)}"


def _laid_out(value: Any) -> str:
    on_one_line = dumps(value)
    if len(on_one_line) <= _LONGEST_ON_ONE_LINE:
        return on_one_line
    if isinstance(value, dict):
        members = ",\n".join(member(name, part) for name, part in value.items())
        return "{\n" + textwrap.indent(members, "  ") + "\n}"
    if isinstance(value, list):
        items = ",\n".join(map(_laid_out, value))
        return "[\n" + textwrap.indent(items, "  ") + "\n]"
    return on_one_line


def dumps(value: Any) -> str:
    """Write JSON on one line, with each number as it was read."""
    if isinstance(value, field.Number):
        return str(value)
    if isinstance(value, list):
        return "[" + ", ".join(map(dumps, value)) + "]"
    if isinstance(value, dict):
        members = [f"{json.dumps(key)}: {dumps(member)}" for key, member in value.items()]
        return "{" + ", ".join(members) + "}"
    return json.dumps(value)
