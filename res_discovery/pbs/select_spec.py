"""Reads and writes the chunks that a job asks for.

A select lists them: `2:ncpus=4:gpu_cap=sm_70+1:mem=8gb`. PBS's older form of request,
`nodes=2:ppn=4+bigmem#excl`, is read as the select that PBS makes of it.
"""

import contextlib
import re
from typing import Callable, Dict, Iterable, List, NamedTuple, Optional

from ..model import values

LENGTH_LIMIT = 65536
# Joins the values of `cpu_flag=avx2:cpu_flag=fma`. Nobody can type it.
AND = "\0"
TIME = re.compile(r"[0-9]{1,18}(:[0-9]{1,9}){0,2}(\.[0-9]+)?")
_COPIES = re.compile(r"\s*[0-9]{1,9}\s*")
# The words of a `nodes=`.
_COUNT = re.compile(r"[1-9][0-9]{0,8}")
_PROPERTY = re.compile(r"[A-Za-z0-9][\w.\[\]-]*", re.ASCII)
_SHARING = ("excl", "shared")


class Chunk(NamedTuple):
    copies: int
    terms: Dict[str, str]

    def __str__(self) -> str:
        terms = [term(name, value) for name, value in self.terms.items()]
        return ":".join([str(self.copies), *terms])

    def without(self, *names: str) -> "Chunk":
        terms = {name: value for name, value in self.terms.items() if name not in names}
        return Chunk(self.copies, terms)


# A select.


def parse(text: str) -> List[Chunk]:
    """Read a select into its chunks. Raises ValueError if it is malformed."""
    if len(text) > LENGTH_LIMIT:
        raise ValueError(f"the request is longer than the limit of {LENGTH_LIMIT} characters")
    return [_chunk(part) for part in split(text, "+")]


def _chunk(text: str) -> Chunk:
    parts = split(text, ":")
    copies = 1
    if _COPIES.fullmatch(parts[0]):
        copies = int(parts.pop(0))
    terms: Dict[str, str] = {}
    for part in parts:
        name, _, value = part.partition("=")
        if not name.strip() or not unquote(value):
            raise ValueError(f"expected resource=value, not {part!r}")
        add_term(terms, name.strip(), unquote(value))
    if not copies:
        raise ValueError("the number of chunks must be at least 1")
    return Chunk(copies, terms)


def add_term(terms: Dict[str, str], name: str, value: str) -> None:
    """Add a term. A resource that is named again keeps each of its values, joined by AND."""
    if name in terms:
        value = terms[name] + AND + value
    terms[name] = value


def join(chunks: Iterable[Chunk]) -> str:
    """Write chunks as a select."""
    return "+".join(map(str, chunks))


def term(name: str, value: str) -> str:
    """Write `name=value`, with quotes if the value needs them."""
    if AND in value:
        return ":".join(term(name, part) for part in value.split(AND))
    if not re.search(r"""[\s,:+='"]""", value):
        return f"{name}={value}"
    if '"' in value:
        return f"{name}='{value}'"
    return f'{name}="{value}"'


def split(text: str, separator: str) -> List[str]:
    """Split at each separator outside quotes."""
    parts = [""]
    for piece in re.findall(rf"""'[^']*'|"[^"]*"|[^'"{separator}]+|.""", text, re.DOTALL):
        if piece == separator:
            parts.append("")
        else:
            parts[-1] += piece
    return parts


def unquote(value: str) -> str:
    value = value.strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return value[1:-1]
    return value


def group_in(place: str) -> str:
    """Name the resource that a `place=` groups by, if it has one."""
    group = re.search(r"group=([\w-]+)", place)
    return group.group(1) if group else ""


def quantity(text: str) -> float:
    """Read a time, a size or a number, to hold it against a limit. Anything else counts as 0."""
    if TIME.fullmatch(text):
        seconds = 0.0
        for part in text.split(":"):
            seconds = seconds * 60 + float(part)
        return seconds
    for kind in (values.SIZE, values.FLOAT):
        with contextlib.suppress(ValueError):
            return float(str(values.parse(kind, text)))
    return 0


# The older `nodes=`.


class Nodes(NamedTuple):
    """What PBS makes of a `nodes=`."""

    chunks: List[Chunk]
    place: str


class _Part(NamedTuple):
    """One part of a `nodes=`, such as `2:ppn=4:bigmem`."""

    hosts: int
    processes: int
    cpus_per_process: Optional[int]
    properties: List[str]

    def cpus(self) -> int:
        return self.processes * (self.cpus_per_process or 1)


def parse_nodes(text: str, is_a_node: Callable[[str], bool], ncpus: Optional[int] = None) -> Nodes:
    """Read a `nodes=`. `ncpus` is the job's total, if it has asked for one. Raises ValueError."""
    if len(text) > LENGTH_LIMIT:
        raise ValueError(f"nodes= is longer than the limit of {LENGTH_LIMIT} characters")
    body, *suffixes = text.split("#")
    for_every_part = [suffix for suffix in suffixes if suffix.lower() not in _SHARING]
    parts = [_part(part.split(":") + for_every_part) for part in body.split("+")]
    cpu_factor = _cpu_factor(parts, ncpus)
    chunks = [_chunk_of_part(part, cpu_factor, is_a_node) for part in parts]
    for sharing in _SHARING:
        if sharing in suffixes:
            return Nodes(chunks, f"scatter:{sharing}")
    return Nodes(chunks, "scatter")


def _part(words: List[str]) -> _Part:
    hosts = 1
    if _COUNT.fullmatch(words[0]):
        hosts = int(words.pop(0))
    processes = 1
    cpus_per_process = None
    properties = []
    for word in words:
        name, _, value = word.partition("=")
        if name == "ppn" and _COUNT.fullmatch(value):
            processes = int(value)
        elif name in ("cpp", "ncpus") and _COUNT.fullmatch(value):
            cpus_per_process = int(value)
        elif _PROPERTY.fullmatch(word) and not word.isdigit():
            properties.append(word)
        else:
            raise ValueError(f"nodes= cannot have {word[:100]!r}")
    return _Part(hosts, processes, cpus_per_process, properties)


def _cpu_factor(parts: List[_Part], ncpus: Optional[int]) -> int:
    """Return by how much each part's CPUs are multiplied, so that they add up to `ncpus`."""
    total = sum(part.hosts * part.cpus() for part in parts)
    if ncpus is None or ncpus == total:
        return 1
    if ncpus % total or any(part.cpus_per_process for part in parts):
        raise ValueError(f"ncpus={ncpus} cannot be shared among the {total} CPUs of nodes=")
    return max(ncpus // total, 1)


def _chunk_of_part(part: _Part, cpu_factor: int, is_a_node: Callable[[str], bool]) -> Chunk:
    terms = {"ncpus": str(part.cpus() * cpu_factor)}
    for name in part.properties:
        if is_a_node(name):
            terms["host"] = name
        else:
            terms[name] = "True"
    if part.processes != 1:
        terms["mpiprocs"] = str(part.processes)
    return Chunk(part.hosts, terms)
