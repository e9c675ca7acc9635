"""Phrases and pieces of config that many commands print."""

import json
from typing import Iterable, List, Mapping, Sequence, TypeVar, Union

from ..config import writing

T = TypeVar("T")


def count(number: int, noun: str) -> str:
    """Write a number with its noun, such as `1 host` or `2,000 hosts`."""
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def abridge(items: Sequence[str], most: int = 8) -> str:
    """List the first items, and say how many are left out."""
    text = ", ".join(items[:most])
    if len(items) > most:
        text += f", and {len(items) - most} more"
    return text


def one_or_list(items: List[T]) -> Union[T, List[T]]:
    """Return a list as a person writes it in a config, where a single item needs no brackets."""
    return items[0] if len(items) == 1 else items


def config_comment(text: str) -> str:
    """Write a remark as a member of a JSON object, so that a draft can be pasted whole."""
    return f'"#": {json.dumps(text)}'


def as_config_lines(key: str, members: Iterable[str], rest: Mapping[str, object] = {}) -> List[str]:
    """Write a whole config: the `rest`, and a section from the JSON text of its members."""
    others = []
    for name, value in rest.items():
        others += [f"  {line}" for line in f"{writing.member(name, value)},".splitlines()]
    body = [f"    {line}" for line in ",\n".join(members).splitlines()]
    return ["{", *others, f'  "{key}": {{', *body, "  }", "}"]
