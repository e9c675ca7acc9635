"""The steps that define resources, change a type, delete definitions, and have the MoMs forget."""

import contextlib
import os
import re
import time
from collections import defaultdict
from typing import Collection, Dict, Iterable, List, Optional, Set

from ...model.resources import MATCH, STAMP, UNSAVED, WHOLE_AS_STRING, ByName, Resource
from ...model.values import ARRAY, FLOAT, LONG, STRING
from ...pbs import paths, sched_config, server, workload
from ...pbs.definitions import is_compatible
from ...pbs.node_sets import few
from ...pbs.server import Attributes
from ...pbs.workload import Demand
from ...system.errors import CommandError
from ...system.files import replace_file
from ...system.progress import Progress
from ..cluster.model import BLANK
from ..wording import abridge, count
from . import node_values
from .backup import Backup, Values
from .plan import Attempt, Call, Pause, Plan, Step
from .site import Site

# The changes of type after which every value means what it did.
WIDENINGS = ((STRING, ARRAY), (LONG, FLOAT))
RESTART = "restart pbs_mom on each host, which keeps the old type until then (-p keeps its jobs)"
# The server sends hosts new definitions a second late, and the hook skips what is not defined.
_DEFINITIONS_DELAY = 2.5
_ALWAYS_OURS = (STAMP.name, MATCH.name, UNSAVED.name)
_HIDDEN_BY_A_STRING = {"gpu_cap": "compute_70", "os": "el9", "osfamily": "redhat on Rocky"}


class Define(Step):
    """Defines those of the resources that the server lacks."""

    def __init__(self, site: Site, resources: List[Resource]) -> None:
        super().__init__()
        missing = [resource for resource in resources if resource.name not in site.definitions]
        self.names = [resource.name for resource in missing]
        if missing:
            self.actions += [*map(server.creation, missing), Pause(_DEFINITIONS_DELAY)]
            self.summary.append(f"define {count(len(missing), 'resource')}")

    def note_in(self, backup: Backup) -> None:
        backup.added_resources = list(dict.fromkeys(backup.added_resources + self.names))


class CompareDefinition(Step):
    """Warns if the site has defined a resource otherwise than the hook would. It stays so."""

    def __init__(self, resource: Resource, definition: Attributes, is_single: bool) -> None:
        super().__init__()
        self.resource = resource
        self.type_problem = type_problem(resource, definition, is_single)
        self.flag_problem = flag_problem(resource, definition)
        for problem in (self.type_problem, self.flag_problem):
            if problem:
                self.warnings.append(f"{problem}; `res-discovery doctor` has the fix")


def type_problem(resource: Resource, definition: Attributes, is_single: bool) -> Optional[str]:
    """Say what the site's type costs, if anything. `is_single` is the config's `single_value`."""
    name = resource.name
    defined = definition.get("type", "")
    if not is_compatible(resource.kind, defined):
        return f"{name} is a {defined}, not a {resource.kind}, so the hook skips it"
    if resource.kind == FLOAT and defined == LONG:
        return f"{name} is a long, so the hook skips a value with a fraction"
    is_meant = is_single or resource.id in WHOLE_AS_STRING
    if resource.kind == ARRAY and defined == STRING and not is_meant:
        hidden = _HIDDEN_BY_A_STRING.get(resource.id, "all but its first value")
        return f"{name} is a plain string, which hides {hidden} (single_value accepts that)"
    return None


def flag_problem(resource: Resource, definition: Attributes) -> Optional[str]:
    flags = definition.get("flag", "")
    # `m` only adds that hosts see a request, and a site may total its GPUs over queues with `q`.
    harmless = {"m", "q"} if "n" in resource.flag else {"m"}
    if set(resource.flag) <= set(flags) <= harmless.union(resource.flag):
        return None
    return f"{resource.name} has flag={flags or '(none)'}, and needs flag={resource.flag}"


class TypeMustStay(Exception):
    """A resource cannot be given another type. The text says why, and nothing has changed."""


