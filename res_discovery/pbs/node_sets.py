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


def count(texts: Iterable[str]) -> int:
    """Count the names that ranges stand for, without listing them. Raises ValueError."""
    total = 0
    for text in texts:
        names = 1
        for spans in RANGE.findall(text):
            names *= sum(len(_numbers(span)) for span in spans.split(","))
        total += names
    if total > RANGE_LIMIT:
        raise ValueError(f"a range holds {RANGE_LIMIT:,} names at most")
    return total


def _numbers(span: str) -> range:
    first, _, last = span.partition("-")
    if "-" in last:
        raise ValueError(f"[{span}] has more than two ends")
    numbers = range(int(first), int(last or first) + 1)
    if not numbers:
        raise ValueError(f"[{span}] runs backwards")
    return numbers


def expand(text: str) -> List[str]:
    """Return the names that a range such as `r[1-2]n[01-04,07]` stands for. Raises ValueError.

    One number in brackets is no range, since PBS names vnodes so.
    """
    count([text])
    first_part, *rest = RANGE.split(text)
    names = [first_part]
    for spans, following in zip(rest[::2], rest[1::2]):
        numbers = []
        for span in spans.split(","):
            width = len(span.partition("-")[0])
            numbers += [str(number).zfill(width) for number in _numbers(span)]
        names = [name + number + following for name in names for number in numbers]
    return names
