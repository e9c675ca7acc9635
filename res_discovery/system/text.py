"""Reads text from hosts and people, and makes it fit for PBS and its logs."""

from .hints import List, Optional, Set

SAFE_CHARACTERS = set("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-")
# PBS can hold these too, so a value that is written in the config keeps them.
CONFIG_CHARACTERS = SAFE_CHARACTERS | set(" +:/")
ELEMENT_LIMIT = 255
LOG_LINE_LIMIT = 2000


def safe(text: str, allowed: Set[str] = SAFE_CHARACTERS) -> str:
    """Replace each run of other characters with `_`, since PBS reads a newline as a command."""
    if allowed.issuperset(text):
        return text[:ELEMENT_LIMIT]
    pieces: List[str] = []
    was_allowed = True
    for character in text[: 16 * ELEMENT_LIMIT]:
        if character in allowed:
            pieces.append(character)
        elif was_allowed:
            pieces.append("_")
        was_allowed = character in allowed
    return "".join(pieces)[:ELEMENT_LIMIT]


def printable(text: str) -> str:
    """Return the text as one line of plain ASCII, for a log or a terminal."""
    line = " ".join(text.split())[:LOG_LINE_LIMIT]
    return "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in line)


def whole_number(text: Optional[str]) -> Optional[int]:
    """Read plain decimal digits that fit in a PBS long, and return None for anything else."""
    if not text or len(text) > 18 or text.strip("0123456789"):
        return None
    return int(text)


def system_path(path: str) -> bytes:
    """Encode a path as UTF-8 whatever the locale. Under PBS, Python 3.6 would use ASCII."""
    return path.encode("utf-8", "surrogateescape")


def decode_saved(data: bytes) -> str:
    """Read a file that a person has saved, in UTF-8 or UTF-16."""
    import json  # A steady run has no time for this import.

    return data.decode(json.detect_encoding(data), "replace")


def spans(text: Optional[str]) -> List[range]:
    """Read the kernel's list of CPUs, such as `0-15,32-47`."""
    ranges = []
    for span in (text or "").split(","):
        ends = span.split("-")
        first, last = whole_number(ends[0]), whole_number(ends[-1])
        if first is not None and last is not None:
            ranges.append(range(first, last + 1))
    return ranges