class ChangeType(Step):
    """Gives a resource the type that the hook needs, and keeps its values. Raises TypeMustStay."""

    def __init__(self, site: Site, resource: Resource) -> None:
        super().__init__()
        name = resource.name
        if site.types[name] == resource.kind:
            return
        holders = [vnode for vnode in site.vnodes if name in vnode.available]
        if holders and (site.types[name], resource.kind) not in WIDENINGS:
            where = few([vnode.name for vnode in holders])
            raise TypeMustStay(
                f'its values on {where} would change their meaning; use "rename" in the config'
            )
        fragile = [vnode.name for vnode in holders if not node_values.can_be_set_again(vnode, name)]
        if fragile:
            raise TypeMustStay(
                f"its value on {few(fragile)} is indirect, or is not one that qmgr can set"
            )
        # Neither grouping by a resource nor naming it in a word holds its type.
        demands = [demand for demand in site.demands([name]) if demand.value is not None]
        demands = [demand for demand in demands if not demand.is_in_a_word]
        if demands:
            users = dict.fromkeys(f"{demand.kind} {demand.owner}" for demand in demands)
            raise TypeMustStay(f"PBS refuses while it is used by {abridge(list(users))}")

        self._values: node_values.Changes = {
            vnode.name: {name: vnode.available[name]} for vnode in holders
        }
        self._unset = node_values.unset_everywhere([name])
        self._command = f"set resource {name} type={resource.kind}"
        shown = [self._command]
        if holders:
            shown = [self._unset, self._command, *node_values.commands(self._values)]
        self.actions.append(Call(self._change, shown))
        kept = count(len(holders), "value")
        self.summary.append(f"make {name} a {resource.kind}, with its {kept}")
        self.warnings.append(RESTART)

    def _change(self, _: Plan) -> None:
        # PBS looks at the nodes last, so a first try shows whether anything else is in the way.
        refusal = _refusal_of([self._command])
        if refusal and "busy on node" in refusal:
            with node_values.set_afterwards(self._values):
                refusal = _refusal_of([self._unset, self._command])
        if refusal and "busy on job" in refusal:
            refusal = "PBS refuses while a job asks for it, even one in the history (`qstat -x`)"
        if refusal:
            raise TypeMustStay(refusal)


def _refusal_of(commands: List[str]) -> Optional[str]:
    """Run the commands, and return PBS's reason if it refuses one."""
    try:
        server.run_script(commands, {})
    except CommandError as error:
        return server.reason(error)
    return None


class Delete(Step):
    """Deletes definitions, where that takes nothing of the site's with it.

    PBS would silently drop a default or a node's value with them. `own` has the hook's values.
    """

    def __init__(self, site: Site, names: List[str], demands: List[Demand], own: Values) -> None:
        super().__init__()
        holders = defaultdict(list)
        for vnode in site.vnodes:
            for name in vnode.available.keys() & names:
                text = vnode.available[name]
                is_ours = name in _ALWAYS_OURS or text == own.get(vnode.name, {}).get(name)
                if not is_ours and text not in BLANK:
                    holders[name].append(vnode.name)
        users: ByName[List[str]] = ByName({name: [] for name in names})
        for name, vnodes in holders.items():
            users[name].append(f"your values on {few(vnodes)}")
        for scheduler in site.schedulers:
            for name in sched_config.sort_keys(scheduler.text or ""):
                if name in users:
                    users[name].append(f"a sort key in {scheduler.path}")
        for demand in demands:
            if demand.is_default():
                users[demand.resource].append(_user(demand))
        # What needs a step by hand comes first. The rest is free once some jobs have gone.
        names = sorted(names, key=lambda name: not users[name])
        for demand in demands:
            if not demand.is_default():
                users[demand.resource].append(_user(demand))

        # The resources that must stay, each with the reason.
        self.in_use: Dict[str, str] = {}
        self.deleted = []
        for name in names:
            if users[name]:
                self.in_use[name] = "used by " + abridge(list(dict.fromkeys(users[name])), 4)
            else:
                self.deleted.append(name)
        for name in filter(server.is_plain_name, self.deleted):
            self.actions.append(Attempt(f"delete resource {name}"))

    def still_defined(self, plan: Plan) -> Dict[str, str]:
        """Return each resource that stays, with the reason, as far as the plan has been applied."""
        staying = dict(self.in_use)
        for name in self.deleted:
            refusal = plan.refused.get(f"delete resource {name}")
            if refusal and "busy on job" in refusal:
                staying[name] = (
                    "asked for by a job, or by one in the history, which PBS keeps for "
                    "job_history_duration"
                )
            elif refusal:
                staying[name] = refusal
        return staying


def _user(demand: Demand) -> str:
    owner = "the server" if demand.kind == workload.SERVER else f"{demand.kind} {demand.owner}"
    return f"{demand.attribute} of {owner}" if demand.is_default() else owner


