"""Reads which other hooks a host runs, from the files that PBS has sent to it."""

import os

from ..system.hints import Dict
from . import paths


def others_with(event: str, mom_priv: str) -> Dict[str, str]:
    """Return the enabled hooks that have `event` and are not ours, each with all its events."""
    hooks: Dict[str, str] = {}
    folder = mom_priv + "/hooks"
    if not os.path.isdir(folder):
        return hooks
    for file_name in sorted(os.listdir(folder)):
        name, _, suffix = file_name.rpartition(".")
        if suffix != "HK" or name.startswith(paths.HOOK_NAME):
            continue
        attributes = _attributes(paths.hook_file(mom_priv, "HK", name))
        events = attributes.get("event", "")
        if attributes.get("enabled") != "false" and event in events:
            hooks[name] = events
    return hooks


def _attributes(path: str) -> Dict[str, str]:
    attributes = {}
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            for line in file:
                name, _, value = line.strip().partition("=")
                attributes[name] = value
    except FileNotFoundError:  # The hook has just been deleted.
        pass
    return attributes
