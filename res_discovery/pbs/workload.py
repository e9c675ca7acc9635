"""Lists what jobs, reservations, queues and the server ask of the nodes, and how to correct it."""

import re
import shlex
from typing import Collection, Dict, FrozenSet, Iterator, List, NamedTuple, Optional, Tuple

from ..model import packed
from ..model.resources import MATCH
from ..system.progress import Progress
from . import select_spec, server
from .server import Attributes

# Who can ask.
JOB, RESERVATION, QUEUE, SERVER = "job", "reservation", "queue", "server"
_DEFAULTS = ("default_chunk", "resources_default")
_LIMITS = ("resources_min", "resources_max")
_STATES_THAT_NEED_NO_NODES = ("E", "F", "M", "X")

# A resource's name, and the value that is asked of it, if any.
_Term = Tuple[str, Optional[str]]


class Demand(NamedTuple):
    """One resource that one attribute of a job, a reservation, a queue or the server names."""

    kind: str
    owner: str
    attribute: str
    text: str  # All of that attribute.
    resource: str  # In lower case.
    value: Optional[str]  # None where it asks for no value, as in grouping by the resource.
    state: str = ""  # Of a job.
    queue: str = ""  # Of a job or a reservation, as is `place`.
    place: str = ""
    is_in_a_word: bool = False  # It is a term of a word of `discovery_match`.
    by_default: FrozenSet[str] = frozenset()  # The names that only defaults put into the select.

    def __str__(self) -> str:
        if self.attribute == "select" or self.is_in_a_word:
            return select_spec.term(self.resource, self.value or "")
        return f"{self.attribute}={self.text}"

    def is_default(self) -> bool:
        return self.kind in (QUEUE, SERVER)


def defaults() -> Dict[Tuple[str, str], Attributes]:
    """Return the attributes of the server and of each queue, by kind and name."""
    owners = {}
    for name, attributes in server.qstat("-B"):
        owners[SERVER, name] = attributes
    for name, attributes in server.qstat("-Q"):
        owners[QUEUE, name] = attributes
    return owners


def demands(names: Collection[str]) -> List[Demand]:
    """List the present demands that name one of these resources, each once."""
    wanted = {name.lower() for name in names}
    if not wanted:
        return []
    with Progress("reading the jobs and queues"):
        matching = [demand for demand in _all(with_history=False) if demand.resource in wanted]
    return list(dict.fromkeys(matching))


def with_history() -> List[Demand]:
    """List what anything asks for, and what each job in the history did."""
    with Progress("reading the jobs and their history"):
        return list(_all(with_history=True))


def job_count() -> int:
    """Count the jobs that the server has, with those in its history."""
    return sum(int(attributes.get("total_jobs", 0)) for _, attributes in server.qstat("-B"))


def _all(with_history: bool) -> Iterator[Demand]:
    has_history = False
    for (kind, name), attributes in defaults().items():
        if attributes.get("job_history_enable") == "True":
            has_history = True
        yield from of_defaults(kind, name, attributes)
    for name, attributes in server.reservations().items():
        yield from _of_request(RESERVATION, name, attributes)
    # qstat refuses -x where the server keeps no history.
    jobs = server.qstat("-x") if with_history and has_history else server.qstat()
    for name, attributes in jobs:
        if with_history or attributes.get("job_state") not in _STATES_THAT_NEED_NO_NODES:
            yield from _of_request(JOB, name, attributes)


def of_defaults(kind: str, owner: str, attributes: Attributes) -> Iterator[Demand]:
    """Yield the demands in the defaults and limits of a queue or of the server."""
    for attribute, text in attributes.items():
        for name, value in _terms_of_default(attribute, text):
            yield Demand(kind, owner, attribute, text, name.lower(), value)


def _terms_of_default(attribute: str, text: str) -> List[_Term]:
    if attribute == "node_group_key":
        return [(name.strip(), None) for name in text.split(",")]
    section, _, resource = attribute.partition(".")
    if resource and section in _LIMITS:
        return [(resource, None)]
    if resource and section in _DEFAULTS:
        return _terms(resource, text)
    return []


def _of_request(kind: str, owner: str, attributes: Attributes) -> Iterator[Demand]:
    listed = server.resources_under(attributes, "Resource_List")
    # The scheduler's select has the defaults in it.
    select = attributes.get("schedselect") or listed.get("select", "")
    in_chunks = {name for name, _ in _terms("select", select)}
    asked = {name: text for name, text in listed.items() if name not in in_chunks}
    asked["select"] = select
    own = {name.lower() for name, _ in _terms("select", listed.get("select", select))}
    by_default = frozenset(name for name in in_chunks if name.lower() not in own)
    state = attributes.get("job_state", "")
    queue = attributes.get("queue", "")
    place = asked.get("place", "")
    for attribute, text in asked.items():
        for name, value in _terms(attribute, text):
            demand = Demand(kind, owner, attribute, text, name.lower(), value, state, queue, place)
            demand = demand._replace(by_default=by_default)
            yield demand
            if demand.resource == MATCH.name:
                for inner, wanted in packed.split(value or ""):
                    yield demand._replace(resource=inner.lower(), value=wanted, is_in_a_word=True)


def _terms(name: str, text: str) -> List[_Term]:
    """Return the resources that `-l name=text` names."""
    if name == "place":
        return [(key, None) for key in re.findall(r"group=([\w-]+)", text)]
    if name != "select":
        return [(name, text)]
    try:
        chunks = select_spec.parse(text)
    except ValueError:
        return []
    terms: List[_Term] = []
    for chunk in chunks:
        terms += chunk.terms.items()
    return terms


def commands_to_mend(corrections: Dict[Demand, str]) -> List[str]:
    """Return shell commands that give each demand its new value. A reservation's cannot change."""
    # One attribute, such as a select, can have several corrections.
    texts: Dict[Tuple[str, str, str], str] = {}
    left_to_defaults: Dict[Tuple[str, str, str], Collection[str]] = {}
    for demand, value in corrections.items():
        key = (demand.kind, demand.owner, demand.attribute)
        texts[key] = _corrected(demand, texts.get(key, demand.text), value)
        if demand.attribute == "select":
            names = left_to_defaults.get(key, demand.by_default)
            left_to_defaults[key] = [name for name in names if name.lower() != demand.resource]
    # PBS adds the defaults again. As the job's own terms, they would outlast the gate or a qmove.
    for key, names in left_to_defaults.items():
        chunks = select_spec.parse(texts[key])
        texts[key] = select_spec.join(chunk.without(*names) for chunk in chunks)

    commands = []
    jobs_by_request: Dict[str, List[str]] = {}
    for (kind, owner, attribute), text in texts.items():
        if kind == JOB:
            jobs_by_request.setdefault(f"{attribute}={text}", []).append(owner)
        elif kind != RESERVATION and server.is_plain_name(owner) and server.quote(text):
            target = f"queue {owner}" if kind == QUEUE else "server"
            commands.append(server.as_shell(f"set {target} {attribute}={server.quote(text)}"))
    for request, jobs in jobs_by_request.items():
        commands.append(" ".join(map(shlex.quote, ["qalter", "-l", request, *jobs])))
    return commands


def _corrected(demand: Demand, text: str, value: str) -> str:
    """Return the attribute's `text` with `value` in place of the demand's."""
    if not demand.attribute.endswith("select"):
        return value
    chunks = select_spec.parse(text)
    for chunk in chunks:
        for name, present in chunk.terms.items():
            if name.lower() == demand.resource and present == demand.value:
                chunk.terms[name] = value
    return select_spec.join(chunks)
