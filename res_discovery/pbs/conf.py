"""Reads pbs.conf, the file that tells PBS on this host where its server and its folders are."""

import os

from ..system.hints import Dict
from .paths import CONF_FILE


def parse(text: str) -> Dict[str, str]:
    pairs = (line.strip().partition("=") for line in text.splitlines())
    return {key: value.strip().strip("\"'") for key, _, value in pairs if key.startswith("PBS_")}


def load() -> Dict[str, str]:
    """Returns the settings. The environment wins over the file, as it does for PBS's commands."""
    try:
        with open(os.environ.get("PBS_CONF_FILE", CONF_FILE), "rb") as file:
            conf = parse(file.read(2**20).decode("utf-8-sig", "replace"))
    except OSError:
        conf = {}
    conf.update((key, value) for key, value in os.environ.items() if key.startswith("PBS_"))
    return conf
