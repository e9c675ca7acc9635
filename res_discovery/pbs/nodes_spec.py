"""PBS's older form of request, `nodes=2:ppn=4+bigmem#excl`, as the select that PBS makes of it."""

import re
from typing import Callable, Dict, List, NamedTuple, Optional

from .select_spec import LENGTH_LIMIT, Chunk

_NUMBER = re.compile(r"[1-9][0-9]{0,8}")
_PROPERTY = re.compile(r"[A-Za-z0-9][\w.\[\]-]*", re.ASCII)
_SHARING = ("excl", "shared")


class Nodes(NamedTuple):
    chunks: List[Chunk]
    place: str


class _Part(NamedTuple):
    hosts: int
    processes: int
    cpus_each: Optional[int]
    properties: List[str]


def parse(text: str, is_a_node: Callable[[str], bool], ncpus: Optional[int] = None) -> Nodes:
    """`ncpus` is the job's total, if it has asked for one. Raises ValueError."""
    if len(text) > LENGTH_LIMIT:
        raise ValueError(f"nodes= is longer than the limit of {LENGTH_LIMIT} characters")
    body, *suffixes = text.split("#")
    for_all = [suffix for suffix in suffixes if suffix.lower() not in _SHARING]
    parts = [_part([*part.split(":"), *for_all]) for part in body.split("+")]
    factor = _cpus_for_each_task(parts, ncpus)
    chunks = []
    for part in parts:
        terms = {"ncpus": str(_cpus(part) * factor)}
        for name in part.properties:
            if is_a_node(name):
                terms["host"] = name
            else:
                terms[name] = "True"
        if part.processes != 1:
            terms["mpiprocs"] = str(part.processes)
        chunks.append(Chunk(part.hosts, terms))
    sharing = [word for word in _SHARING if word in suffixes]
    return Nodes(chunks, ":".join(["scatter", *sharing[:1]]))


def _part(words: List[str]) -> _Part:
    hosts = int(words.pop(0)) if _NUMBER.fullmatch(words[0]) else 1
    numbers: Dict[str, int] = {}
    properties = []
    for word in words:
        name, _, value = word.partition("=")
        if name in ("ppn", "cpp", "ncpus") and _NUMBER.fullmatch(value):
            numbers["ppn" if name == "ppn" else "cpp"] = int(value)
        elif _PROPERTY.fullmatch(word) and not word.isdigit():
            properties.append(word)
        else:
            raise ValueError(f"nodes= cannot have {word[:100]!r}")
    return _Part(hosts, numbers.get("ppn", 1), numbers.get("cpp"), properties)


def _cpus(part: _Part) -> int:
    return part.processes * (part.cpus_each or 1)


def _cpus_for_each_task(parts: List[_Part], ncpus: Optional[int]) -> int:
    tasks = sum(part.hosts * _cpus(part) for part in parts)
    if ncpus is None or ncpus == tasks:
        return 1
    if ncpus % tasks or any(part.cpus_each for part in parts):
        raise ValueError(f"ncpus={ncpus} cannot be shared among the {tasks} CPUs of nodes=")
    return max(ncpus // tasks, 1)
