"""Changes values on many vnodes, in time that grows linearly.

OpenPBS 23.06 saves every vnode after each qmgr command on one. So many changes are made by one
`unset node @default`, and one run of a server hook that sets the rest and is then deleted.
"""

import contextlib
import json
import os
import time
from typing import Dict, Iterator, List, Optional, Set, Tuple

from ...model.values import is_indirect
from ...pbs import server
from ...pbs.nodes import Vnode
from ...system.errors import CommandError
from ...system.files import replace_file
from ...system.progress import Progress
from .plan import Attempt, Call, Step

# For each vnode, the text that each resource is to have. None unsets it.
Changes = Dict[str, Dict[str, Optional[str]]]

HOOK = "res_discovery_values"
# Plain qmgr is fast enough for a few commands, or while commands times vnodes is affordable.
_FEW_COMMANDS = 10
_AFFORDABLE = 20_000
_COMMANDS_IN_A_SCRIPT = 25
_HOOK_SECONDS = 300
_POLL_SECONDS = 0.5
_SETTLING_POLLS = 20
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


class SetValues(Step):
    """Makes those of the changes that are needed, and tells of any that qmgr cannot make."""

    def __init__(self, vnodes: List[Vnode], wanted: Changes, summary: str) -> None:
        super().__init__()
        if not any(wanted.values()):
            return
        changes = self._possible(vnodes, wanted)
        script = commands(changes)
        if not script:
            return
        if len(script) > _FEW_COMMANDS and len(script) * len(vnodes) > _AFFORDABLE:
            self.actions.append(Call(lambda _: _change_in_bulk(vnodes, changes), script))
        else:
            self.actions.append(Call(lambda _: _run_in_batches(script), script))
        self.summary.append(summary)

    def _possible(self, vnodes: List[Vnode], wanted: Changes) -> Changes:
        pointers: Set[Tuple[str, str]] = set()
        for vnode in vnodes:
            pointers.update(pair for pair in vnode.available.items() if is_indirect(pair[1]))
        changes: Changes = {}
        for vnode in vnodes:
            for name, text in wanted.get(vnode.name, {}).items():
                if text == vnode.available.get(name):
                    continue
                if text is None and (name, "@" + vnode.name) in pointers:
                    self.warnings.append(f"{name} stays on {vnode.name}: other vnodes point at it")
                elif not _is_writable(vnode.name, name, text):
                    self.manual.append(f"qmgr cannot set {name!a} on {vnode.name!a} to {text!a}")
                else:
                    changes.setdefault(vnode.name, {})[name] = text
        return changes


class SetPendingValues(Step):
    """Puts back the values that an interrupted command has left in the journal."""

    def __init__(self) -> None:
        super().__init__()
        if os.path.exists(_journal_path()):
            self.actions.append(Call(lambda _: _set_pending(overwrite=False)))
            self.summary.append("put back the values that an interrupted command had unset")


class SaveValues(Step):
    """Makes the server save what hooks have set. It saves a whole vnode after any unset."""

    def __init__(self, vnodes: List[Vnode]) -> None:
        super().__init__()
        for name in ("walltime", "cput", "pcput"):
            if vnodes and not any(name in vnode.available for vnode in vnodes):
                self.actions.append(Attempt(unset_everywhere([name])))
                break


def commands(changes: Changes) -> List[str]:
    """Return the qmgr commands that make the changes one vnode at a time."""
    script = []
    indirect = []  # These come last, because their targets must be there.
    for vnode, texts in changes.items():
        unset = [f"resources_available.{name}" for name, text in texts.items() if text is None]
        if unset:
            script.append(f"unset node {vnode} {','.join(unset)}")
        for name, text in texts.items():
            if text is None:
                continue
            command = f"set node {vnode} resources_available.{name}={server.quote(text)}"
            if is_indirect(text):
                indirect.append(command)
            else:
                script.append(command)
    return script + indirect


def names_unset(changes: Changes) -> Set[str]:
    """Name the resources that are unset on some vnode."""
    names: Set[str] = set()
    for texts in changes.values():
        names.update(name for name, text in texts.items() if text is None)
    return names


def unset_everywhere(names: List[str]) -> str:
    return "unset node @default " + ",".join(f"resources_available.{name}" for name in names)


def can_be_set_again(vnode: Vnode, name: str) -> bool:
    """Say whether a value could be set again, after its resource is unset on every vnode."""
    text = vnode.available[name]
    return not is_indirect(text) and _is_writable(vnode.name, name, text)


def _is_writable(vnode: str, name: str, text: Optional[str]) -> bool:
    has_plain_names = server.is_plain_name(vnode) and server.is_plain_name(name)
    return has_plain_names and (text is None or server.quote(text) is not None)


