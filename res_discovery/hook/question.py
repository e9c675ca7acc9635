"""Asks the server what it has, before a host sends values. A quiet run never gets here."""

import time

from ..model.resources import INSTALLATION, NGPUS, ByName
from ..model.values import LONG, text_of_pbs_value
from ..system import supervisor
from ..system.hints import Any, Dict, List, NamedTuple, Optional
from ..system.text import whole_number

# A node is down while its startup hook runs.
MOST_SECONDS = 3.0
# For when a probe has used up the run's `timeout`.
LEAST_SECONDS = 0.25
# A MoM tells the server its vnodes' `sharing` only after the first runs of this hook have begun.
QUESTIONS_AFTER_A_START = 3
# PBS makes a connection for each vnode. Past this many, one listing of the cluster costs less.
_ASKED_ONE_BY_ONE = 32
_EXCLUSIVE = ("default_excl", "default_exclhost", "force_excl", "force_exclhost")

# For each vnode, the text of each resource.
Placement = Dict[str, Dict[str, str]]


class Answer(NamedTuple):
    # The text of the server's `discovery_install`. It is empty once the hook has been removed.
    installation: str
    # It lacks the vnodes that the server does not know.
    values: Dict[str, ByName[str]]
    # The `sharing` of each vnode that the server gives to one job at a time, such as `force_excl`.
    sharing: Dict[str, str] = {}

    def value(self, vnode: str, name: str) -> str:
        """Return the text of a vnode's resource, which is empty if it has none."""
        if vnode in self.values and name in self.values[vnode]:
            return self.values[vnode][name]
        return ""


class OnServer(NamedTuple):
    """What the site has set for this host, as of the server's last answer."""

    ngpus_on_server: int = 0
    sharing: Dict[str, str] = {}
    # How many more runs ask for `sharing`, after a start of the MoM.
    questions_left: int = 0

    def after(self, answer: Answer) -> "OnServer":
        counts = [whole_number(texts.get(NGPUS)) or 0 for texts in answer.values.values()]
        return self._replace(ngpus_on_server=sum(counts), sharing=answer.sharing)


def ask(pbs: Any, vnodes: List[str], types: ByName[str], deadline: float) -> Optional[Answer]:
    """Return the answer, or None if the server is down, is stalled, or refuses this host."""
    now = time.monotonic()
    seconds = min(max(deadline - now, LEAST_SECONDS), MOST_SECONDS)
    # In a helper process, since PBS's call can block for ever.
    (result,) = supervisor.run_tasks([lambda: _read(pbs, vnodes, types)], now + seconds)
    if isinstance(result, Answer):
        return result
    return None


def _read(pbs: Any, names: List[str], types: ByName[str]) -> Optional[Answer]:
    server = pbs.server()
    if server is None:
        return None
    installation = getattr(server.resources_available, INSTALLATION.name, None) or ""
    if len(names) > _ASKED_ONE_BY_ONE:
        vnodes = {vnode.name: vnode for vnode in server.vnodes() if vnode.name in names}
    else:
        vnodes = {name: server.vnode(name) for name in names}
    exclusive = {getattr(pbs, "ND_" + name.upper()): name for name in _EXCLUSIVE}
    values, sharing = {}, {}
    for name, vnode in vnodes.items():
        if vnode is None:
            continue
        values[name] = _texts(vnode, types)
        if vnode.sharing in exclusive:
            sharing[name] = exclusive[vnode.sharing]
    if not values:
        return None
    return Answer(str(installation), values, sharing)


def _texts(vnode: Any, types: ByName[str]) -> ByName[str]:
    available, texts = vnode.resources_available, {}
    for name in available.keys():  # noqa: SIM118
        if name in types or name == NGPUS:  # PBS Professional has that one built in.
            texts[name] = text_of_pbs_value(available[name], types.get(name, LONG))
    return ByName(texts)
