"""What the config of a site's cgroups hook means for one host."""

import json
import re
from fnmatch import fnmatchcase
from typing import Any, Dict, List, NamedTuple

from ..system.text import decode_saved

USUAL_NAME = "pbs_cgroups"
_CONDITION = re.compile(r"\s*(host|vntype) (not )?in\s*:(.*)", re.IGNORECASE | re.DOTALL)


def parsed(data: bytes) -> Dict[str, Any]:
    """Return a hook's config, which is empty unless the file has a JSON object."""
    try:
        config = json.loads(decode_saved(data))
    except (ValueError, RecursionError):
        return {}
    return config if isinstance(config, dict) else {}


def is_of_a_cgroups_hook(name: str, events: str, config: Dict[str, Any]) -> bool:
    """Say whether this is a cgroups hook. Sites give it other names, so its keys count too."""
    has_its_keys = "cgroup_prefix" in config or bool(_section(config, "cgroup"))
    return "execjob_begin" in events and (name == USUAL_NAME or has_its_keys)


class OnHost(NamedTuple):
    """A cgroups hook's config, on the host that has these names and this `vntype`."""

    config: Dict[str, Any]
    names: List[str]
    vntype: str

    def runs(self) -> bool:
        return self._is_enabled(self.config, default=True)

    def controls(self, subsystem: str) -> bool:
        section = _section(_section(self.config, "cgroup"), subsystem)
        return self.runs() and self._is_enabled(section, default=False)

    def finds_gpus(self) -> bool:
        """Say whether it sets `ngpus` and gives jobs their GPUs. It knows only NVIDIA's."""
        return self._is_true(self.config.get("discover_gpus", True)) and self.controls("devices")

    def _vntypes(self) -> List[str]:
        return [self.vntype or "__UNKNOWN__"]

    def _is_enabled(self, section: Dict[str, Any], default: bool) -> bool:
        """Apply the section's lists of hosts, in the order in which that hook does."""
        enabled = self._is_true(section.get("enabled", default))
        if _any_matches(section.get("exclude_vntypes"), self._vntypes()):
            enabled = False
        if _any_matches(section.get("exclude_hosts"), self.names):
            enabled = False
        if _any_matches(section.get("include_hosts"), self.names):
            enabled = True
        only_on = section.get("run_only_on_hosts")
        if only_on and not _any_matches(only_on, self.names):
            enabled = False
        return enabled

    def _is_true(self, value: Any) -> bool:
        """Read a boolean. Any may be a condition, such as `host not in: gpu*, smp1`."""
        condition = _CONDITION.fullmatch(value) if isinstance(value, str) else None
        if not condition:
            return bool(value)
        subject, negation, listed = condition.groups()
        patterns = [pattern.strip() for pattern in listed.split(",")]
        words = self.names if subject.lower() == "host" else self._vntypes()
        if negation:
            return not _any_matches(patterns, words)
        return _any_matches(patterns, words)


def _section(config: Dict[str, Any], key: str) -> Dict[str, Any]:
    section = config.get(key)
    return section if isinstance(section, dict) else {}


def _any_matches(patterns: object, words: List[str]) -> bool:
    if not isinstance(patterns, list):
        return False
    return any(fnmatchcase(word, str(pattern)) for pattern in patterns for word in words)
