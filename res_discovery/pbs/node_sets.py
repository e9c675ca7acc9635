"""A range writes many host names as one, such as gpu[01-16]."""

import functools
import re
from typing import Dict, Iterable, List, NamedTuple, Sequence, Tuple

_LAST_NUMBER = re.compile(r"([^.]*?)([0-9]{1,18})([^.0-9]*(?:\..*)?)")


class NameParts(NamedTuple):
    prefix: str
    digits: str = ""
    suffix: str = ""


@functools.lru_cache(maxsize=2**16)
def split(name: str) -> NameParts:
    """Splits a name around the last number before its domain, as r1n07.hpc into r1n, 07, .hpc."""
    match = _LAST_NUMBER.fullmatch(name)
    return NameParts(*match.groups()) if match else NameParts(name)


def natural_order(name: str) -> Tuple[str, str, int, str]:
    prefix, digits, suffix = split(name)
    return prefix, suffix, len(digits), digits


def compact(names: Iterable[str]) -> str:
    groups: Dict[Tuple[str, str, bool], List[str]] = {}
    for name in sorted(set(names), key=natural_order):
        prefix, digits, suffix = split(name)
        groups.setdefault((prefix, suffix, bool(digits)), []).append(digits)
    return ",".join(
        prefix + (numbers[0] if len(numbers) == 1 else f"[{_runs(numbers)}]") + suffix
        for (prefix, suffix, _), numbers in groups.items()
    )


def _runs(numbers: List[str]) -> str:
    runs = [[numbers[0]]]
    for digits in numbers[1:]:
        run = runs[-1]
        if digits == str(int(run[-1]) + 1).zfill(len(run[0])):
            run.append(digits)
        else:
            runs.append([digits])
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def few(names: Sequence[str], most: int = 200) -> str:
    """Writes host or vnode names as ranges, and cuts that short if it is still long."""
    text = compact(names)
    return text if len(text) <= most else f"{text[:most]}... ({len(names):,} in all)"