# A MoM remembers each value that a hook has set, and sends it to a restarted server whose vnode has
# none. It forgets a resource when the server sends it definitions without that name. Two things get
# in the way:
#
# - The server sends no empty file, so a spare resource is defined meanwhile.
# - Some resources must stay defined. A tab after such a name hides it from that comparison alone.

_SPARE = "discovery_forget"
_CREATE_SPARE = f"create resource {_SPARE} type=string"
_DELETE_SPARE = f"delete resource {_SPARE}"
_POLL_SECONDS = 0.25
_POLLS_FOR_THE_SERVER = 40
_POLLS_FOR_THE_HOSTS = 480


def forgetting(names: Collection[str], meanwhile: Iterable[Step] = ()) -> List[Step]:
    """Return the steps that have the MoMs forget these resources. They may be deleted meanwhile."""
    if not names:
        return list(meanwhile)
    begin = Step([Call(lambda plan: _hide_from_the_moms(names, plan), [_CREATE_SPARE])])
    end = Step([Call(_end_forgetting, [_DELETE_SPARE])])
    return [begin, *meanwhile, end]


class EndForgetting(Step):
    """Finishes that, if a command was interrupted in the middle of it."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        if _SPARE in site.definitions:
            self.actions.append(Call(_end_forgetting, [_DELETE_SPARE]))
            self.summary.append(f"delete {_SPARE}, which an interrupted command had left")


def _hide_from_the_moms(names: Collection[str], plan: Plan) -> None:
    hidden = {name.lower() for name in names}
    lines = []
    for line in _read_resourcedef().splitlines(keepends=True):
        if line.partition(" ")[0].lower() in hidden:
            line = line.replace(" ", "\t", 1)
        lines.append(line)
    _write_resourcedef("".join(lines))
    server.run_script([_CREATE_SPARE], {})
    late = _wait_for_the_hosts()
    if late:
        plan.manual.append(
            f"These hosts are up, but have not taken the new definitions: {few(late)}. Restart "
            "their MoMs (pbs_mom -p keeps running jobs), or the server's next restart brings "
            "their old values back."
        )


def _end_forgetting(_: Plan) -> None:
    _write_resourcedef(re.sub(r"(?m)^(\S+)\t(?=type=)", r"\1 ", _read_resourcedef()))
    server.run_script([f"set resource {_SPARE} type=string"], {})  # Any change has the file sent.
    _wait_for_the_hosts()
    server.run_script([_DELETE_SPARE], {})


def _read_resourcedef() -> str:
    return _read(paths.server_definitions(server.private_folder()))


def _write_resourcedef(text: str) -> None:
    if text != _read_resourcedef():
        path = paths.server_definitions(server.private_folder())
        replace_file(path, text.encode("latin-1"), in_place=True)


def _read(path: str) -> str:
    """Return a file's text. PBS deletes a file of definitions instead of leaving it empty."""
    with contextlib.suppress(FileNotFoundError), open(path, encoding="latin-1") as file:
        return file.read()
    return ""


def _wait_for_the_hosts() -> List[str]:
    """Return the hosts that are up, and have not confirmed the present definitions in time."""
    up = {_short(vnode.host_name()) for vnode in server.read_vnodes() if not vnode.is_down()}
    with Progress("waiting for the hosts to take the definitions"):
        if not _wait_for_the_server():
            return sorted(up)
        for _ in range(_POLLS_FOR_THE_HOSTS):
            time.sleep(_POLL_SECONDS)
            if up.isdisjoint(_hosts_still_to_confirm()):
                return []
    return sorted(up & _hosts_still_to_confirm())


def _wait_for_the_server() -> bool:
    """Return whether it has begun to send the definitions in time.

    A second after a change, it copies the file to the folder from which it serves the hosts.
    """
    copy = paths.mom_definitions(server.private_folder())
    for _ in range(_POLLS_FOR_THE_SERVER):
        if _read(copy) == _read_resourcedef():
            return True
        time.sleep(_POLL_SECONDS)
    return False


def _hosts_still_to_confirm() -> Set[str]:
    # The server adds a line `HOST:PORT FILE ACTION ID` at each step. Action 0 means done.
    actions = {}
    for line in _read(os.path.join(server.private_folder(), "hooks/tracking.TR")).splitlines():
        words = line.split()
        if len(words) > 2 and words[1] == "resourcedef":
            actions[words[0]] = words[2]
    return {_short(mom.partition(":")[0]) for mom, action in actions.items() if action != "0"}


def _short(host: str) -> str:
    return host.partition(".")[0].lower()
