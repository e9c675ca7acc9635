"""Makes the MoMs forget the values that hooks have set for some resources.

A MoM remembers each such value, and sends it to a restarted server whose vnode has none. It forgets
a resource when the server sends it definitions without that name. Two things get in the way:

- The server sends no empty file, so a spare resource is defined meanwhile.
- Some resources must stay defined. A tab after such a name hides it from that comparison alone.
"""

import contextlib
import os
import re
import time
from typing import Collection, List, Set

from ...pbs import paths, server
from ...pbs.node_sets import few
from ...system.files import replace_file
from ...system.progress import Progress
from .plan import Action, Plan

SPARE = "discovery_forget"
_CREATE = f"create resource {SPARE} type=string"
_DELETE = f"delete resource {SPARE}"
_POLL_SECONDS = 0.25
_POLLS_FOR_THE_SERVER = 40
_POLLS_FOR_THE_HOSTS = 480


def plan_forgetting(plan: Plan, names: Collection[str]) -> None:
    """Definitions may be deleted after this step. `plan_ending` must follow."""
    plan.steps.append(Action([_CREATE], lambda: _hide(plan, names)))


def plan_ending(plan: Plan) -> None:
    plan.steps.append(Action([_DELETE], _end))


def plan_resumption(plan: Plan, definitions: server.Listing) -> None:
    if SPARE in definitions:
        plan_ending(plan)
        plan.summary.append(f"delete {SPARE}, which an interrupted command had left")


def _hide(plan: Plan, names: Collection[str]) -> None:
    hidden = {name.lower() for name in names}
    lines = []
    for line in _definitions().splitlines(keepends=True):
        if line.partition(" ")[0].lower() in hidden:
            line = line.replace(" ", "\t", 1)
        lines.append(line)
    _write_definitions("".join(lines))
    server.run_script([_CREATE], {})
    late = _wait_for_the_hosts()
    if late:
        plan.manual.append(
            f"These hosts are up, but have not taken the new definitions: {few(late)}. Restart "
            "their MoMs (pbs_mom -p keeps running jobs), or the server's next restart brings "
            "their old values back."
        )


def _end() -> None:
    _write_definitions(re.sub(r"(?m)^(\S+)\t(?=type=)", r"\1 ", _definitions()))
    server.run_script([f"set resource {SPARE} type=string"], {})  # Any change has the file sent.
    _wait_for_the_hosts()
    server.run_script([_DELETE], {})


def _definitions() -> str:
    return _read(paths.server_definitions(server.private_folder()))


def _write_definitions(text: str) -> None:
    if text != _definitions():
        path = paths.server_definitions(server.private_folder())
        replace_file(path, text.encode("latin-1"), in_place=True)


def _read(path: str) -> str:
    with contextlib.suppress(FileNotFoundError), open(path, encoding="latin-1") as file:
        return file.read()
    return ""


def _wait_for_the_hosts() -> List[str]:
    """Gives the hosts that are up, and have not confirmed the present definitions in time."""
    up = {_short(vnode.host_name()) for vnode in server.read_vnodes() if not vnode.is_down()}
    with Progress("waiting for the hosts to take the definitions"):
        if not _server_has_begun_sending():
            return sorted(up)
        for _ in range(_POLLS_FOR_THE_HOSTS):
            time.sleep(_POLL_SECONDS)
            if up.isdisjoint(_hosts_still_to_confirm()):
                return []
    return sorted(up & _hosts_still_to_confirm())


def _server_has_begun_sending() -> bool:
    """A second after a change, it copies the file to the folder from which it serves the hosts."""
    copy = paths.mom_definitions(server.private_folder())
    for _ in range(_POLLS_FOR_THE_SERVER):
        if _read(copy) == _definitions():
            return True
        time.sleep(_POLL_SECONDS)
    return False


def _hosts_still_to_confirm() -> Set[str]:
    """The server adds a line `HOST:PORT FILE ACTION ID` at each step. Action 0 means done."""
    actions = {}
    for line in _read(os.path.join(server.private_folder(), "hooks/tracking.TR")).splitlines():
        words = line.split()
        if len(words) > 2 and words[1] == "resourcedef":
            actions[words[0]] = words[2]
    return {_short(mom.partition(":")[0]) for mom, action in actions.items() if action != "0"}


def _short(host: str) -> str:
    return host.partition(".")[0].lower()
