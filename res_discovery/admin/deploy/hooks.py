"""PBS's hooks as the server has them: ours, the site's cgroups hooks, and any others."""

import re
from typing import Any, Dict, Iterable, List, NamedTuple, Optional

from ... import __version__
from ...bundle import builder, header
from ...model.resources import NGPUS
from ...model.site_facts import SiteFacts
from ...pbs import cgroups_config, server
from ...pbs.paths import HOOK_NAME
from ...server.words import PERIODIC_HOOK
from ..cluster.model import Host

DISCOVERY = HOOK_NAME
SUBMIT = "res_discovery_submit"
GPU_START = "res_discovery_gpu_start"
GPU_END = "res_discovery_gpu_end"
JOB_HOOKS = (SUBMIT, GPU_START, GPU_END)
SERVER = PERIODIC_HOOK
# An upgrade from release 1 removes this one, whose work the server's hook has taken over.
GATE = "res_discovery_gate"
# The site's earlier hook runs under this name during a roll-out, and its script starts so.
PREVIOUS = "res_discovery_previous"
PREVIOUS_MARK = b"# res-discovery runs the site's earlier hook from here until the roll-out ends.\n"
NAMES = (DISCOVERY, *JOB_HOOKS, SERVER, GATE, PREVIOUS)

_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_QUOTED_WORD = re.compile(r"""['"]([A-Za-z][\w-]*)['"]""")
_ASSIGNED_SUBSCRIPT = r"\s*\[([^\n=]{1,200}?)\]\s*=(?!=)"
_SIGNS_OF_CGROUP_V2 = (b"cgroup2", b"cgroup.controllers", b"cgroup.subtree_control")


class Hook(NamedTuple):
    attributes: Dict[str, str]
    script: bytes
    config: bytes  # Empty if it has none.

    def number(self, attribute: str) -> int:
        return int(self.attributes.get(attribute) or 0)

    def events(self) -> str:
        return self.attributes.get("event", "")

    def is_enabled(self) -> bool:
        return self.attributes.get("enabled") == "true"

    def is_ours(self) -> bool:
        return header.read_stamp(self.script) is not None or self.script.startswith(PREVIOUS_MARK)

    def version(self) -> Optional[str]:
        """Return its release and build in words, or None if it is not one of our bundles."""
        stamp = header.read_stamp(self.script)
        return f"{stamp.version}, build {stamp.build}" if stamp else None

    def is_newer(self) -> bool:
        """Say whether it is of a later release than this command."""
        stamp = header.read_stamp(self.script)
        return stamp is not None and _release(stamp.version) > _release(__version__)

    def facts(self) -> SiteFacts:
        """Return what `install` has written into its script."""
        return header.read_site(self.script)

    def proof_of_a_run(self) -> str:
        """Return the `discovery_stamp` that a host publishes once it has run this hook."""
        stamp = header.read_stamp(self.script)
        return self.facts().stamp(stamp.build if stamp else "", self.config)

    def has_script_of(self, other: "Hook") -> bool:
        if self.script == other.script:
            return True
        return self.facts() == other.facts() and builder.same_code(self.script, other.script)

    def seems_to_set(self, resources: Iterable[str]) -> List[str]:
        """Return those of the resources that another program's hook seems to set on vnodes."""
        if not re.search("exec|periodic", self.events()):  # No other event has vnodes.
            return []
        return assigned(self.script, self.config, resources)


# It stands in for a hook that does not exist.
NO_HOOK = Hook({}, b"", b"")


def _release(version: str) -> List[int]:
    return [int(number) for number in re.findall("[0-9]{1,9}", version)]


def read_all() -> Dict[str, Hook]:
    hooks = {}
    for name, attributes in server.listing("hook").items():
        if server.is_plain_name(name):
            script = server.query(f"export hook {name} application/x-python default")
            config = server.query(f"export hook {name} application/x-config default")
            hooks[name] = Hook(attributes, script, config)
    return hooks


def of_others(hooks: Dict[str, Hook]) -> Dict[str, Hook]:
    """Return the enabled hooks that are not from res-discovery."""
    return {name: hook for name, hook in hooks.items() if hook.is_enabled() and not hook.is_ours()}


def rivals(hooks: Dict[str, Hook], resources: Iterable[str]) -> Dict[str, List[str]]:
    """Return the other hooks that seem to set some of these resources, each with those."""
    names = [name for name in resources if name != NGPUS]  # That has a check of its own.
    shared_by_hook = {}
    for name, hook in of_others(hooks).items():
        shared = hook.seems_to_set(names)
        if shared and name != DISCOVERY:
            shared_by_hook[name] = shared
    return shared_by_hook


def assigned(
    script: bytes, config: bytes, names: Iterable[str], attribute: str = "resources_available"
) -> List[str]:
    """Return those of the names that a script seems to set in that attribute of a vnode or job."""
    code = _COMMENT.sub("", script.decode("latin-1"))
    # Once the attribute is in a variable, any subscript may be of it.
    is_passed_on = bool(re.search(attribute + r"\b(?!\s*\[)", code))
    subscripted = r"[\w)\]]" if is_passed_on else attribute
    words = set(re.findall(attribute + r"\.(\w+)\s*=(?!=)", code))
    computes_a_name = is_passed_on and bool(re.search(r"\bsetattr\(|\.update\(", code))
    for key in re.findall(subscripted + _ASSIGNED_SUBSCRIPT, code):
        literal = _QUOTED_WORD.fullmatch(key.strip())
        if literal:
            words.add(literal.group(1))
        else:
            computes_a_name = True
    if computes_a_name:  # Any word of its script or config may be meant, but for one that it reads.
        without_reads = re.sub(attribute + r"""\s*\[\s*['"][\w-]+['"]\s*\]""", "", code)
        words.update(_QUOTED_WORD.findall(without_reads + config.decode("latin-1")))
    lowered = {word.lower() for word in words}
    return [name for name in names if name.lower() in lowered]


class CgroupsHook(NamedTuple):
    """A cgroups hook of the site, whatever its name."""

    name: str
    hook: Hook
    config: Dict[str, Any]

    def knows_v2(self) -> bool:
        return any(sign in self.hook.script for sign in _SIGNS_OF_CGROUP_V2)

    def on(self, host: Host) -> cgroups_config.OnHost:
        """Return what its config means for that host."""
        names = [host.name, host.name.split(".")[0], host.natural.name]
        vntypes = [host.on(vnode).get("vntype", "") for vnode in host.vnodes]
        return cgroups_config.OnHost(self.config, names, next(filter(None, vntypes), ""))


def cgroups_hooks(hooks: Dict[str, Hook]) -> List[CgroupsHook]:
    """Return the enabled ones. A site may have one for each kind of host."""
    cgroups = []
    for name, hook in of_others(hooks).items():
        config = cgroups_config.parsed(hook.config)
        if cgroups_config.is_of_a_cgroups_hook(name, hook.events(), config):
            cgroups.append(CgroupsHook(name, hook, config))
    return cgroups
