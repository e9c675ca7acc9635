"""PBS's select statement: `2:ncpus=4:gpu_cap=sm_70+1:mem=8gb`."""

import contextlib
import re
from typing import Callable, Dict, List, NamedTuple, Optional

from ..model import values

LENGTH_LIMIT = 65536
TIME = re.compile(r"[0-9]{1,18}(:[0-9]{1,9}){0,2}(\.[0-9]+)?")


class Chunk(NamedTuple):
    copies: int
    terms: Dict[str, str]

    def __str__(self) -> str:
        return ":".join([str(self.copies), *(term(*pair) for pair in self.terms.items())])

    def without(self, *names: str) -> "Chunk":
        return Chunk(self.copies, {k: text for k, text in self.terms.items() if k not in names})


def term(name: str, value: str) -> str:
    if not re.search(r"""[\s,:+='"]""", value):
        return f"{name}={value}"
    return f"{name}='{value}'" if '"' in value else f'{name}="{value}"'


def split(text: str, separator: str) -> List[str]:
    """Splits at each separator outside quotes."""
    parts = [""]
    for piece in re.findall(rf"""'[^']*'|"[^"]*"|[^'"{separator}]+|.""", text, re.DOTALL):
        if piece == separator:
            parts.append("")
        else:
            parts[-1] += piece
    return parts


def unquote(value: str) -> str:
    value = value.strip()
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value


def parse(text: str) -> List[Chunk]:
    """Reads a select into its chunks, and raises ValueError if it is malformed."""
    if len(text) > LENGTH_LIMIT:
        raise ValueError(f"the request is longer than the limit of {LENGTH_LIMIT} characters")
    return [_chunk(part) for part in split(text, "+")]


def _chunk(text: str) -> Chunk:
    parts = split(text, ":")
    copies = int(parts.pop(0)) if re.fullmatch(r"\s*[0-9]{1,9}\s*", parts[0]) else 1
    terms = {}
    for part in parts:
        name, _, value = part.partition("=")
        if not name.strip() or not unquote(value):
            raise ValueError(f"expected resource=value, not {part!r}")
        terms[name.strip()] = unquote(value)
    if not copies:
        raise ValueError("the number of chunks must be at least 1")
    return Chunk(copies, terms)


def quantity(text: str) -> float:
    """Reads a time, a size or a number, to hold it against a limit. Anything else counts as 0."""
    if TIME.fullmatch(text):
        return sum(float(part) * 60**n for n, part in enumerate(reversed(text.split(":"))))
    for kind in (values.SIZE, values.FLOAT):
        with contextlib.suppress(ValueError):
            return float(str(values.parse(kind, text)))
    return 0


# PBS's older form of request, `nodes=2:ppn=4+bigmem#excl`, as the select that PBS makes of it.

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


def parse_nodes(text: str, is_a_node: Callable[[str], bool], ncpus: Optional[int] = None) -> Nodes:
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
