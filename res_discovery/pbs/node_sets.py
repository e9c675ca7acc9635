"""Writes many host names as one range, such as gpu[01-16], and sorts them by their numbers."""

import functools
import re
from typing import Dict, Iterable, List, NamedTuple, Sequence, Tuple

RANGE = re.compile(r"\[([0-9]{1,9}(?:[-,][0-9]{1,9})+)\]")
RANGE_LIMIT = 20_000
_LAST_NUMBER = re.compile(r"([^.]*?)([0-9]{1,18})([^.0-9]*(?:\..*)?)")


class NameParts(NamedTuple):
    prefix: str
    digits: str = ""
    suffix: str = ""


@functools.lru_cache(maxsize=2**16)
def split(name: str) -> NameParts:
    """Split a name around the last number before its domain, as r1n07.hpc into r1n, 07, .hpc."""
    match = _LAST_NUMBER.fullmatch(name)
    return NameParts(*match.groups()) if match else NameParts(name)


def natural_order(name: str) -> Tuple[str, str, int, str]:
    """Return the key that sorts n9 before n10."""
    prefix, digits, suffix = split(name)
    return prefix, suffix, len(digits), digits


def compact(names: Iterable[str]) -> str:
    """Write names as ranges, such as `gpu[01-03,07],head`."""
    # For the names that differ only in their number, those numbers.
    groups: Dict[Tuple[str, str, bool], List[str]] = {}
    for name in sorted(set(names), key=natural_order):
        prefix, digits, suffix = split(name)
        groups.setdefault((prefix, suffix, bool(digits)), []).append(digits)
    ranges = []
    for (prefix, suffix, _), numbers in groups.items():
        if len(numbers) == 1:
            ranges.append(prefix + numbers[0] + suffix)
        else:
            ranges.append(f"{prefix}[{_as_runs(numbers)}]{suffix}")
    return ",".join(ranges)


def _as_runs(numbers: List[str]) -> str:
    """Write sorted numbers as `01-03,07`. A run keeps the padding of its first number."""
    runs = [[numbers[0]]]
    for digits in numbers[1:]:
        run = runs[-1]
        following = str(int(run[-1]) + 1).zfill(len(run[0]))
        if digits == following:
            run.append(digits)
        else:
            runs.append([digits])
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def few(names: Sequence[str], most: int = 200) -> str:
    """Write host or vnode names as ranges, and cut that short after `most` characters."""
    text = compact(names)
    if len(text) <= most:
        return text
    return f"{text[:most]}... ({len(names):,} in all)"


def expand(text: str) -> List[str]:
    """Return the names that a range such as `r[1-2]n[01-04,07]` stands for. Raises ValueError.

    One number in brackets is no range, since PBS names vnodes so.
    """
    found = RANGE.search(text)
    if not found:
        return [text]
    tails = expand(text[found.end() :])
    names: List[str] = []
    for span in found.group(1).split(","):
        first, _, last = span.partition("-")
        numbers = range(int(first), int(last or first) + 1)
        if not numbers:
            raise ValueError(f"[{span}] runs backwards")
        if len(names) + len(numbers) * len(tails) > RANGE_LIMIT:
            raise ValueError(f"a range holds {RANGE_LIMIT:,} names at most")
        for number in numbers:
            head = text[: found.start()] + str(number).zfill(len(first))
            names += [head + tail for tail in tails]
    return names
