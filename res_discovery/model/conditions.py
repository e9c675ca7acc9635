"""Whether a host's value meets a job's request, or a condition of the config.

meets("string_array", "sm_80,compute_80", "compute_80")     True
meets("size", "16gb", "20gb")                               False
"""

from ..system.hints import Any, List
from .faults import MEMORY
from .values import ARRAY, BOOLEAN, NEUTRAL, NUMBERS, STRING, clean, parse, to_text

# A condition on `mem` allows for what the firmware and the kernel keep.
MEMORY_TOLERANCE = 0.95


def meets(kind: str, offered: str, wanted: str) -> bool:
    """Judges two texts as PBS's scheduler does. Raises ValueError if one is not of that type.

    A word must be one element of the value, and a number means at least. An empty `offered` is an
    unset value, which counts as False or 0.
    """
    if kind not in (BOOLEAN, *NUMBERS):
        return wanted in offered.split(",")
    have: Any = parse(kind, offered or NEUTRAL[kind])
    return bool(have == parse(kind, wanted) if kind == BOOLEAN else have >= parse(kind, wanted))


def requests_in(name: str, kind: str, wanted: Any) -> List[str]:
    """Gives the requests that a condition's value stands for. A list means each of its elements."""
    if name == MEMORY:
        wanted = int(wanted * MEMORY_TOLERANCE)
    return comparable(kind, wanted).split(",")


def comparable(kind: str, value: Any) -> str:
    """Gives the text that a condition compares. In it, `rack 1` and `rack_1` are the same."""
    return to_text(kind, clean(kind, value) if kind in (ARRAY, STRING) else value)


def unmet(name: str, kind: str, have: Any, wanted: Any) -> List[str]:
    """Gives the requests within a condition that a probe's value does not meet."""
    offered = comparable(kind, have)
    return [each for each in requests_in(name, kind, wanted) if not meets(kind, offered, each)]
