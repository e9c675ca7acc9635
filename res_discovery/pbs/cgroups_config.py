"""What the config of a site's cgroups hook means for one host."""

import json
import re
from fnmatch import fnmatchcase
from typing import Any, Dict, List, NamedTuple

from ..system.text import decode_saved

USUAL_NAME = "pbs_cgroups"
_CONDITION = re.compile(r"\s*(host|vntype) (not )?in\s*:(.*)", re.IGNORECASE | re.DOTALL)


def parsed(data: bytes) -> Dict[str, Any]:
    try:
        config = json.loads(decode_saved(data))
    except (ValueError, RecursionError):
        return {}
    return config if isinstance(config, dict) else {}


def is_of_a_cgroups_hook(name: str, events: str, config: Dict[str, Any]) -> bool:
    """Sites give it other names."""
    has_its_keys = "cgroup_prefix" in config or bool(_section(config, "cgroup"))
    return "execjob_begin" in events and (name == USUAL_NAME or has_its_keys)


class OnHost(NamedTuple):
    config: Dict[str, Any]
    names: List[str]
    vntype: str

    def runs(self) -> bool:
        return self._is_enabled(self.config, default=True)

    def controls(self, subsystem: str) -> bool:
        section = _section(_section(self.config, "cgroup"), subsystem)
        return self.runs() and self._is_enabled(section, default=False)

    def finds_gpus(self) -> bool:
        """It then sets `ngpus` there and gives jobs their GPUs, but only NVIDIA's."""
        return self._truth(self.config.get("discover_gpus", True)) and self.controls("devices")

    def _vntypes(self) -> List[str]:
        return [self.vntype or "__UNKNOWN__"]

    def _is_enabled(self, section: Dict[str, Any], default: bool) -> bool:
        """In the order in which that hook applies its lists."""
        enabled = self._truth(section.get("enabled", default))
        if _lists(section.get("exclude_vntypes"), self._vntypes()):
            enabled = False
        if _lists(section.get("exclude_hosts"), self.names):
            enabled = False
        if _lists(section.get("include_hosts"), self.names):
            enabled = True
        only = section.get("run_only_on_hosts")
        return enabled and (not only or _lists(only, self.names))

    def _truth(self, value: Any) -> bool:
        """Any boolean may be a condition, such as `host not in: gpu*, smp1`."""
        condition = _CONDITION.fullmatch(value) if isinstance(value, str) else None
        if not condition:
            return bool(value)
        subject, negated, patterns = condition.groups()
        words = self.names if subject.lower() == "host" else self._vntypes()
        return _lists([each.strip() for each in patterns.split(",")], words) != bool(negated)


def _section(config: Dict[str, Any], key: str) -> Dict[str, Any]:
    section = config.get(key)
    return section if isinstance(section, dict) else {}


def _lists(patterns: Any, words: List[str]) -> bool:
    listed = patterns if isinstance(patterns, list) else []
    return any(fnmatchcase(word, str(pattern)) for pattern in listed for word in words)
