"""The site's cgroups hook, whatever its name, and what its config means for each host."""

import json
import re
from fnmatch import fnmatchcase
from typing import Any, Dict, List, NamedTuple, Optional

from ...base.text import decode
from .hooks import Hook
from .nodes import Node

USUAL_NAME = "pbs_cgroups"
_CONDITION = re.compile(r"\s*(host|vntype) (not )?in\s*:(.*)", re.IGNORECASE | re.DOTALL)
_SIGNS_OF_V2 = (b"cgroup2", b"cgroup.controllers", b"cgroup.subtree_control")


class CgroupsHook(NamedTuple):
    name: str
    hook: Hook
    config: Dict[str, Any]

    def knows_v2(self) -> bool:
        return any(sign in self.hook.script for sign in _SIGNS_OF_V2)

    def runs_on(self, node: Node) -> bool:
        return _is_enabled(self.config, node, default=True)

    def controls(self, subsystem: str, node: Node) -> bool:
        section = _section(_section(self.config, "cgroup"), subsystem)
        return self.runs_on(node) and _is_enabled(section, node, default=False)

    def finds_gpus(self, node: Node) -> bool:
        """It then sets `ngpus` there and gives jobs their GPUs, but only NVIDIA's."""
        wanted = _truth(self.config.get("discover_gpus", True), node)
        return wanted and self.controls("devices", node)


def find(hooks: Dict[str, Hook]) -> Optional[CgroupsHook]:
    """The enabled one."""
    for name, hook in hooks.items():
        if not hook.is_enabled() or hook.is_ours():
            continue
        config = _parsed(hook.config)
        starts_jobs = "execjob_begin" in hook.attributes.get("event", "")
        has_its_keys = "cgroup_prefix" in config or bool(_section(config, "cgroup"))
        if name == USUAL_NAME or (starts_jobs and has_its_keys):
            return CgroupsHook(name, hook, config)
    return None


def _parsed(data: bytes) -> Dict[str, Any]:
    try:
        config = json.loads(decode(data))
    except (ValueError, RecursionError):
        return {}
    return config if isinstance(config, dict) else {}


def _section(config: Dict[str, Any], key: str) -> Dict[str, Any]:
    section = config.get(key)
    return section if isinstance(section, dict) else {}


def _is_enabled(section: Dict[str, Any], node: Node, default: bool) -> bool:
    """In the order in which that hook applies its lists."""
    enabled = _truth(section.get("enabled", default), node)
    if _lists(section.get("exclude_vntypes"), _vntypes(node)):
        enabled = False
    if _lists(section.get("exclude_hosts"), _names(node)):
        enabled = False
    if _lists(section.get("include_hosts"), _names(node)):
        enabled = True
    only = section.get("run_only_on_hosts")
    return enabled and (not only or _lists(only, _names(node)))


def _truth(value: Any, node: Node) -> bool:
    """Any boolean may be a condition, such as `host not in: gpu*, smp1`."""
    condition = _CONDITION.fullmatch(value) if isinstance(value, str) else None
    if not condition:
        return bool(value)
    subject, negated, patterns = condition.groups()
    words = _names(node) if subject.lower() == "host" else _vntypes(node)
    return _lists([each.strip() for each in patterns.split(",")], words) != bool(negated)


def _lists(patterns: Any, words: List[str]) -> bool:
    listed = patterns if isinstance(patterns, list) else []
    return any(fnmatchcase(word, str(pattern)) for pattern in listed for word in words)


def _names(node: Node) -> List[str]:
    return [node.name, node.name.split(".")[0], node.natural().name]


def _vntypes(node: Node) -> List[str]:
    found = (vnode.available.get("vntype") for vnode in node.vnodes)
    return [next(filter(None, found), "__UNKNOWN__")]
