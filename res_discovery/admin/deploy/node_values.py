"""Changes values on many vnodes, in time that grows linearly.

OpenPBS 23.06 saves every vnode after each qmgr command on one. So many changes are made by one
`unset node @default`, and one run of a server hook that sets the rest and is then deleted.
"""

import contextlib
import json
import os
import time
from typing import ContextManager, Dict, Iterator, List, Optional

from ...model.values import is_indirect
from ...pbs import server
from ...pbs.nodes import Vnode
from ...system.errors import CommandError
from ...system.files import replace_file
from ...system.progress import Progress
from .plan import Action, Plan

# For each vnode, the text that each resource is to have. None unsets it.
Changes = Dict[str, Dict[str, Optional[str]]]

HOOK = "res_discovery_values"
# Plain qmgr is fast enough for FEW commands, or while commands times vnodes is AFFORDABLE.
FEW = 10
AFFORDABLE = 20_000
HOOK_SECONDS = 300
POLL_SECONDS = 0.5
_SETTLING_POLLS = 20
_BATCH = 25
_SCRIPT = """\
# res-discovery sets values on many vnodes through this hook, once. It is safe to delete.
import json, os, pbs
if os.path.exists({trigger!a}):
    with open({trigger!a}) as file:
        os.unlink({trigger!a})
        task = json.load(file)
    readers = dict(size=pbs.size, long=int, float=float, boolean=lambda text: text == "True")
    vnodes = pbs.event().vnode_list
    for vnode in set(task["values"]).intersection(vnodes.keys()):
        for name, text in task["values"][vnode].items():
            read = readers.get(task["types"][name.lower()], str)
            vnodes[vnode].resources_available[name] = read(text)
pbs.event().accept()
"""


def journal_path() -> str:
    """Names the file of values that are still to be set, so that an interruption loses none."""
    return server.private_folder() + "/res_discovery/pending_values.json"


def plan_changes(plan: Plan, vnodes: List[Vnode], wanted: Changes, summary: str) -> None:
    changes = _possible(plan, vnodes, wanted)
    script = commands(changes)
    if script:
        in_bulk = len(script) > FEW and len(script) * len(vnodes) > AFFORDABLE
        run = (lambda: _in_bulk(vnodes, changes)) if in_bulk else (lambda: _one_by_one(script))
        plan.steps.append(Action(script, run))
        plan.summary.append(summary)


def plan_resumption(plan: Plan) -> None:
    if os.path.exists(journal_path()):
        plan.steps.append(Action([], _set_pending))
        plan.summary.append("put back the values that an interrupted command had unset")


def plan_saving(plan: Plan, vnodes: List[Vnode]) -> None:
    """Makes the server save what hooks have set: it saves a whole vnode after any unset."""
    for name in ("walltime", "cput", "pcput"):
        if vnodes and not any(name in vnode.available for vnode in vnodes):
            plan.attempt(f"unset node @default resources_available.{name}")
            return


def commands(changes: Changes) -> List[str]:
    script: List[str] = []
    last: List[str] = []  # An indirect value comes last, because its target must be there.
    for vnode, texts in changes.items():
        unset = [f"resources_available.{k}" for k, text in texts.items() if text is None]
        script += [f"unset node {vnode} {','.join(unset)}"] if unset else []
        for name, text in texts.items():
            if text is not None:
                command = f"set node {vnode} resources_available.{name}={server.quote(text)}"
                (last if is_indirect(text) else script).append(command)
    return script + last


def _possible(plan: Plan, vnodes: List[Vnode], wanted: Changes) -> Changes:
    """Keeps the changes that are needed and that qmgr can make. The plan tells of the others."""
    pointers = {(k, v) for vnode in vnodes for k, v in vnode.available.items() if is_indirect(v)}
    changes: Changes = {}
    for vnode in vnodes:
        for name, text in wanted.get(vnode.name, {}).items():
            if text == vnode.available.get(name):
                continue
            if text is None and (name, "@" + vnode.name) in pointers:
                plan.warnings.append(f"{name} stays on {vnode.name}: other vnodes point at it")
            elif not _is_writable(vnode.name, name, text):
                plan.manual.append(f"qmgr cannot set {name!a} on {vnode.name!a} to {text!a}")
            else:
                changes.setdefault(vnode.name, {})[name] = text
    return changes


def _is_writable(vnode: str, name: str, text: Optional[str]) -> bool:
    has_names = server.is_plain_name(vnode) and server.is_plain_name(name)
    return has_names and (text is None or server.quote(text) is not None)


