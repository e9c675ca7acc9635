"""PBS hooks as the server has them, and the steps that turn one into another."""

import math
import re
from typing import Dict, Iterable, List, NamedTuple, Optional

from ... import __version__
from ...bundle import builder
from ...config.file import Config
from ...model.site_facts import SiteFacts
from ...pbs import server
from ...pbs.paths import HOOK_NAME
from ...system.text import decode_saved
from .plan import Plan

_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_QUOTED_WORD = re.compile(r"""['"]([A-Za-z][\w-]*)['"]""")
_KEY = r"\s*\[([^\n=]{1,200}?)\]\s*=(?!=)"


def assigned(
    script: bytes, config: bytes, names: Iterable[str], owner: str = "resources_available"
) -> List[str]:
    """Gives the resources of that attribute which a script seems to set.

    Where it computes a resource's name, any in its script or config may be meant.
    """
    code = _COMMENT.sub("", script.decode("latin-1"))
    # Once it is in a variable, any subscript may be of it.
    is_handed_on = bool(re.search(owner + r"\b(?!\s*\[)", code))
    keys = re.findall((r"[\w)\]]" if is_handed_on else owner) + _KEY, code)
    literal_keys = [_QUOTED_WORD.fullmatch(key.strip()) for key in keys]
    found = set(re.findall(owner + r"\.(\w+)\s*=(?!=)", code))
    found.update(key.group(1) for key in literal_keys if key)
    if not all(literal_keys) or (is_handed_on and re.search(r"\bsetattr\(|\.update\(", code)):
        unread = re.sub(owner + r"""\s*\[\s*['"][\w-]+['"]\s*\]""", "", code)
        found.update(_QUOTED_WORD.findall(unread + config.decode("latin-1")))
    lowered = {name.lower() for name in found}
    return [name for name in names if name.lower() in lowered]


DISCOVERY = HOOK_NAME
SUBMIT = "res_discovery_submit"
GPU_START = "res_discovery_gpu_start"
GPU_END = "res_discovery_gpu_end"
JOB_HOOKS = (SUBMIT, GPU_START, GPU_END)
SERVER = "res_discovery_server"
# An upgrade from release 1 removes this one, whose work the server's hook has taken over.
GATE = "res_discovery_gate"
# The site's earlier hook runs under this name during a roll-out, and its script starts so.
PREVIOUS = "res_discovery_previous"
PREVIOUS_MARK = b"# res-discovery runs the site's earlier hook from here until the roll-out ends.\n"
NAMES = (DISCOVERY, *JOB_HOOKS, SERVER, GATE, PREVIOUS)
DEFAULT_FREQ = 120
# The hook returns within `timeout` + 1 s. The rest is for a host that is short of CPU.
ALARM_MARGIN = 15
LEAST_ALARM_MARGIN = 2
# A host gets a hook's attributes before its script and config. Enabled too soon, it would run with
# the old ones once more, and with the new ones only a period later. OpenPBS 20 also loses a change
# that is made while it is still sending an earlier one.
SCRIPT_DELAY = 2
# In an order that PBS accepts: `fail_action` and `freq` each need certain events.
ATTRIBUTES = ("event", "user", "alarm", "freq", "order", "debug", "fail_action")


class Hook(NamedTuple):
    attributes: Dict[str, str]
    script: bytes
    config: bytes  # empty if it has none

    def is_ours(self) -> bool:
        return builder.read_stamp(self.script) is not None or self.script.startswith(PREVIOUS_MARK)

    def number(self, attribute: str) -> int:
        return int(self.attributes.get(attribute) or 0)

    def is_enabled(self) -> bool:
        return self.attributes.get("enabled") == "true"

    def seems_to_set(self, resources: Iterable[str]) -> List[str]:
        """For a hook that is not ours."""
        sees_vnodes = re.search("exec|periodic", self.attributes.get("event", ""))
        return assigned(self.script, self.config, resources) if sees_vnodes else []

    def is_newer(self) -> bool:
        """Than this command."""
        stamp = builder.read_stamp(self.script)
        return stamp is not None and _release(stamp.version) > _release(__version__)


def _release(version: str) -> List[int]:
    return [int(number) for number in re.findall("[0-9]{1,9}", version)]


def read_all() -> Dict[str, Hook]:
    def export(name: str, content: str) -> bytes:
        return server.query(f"export hook {name} application/x-{content} default")

    return {
        name: Hook(attributes, export(name, "python"), export(name, "config"))
        for name, attributes in server.listing("hook").items()
        if server.is_plain_name(name)
    }


