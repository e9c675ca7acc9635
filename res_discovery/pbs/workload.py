"""What jobs, reservations, queues and the server ask of the nodes."""

import contextlib
import re
import shlex
from collections import defaultdict
from typing import Collection, Dict, Iterator, List, NamedTuple, Optional, Tuple

from ..system.progress import Progress
from . import select_spec, server

JOB, RESERVATION, QUEUE, SERVER = "job", "reservation", "queue", "server"
_DEFAULTS = re.compile(r"(?:default_chunk|resources_(?:default|min|max))\.(.+)")
_NEED_NO_NODES = ("E", "F", "M", "X")


class Demand(NamedTuple):
    kind: str
    owner: str
    attribute: str
    text: str  # all of that attribute
    resource: str  # in lower case
    value: Optional[str]  # None where it asks for no value, as in grouping by the resource
    state: str = ""  # of a job
    queue: str = ""  # of a job or a reservation, as is `place`
    place: str = ""

    def __str__(self) -> str:
        if self.attribute == "select":
            return select_spec.term(self.resource, self.value or "")
        return f"{self.attribute}={self.text}"

    def is_default(self) -> bool:
        return self.kind in (QUEUE, SERVER)


def defaults() -> Dict[Tuple[str, str], Dict[str, str]]:
    """The attributes of the server and of each queue, by kind and name."""
    return {
        (kind, name): attributes
        for kind, option in ((SERVER, "-B"), (QUEUE, "-Q"))
        for name, attributes in server.qstat(option)
    }


def demands(names: Collection[str]) -> List[Demand]:
    """Those that name one of these resources."""
    wanted = {name.lower() for name in names}
    if not wanted:
        return []
    with Progress("reading the jobs and queues"):
        return list(dict.fromkeys(each for each in _all() if each.resource in wanted))


def job_count() -> int:
    """Counts the jobs that the server has, with those in its history."""
    return sum(int(attributes.get("total_jobs", 0)) for _, attributes in server.qstat("-B"))


def with_history() -> List[Demand]:
    """Lists what anything asks for, and what each job in the history did."""
    with Progress("reading the jobs and their history"):
        return list(_all(with_history=True))


def _all(with_history: bool = False) -> Iterator[Demand]:
    has_history = False
    for (kind, name), attributes in defaults().items():
        has_history = has_history or attributes.get("job_history_enable") == "True"
        yield from of_defaults(kind, name, attributes)
    for name, attributes in server.reservations().items():
        yield from _of_request(RESERVATION, name, attributes)
    for name, attributes in server.qstat(*["-x"] if with_history and has_history else []):
        if with_history or attributes.get("job_state") not in _NEED_NO_NODES:
            yield from _of_request(JOB, name, attributes)


def of_defaults(kind: str, owner: str, attributes: Dict[str, str]) -> Iterator[Demand]:
    for attribute, text in attributes.items():
        default = _DEFAULTS.fullmatch(attribute)
        if attribute == "node_group_key":
            terms: _Terms = [(name.strip(), None) for name in text.split(",")]
        elif default and attribute.startswith(("resources_min.", "resources_max.")):
            terms = [(default.group(1), None)]
        elif default:
            terms = _terms(default.group(1), text)
        else:
            continue
        for name, value in terms:
            yield Demand(kind, owner, attribute, text, name.lower(), value)


def _of_request(kind: str, owner: str, attributes: Dict[str, str]) -> Iterator[Demand]:
    prefix = "Resource_List."
    asked = {key[len(prefix) :]: text for key, text in attributes.items() if key.startswith(prefix)}
    # The scheduler's select has the defaults in it.
    select = attributes.get("schedselect") or asked.get("select", "")
    in_chunks = {name for name, _ in _terms("select", select)}
    asked = {name: text for name, text in asked.items() if name not in in_chunks}
    more = attributes.get("job_state", ""), attributes.get("queue", ""), asked.get("place", "")
    for attribute, text in {**asked, "select": select}.items():
        for name, value in _terms(attribute, text):
            yield Demand(kind, owner, attribute, text, name.lower(), value, *more)


_Terms = List[Tuple[str, Optional[str]]]


def _terms(name: str, text: str) -> _Terms:
    if name == "place":
        return [(key, None) for key in re.findall(r"group=([\w-]+)", text)]
    if name != "select":
        return [(name, text)]
    with contextlib.suppress(ValueError):
        return [pair for chunk in select_spec.parse(text) for pair in chunk.terms.items()]
    return []


def commands_to_mend(corrections: Dict[Demand, str]) -> List[str]:
    """Shell commands that give each demand its corrected value. A reservation's cannot change."""
    texts: Dict[Tuple[str, str, str], str] = {}
    for demand, value in corrections.items():
        key = (demand.kind, demand.owner, demand.attribute)
        texts[key] = _corrected(demand, texts.get(key, demand.text), value)
    script, jobs = [], defaultdict(list)
    for (kind, owner, attribute), text in texts.items():
        if kind == JOB:
            jobs[f"{attribute}={text}"].append(owner)
        elif kind != RESERVATION and server.is_plain_name(owner) and server.quote(text):
            target = f"queue {owner}" if kind == QUEUE else "server"
            script.append(server.as_shell(f"set {target} {attribute}={server.quote(text)}"))
    for request, owners in jobs.items():
        script.append(" ".join(map(shlex.quote, ["qalter", "-l", request, *owners])))
    return script


def _corrected(demand: Demand, text: str, value: str) -> str:
    if not demand.attribute.endswith("select"):
        return value
    chunks = select_spec.parse(text)
    for chunk in chunks:
        for name, old in chunk.terms.items():
            if (name.lower(), old) == (demand.resource, demand.value):
                chunk.terms[name] = value
    return "+".join(map(str, chunks))