def _run_in_batches(script: List[str]) -> None:
    with Progress("changing the nodes' values") as progress:
        for start in range(0, len(script), _COMMANDS_IN_A_SCRIPT):
            progress.detail = f": {start} of {len(script)} commands"
            server.run_script(script[start : start + _COMMANDS_IN_A_SCRIPT], {})


def _change_in_bulk(vnodes: List[Vnode], changes: Changes) -> None:
    asked = [pair for texts in changes.values() for pair in texts.items()]
    # These go one by one: they are indirect somewhere, or have a value that could not be put back.
    slow = {name for name, text in asked if text and is_indirect(text)}
    for name in {name for name, _ in asked}:
        if not all(can_be_set_again(vnode, name) for vnode in vnodes if name in vnode.available):
            slow.add(name)
    to_unset = sorted(names_unset(changes) - slow)

    to_set: Changes = {}
    for vnode in vnodes:
        # The unset reaches every vnode, so a value that must stay is set again.
        after = {name: vnode.available.get(name) for name in to_unset}
        after.update(changes.get(vnode.name, {}))
        to_set[vnode.name] = {
            name: text for name, text in after.items() if text and name not in slow
        }
    with set_afterwards(to_set):
        if to_unset:
            with Progress("unsetting the nodes' values"):
                server.run_script([unset_everywhere(to_unset)], {})

    rest = {}
    for vnode_name, texts in changes.items():
        rest[vnode_name] = {name: text for name, text in texts.items() if name in slow}
    _run_in_batches(commands(rest))


# The journal has the values that are still to be set, so that an interruption loses none.


def _journal_path() -> str:
    return server.private_folder() + "/res_discovery/pending_values.json"


def _trigger_path() -> str:
    """Name the file that has the hook's task. The hook deletes it, and so runs only once."""
    return _journal_path() + ".go"


@contextlib.contextmanager
def set_afterwards(values: Changes) -> Iterator[None]:
    """Set these values after a `with` block, which may unset their resources everywhere."""
    os.makedirs(os.path.dirname(_journal_path()), 0o700, exist_ok=True)
    replace_file(_journal_path(), json.dumps({"values": values}).encode(), in_place=True)
    try:
        yield
    finally:
        _set_pending(overwrite=True)


def _set_pending(overwrite: bool) -> None:
    """Set the journal's values. Without `overwrite`, one that someone has set since stays."""
    with open(_journal_path(), encoding="utf-8") as file:
        missing = _missing(json.load(file)["values"], overwrite)
    _delete_hook()
    if len(commands(missing)) > _FEW_COMMANDS:
        with Progress("setting the nodes' values"), contextlib.suppress(CommandError):
            _run_hook(missing)
        _delete_hook()
    if missing:  # qmgr sets whatever the hook has not.
        _run_in_batches(commands(_missing(missing)))
    os.unlink(_journal_path())


def _missing(values: Changes, overwrite: bool = True) -> Changes:
    """Return the values that the server lacks. An indirect one stays, as a hook would crash PBS."""
    missing: Changes = {}
    defined = server.definitions()
    for vnode in server.read_vnodes():
        for name, text in values.get(vnode.name, {}).items():
            present = vnode.available.get(name, "")
            may_write = not present or (overwrite and not is_indirect(present))
            if present != text and may_write and name in defined:
                missing.setdefault(vnode.name, {})[name] = text
    return missing


def _run_hook(values: Changes) -> None:
    task = {"values": values, "types": server.types_in(server.definitions())}
    replace_file(_trigger_path(), json.dumps(task).encode(), in_place=True)
    creation = [
        f"create hook {HOOK} enabled=false",
        f"set hook {HOOK} event=periodic",
        f"set hook {HOOK} freq=1",
        f"set hook {HOOK} alarm={_HOOK_SECONDS}",
        f"import hook {HOOK} application/x-python default {HOOK}.PY",
        f"set hook {HOOK} enabled=true",
    ]
    server.run_script(creation, {f"{HOOK}.PY": _SCRIPT.format(trigger=_trigger_path()).encode()})
    for _ in range(int(_HOOK_SECONDS / _POLL_SECONDS)):
        if not os.path.exists(_trigger_path()):
            break
        time.sleep(_POLL_SECONDS)
    # The server takes all of a run's values at once.
    for _ in range(_SETTLING_POLLS):
        time.sleep(_POLL_SECONDS)
        if _missing(values) != values:
            return


def _delete_hook() -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_trigger_path())
    if HOOK in server.listing("hook"):
        server.run_script([f"delete hook {HOOK}"], {})