def discovery_hook(
    config: Config,
    live: Optional[Hook],
    freq: Optional[int] = None,
    site: Optional[SiteFacts] = None,
) -> Hook:
    """What `install` wants. It keeps the period and alarm that a site has given this hook."""
    ours = live if live and live.is_ours() else Hook({}, b"", b"")
    timeout, alarm = math.ceil(config.shared.timeout), ours.number("alarm")
    attributes = {
        "event": "exechost_periodic,exechost_startup",
        "user": "pbsadmin",
        "alarm": str(alarm if alarm >= timeout + LEAST_ALARM_MARGIN else timeout + ALARM_MARGIN),
        "freq": str(freq or ours.number("freq") or DEFAULT_FREQ),
        "fail_action": "none",
        "enabled": "true",
    }
    script = builder.script(site=site or builder.read_site(ours.script))
    return Hook(attributes, script, importable(config))


def importable(config: Config) -> bytes:
    """qmgr cuts a line at a NUL byte, so UTF-16 goes in as UTF-8."""
    return decode_saved(config.data).encode() if b"\0" in config.data else config.data


def differing_attributes(live: Hook, wanted: Hook) -> List[str]:
    def normal(hook: Hook, name: str) -> List[str]:
        return sorted(hook.attributes.get(name, "").split(","))

    names = [name for name in ATTRIBUTES if name in wanted.attributes]
    return [name for name in names if normal(live, name) != normal(wanted, name)]


def plan_hook(plan: Plan, name: str, live: Optional[Hook], wanted: Hook) -> None:
    """Setting `freq` on an enabled hook makes the server run it too, so it is disabled first."""
    before = len(plan.steps)
    old = live or Hook({}, b"", b"")
    differing = differing_attributes(old, wanted)
    new_script = not same_script(old.script, wanted.script)
    enabled, must_stop = old.is_enabled(), bool(differing or new_script)
    if name in JOB_HOOKS and old.is_ours():  # A job that began meanwhile could take any GPU.
        must_stop = name == GPU_END and not {"freq", "event"}.isdisjoint(differing)
    if live is None:
        plan.qmgr(f"create hook {name} enabled=false")
    elif enabled and (must_stop or not wanted.is_enabled()):
        plan.qmgr(f"set hook {name} enabled=false")
        enabled = False
    for attribute in differing:
        value = server.quote(wanted.attributes[attribute].strip('"'))
        if value:
            plan.qmgr(f"set hook {name} {attribute}={value}")
    if old.config != wanted.config:
        plan.import_file(name, "config", wanted.config)
    if new_script and enabled and name == GPU_START:
        plan.pause(SCRIPT_DELAY)  # While it arrives, it loads from GPU_END's, which goes first.
    if new_script:
        plan.import_file(name, "python", wanted.script)
    is_of_hosts = "exec" in wanted.attributes.get("event", "")
    if wanted.is_enabled() and (not enabled or (is_of_hosts and differing)):
        if is_of_hosts and len(plan.steps) > before:
            plan.pause(SCRIPT_DELAY)  # This last change then takes all the attributes to each host.
        plan.qmgr(f"set hook {name} enabled=true")
    if len(plan.steps) > before:
        plan.summary.append(f"{'update' if live else 'create'} hook {name}")


def plan_removal(plan: Plan, name: str) -> None:
    # It goes as a periodic hook of the server. PBS keeps a host hook's name taken until every host,
    # even a dead one, confirms. And the timer of any other kind fires on, into freed memory.
    plan.qmgr(f"set hook {name} enabled=false,event=periodic", f"delete hook {name}")
    plan.summary.append(f"remove hook {name}")
    if name == GPU_END:
        plan.warnings.append(
            "nothing will clean up after running jobs with gpu_cmode, gpu_mps or assigned GPUs; "
            "when they end, reset their GPUs with `nvidia-smi -c DEFAULT`, and remove "
            "/tmp/pbs-mps-* and the empty cgroups named res_discovery.*"
        )


def same_script(one: bytes, other: bytes) -> bool:
    if one == other:
        return True
    return builder.read_site(one) == builder.read_site(other) and builder.same_code(one, other)


def of_others(hooks: Dict[str, Hook]) -> Dict[str, Hook]:
    """Gives the enabled hooks that are not from res-discovery."""
    return {name: hook for name, hook in hooks.items() if hook.is_enabled() and not hook.is_ours()}


def rivals(hooks: Dict[str, Hook], resources: Iterable[str]) -> Dict[str, List[str]]:
    """Other enabled hooks that seem to set some of these resources. `ngpus` has its own check."""
    names = [name for name in resources if name != "ngpus"]
    found = {name: hook.seems_to_set(names) for name, hook in of_others(hooks).items()}
    return {name: shared for name, shared in found.items() if shared and name != DISCOVERY}