def _one_by_one(script: List[str]) -> None:
    with Progress("changing the nodes' values") as progress:
        for start in range(0, len(script), _BATCH):
            progress.detail = f": {start} of {len(script)} commands"
            server.run_script(script[start : start + _BATCH], {})


def _in_bulk(vnodes: List[Vnode], changes: Changes) -> None:
    asked = [pair for texts in changes.values() for pair in texts.items()]
    # These go one by one: they are indirect somewhere, or have a value that could not be put back.
    slow = {name for name, text in asked if text and is_indirect(text)}
    for name in {name for name, _ in asked}:
        if not all(can_be_set_again(vnode, name) for vnode in vnodes if name in vnode.available):
            slow.add(name)
    unset = {name for name, text in asked if text is None} - slow
    values: Changes = {}
    for vnode in vnodes:
        # The unset reaches every vnode, so a value that must stay is set again.
        after = {k: vnode.available.get(k) for k in unset}
        after.update(changes.get(vnode.name, {}))
        values[vnode.name] = {k: text for k, text in after.items() if text and k not in slow}
    with _set_afterwards(values):
        if unset:
            names = ",".join(f"resources_available.{name}" for name in sorted(unset))
            with Progress("unsetting the nodes' values"):
                server.run_script([f"unset node @default {names}"], {})
    rest = {v: {k: texts[k] for k in texts if k in slow} for v, texts in changes.items()}
    _one_by_one(commands(rest))


def can_be_set_again(vnode: Vnode, name: str) -> bool:
    """Tells whether a value could be set again, after its resource is unset on every vnode."""
    text = vnode.available[name]
    return not is_indirect(text) and _is_writable(vnode.name, name, text)


def values_restored_after(holders: List[Vnode], name: str) -> ContextManager[None]:
    """Lets a `with` block unset a resource, and puts these vnodes' values back after it."""
    return _set_afterwards({vnode.name: {name: vnode.available[name]} for vnode in holders})


@contextlib.contextmanager
def _set_afterwards(values: Changes) -> Iterator[None]:
    os.makedirs(os.path.dirname(journal_path()), 0o700, exist_ok=True)
    replace_file(journal_path(), json.dumps({"values": values}).encode(), in_place=True)
    try:
        yield
    finally:
        _set_pending(overwrite=True)


def _set_pending(overwrite: bool = False) -> None:
    """Sets the journal's values. Without `overwrite`, one that someone has set since stays."""
    with open(journal_path(), encoding="utf-8") as file:
        missing = _missing(json.load(file)["values"], overwrite)
    _delete_hook()
    if missing:
        if len(commands(missing)) > FEW:
            with Progress("setting the nodes' values"), contextlib.suppress(CommandError):
                _run_hook(missing)
            _delete_hook()
        _one_by_one(commands(_missing(missing)))
    os.unlink(journal_path())


def _missing(values: Changes, overwrite: bool = True) -> Changes:
    """Gives the values that the server lacks. An indirect one stays, as a hook would crash PBS."""
    found: Changes = {}
    defined = server.definitions()
    for vnode in server.read_vnodes():
        for name, text in values.get(vnode.name, {}).items():
            present = vnode.available.get(name, "")
            may_write = not present or (overwrite and not is_indirect(present))
            if present != text and may_write and name.lower() in defined:
                found.setdefault(vnode.name, {})[name] = text
    return found


def _run_hook(values: Changes) -> None:
    trigger = journal_path() + ".go"
    types = {name: found.get("type") for name, found in server.definitions().items()}
    replace_file(trigger, json.dumps({"values": values, "types": types}).encode(), in_place=True)
    creation = [
        f"create hook {HOOK} enabled=false",
        f"set hook {HOOK} event=periodic",
        f"set hook {HOOK} freq=1",
        f"set hook {HOOK} alarm={HOOK_SECONDS}",
        f"import hook {HOOK} application/x-python default {HOOK}.PY",
        f"set hook {HOOK} enabled=true",
    ]
    server.run_script(creation, {f"{HOOK}.PY": _SCRIPT.format(trigger=trigger).encode()})
    give_up = time.monotonic() + HOOK_SECONDS
    while os.path.exists(trigger) and time.monotonic() < give_up:
        time.sleep(POLL_SECONDS)
    # The server takes all of a run's values at once.
    for _ in range(_SETTLING_POLLS):
        time.sleep(POLL_SECONDS)
        if _missing(values) != values:
            return


def _delete_hook() -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(journal_path() + ".go")
    if HOOK in server.listing("hook"):
        server.run_script([f"delete hook {HOOK}"], {})
