"""Phrases that many commands print."""

import json
from typing import Iterable, List, Mapping, Sequence

from ..config import writing


def as_config_lines(key: str, members: Iterable[str], rest: Mapping[str, object] = {}) -> List[str]:
    """Writes a whole config: the `rest`, and a section from the JSON text of its members."""
    others = [f"  {json.dumps(name)}: {writing.dumps(value)}," for name, value in rest.items()]
    body = [f"    {line}" for line in ",\n".join(members).splitlines()]
    return ["{", *others, f'  "{key}": {{', *body, "  }", "}"]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def abridge(items: Sequence[str], most: int = 8) -> str:
    more = f", and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
