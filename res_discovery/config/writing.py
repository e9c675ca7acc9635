"""Writes config files: the first one that `install` gives a site, and drafts of changes."""

import json
from typing import Any, Dict

from ..model.key import HostKey, Key
from . import field
from .file import Config, nested
from .schema import KEYS, GpuSettings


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
    """Return the top-level keys as they are written, less those that have their defaults."""
    defaults = field.parse(default_config())
    changed = {}
    for name, entry in field.parse(config.data, field.Number).entries().items():
        if entry.value != defaults[name].value:
            changed[name] = entry.value
    return changed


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
