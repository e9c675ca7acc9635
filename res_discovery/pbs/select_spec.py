"""PBS's select statement: `2:ncpus=4:gpu_cap=sm_70+1:mem=8gb`."""

import contextlib
import re
from typing import Dict, List, NamedTuple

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
