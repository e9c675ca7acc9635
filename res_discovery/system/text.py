"""Reads text from hosts and people, and makes it fit for PBS and its logs."""

from .hints import List, Optional, Set

SAFE_CHARACTERS = set("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-")
# PBS can hold these too, so a value that is written in the config keeps them.
CONFIG_CHARACTERS = SAFE_CHARACTERS | set(" +:/")
ELEMENT_LIMIT = 255
LOG_LINE_LIMIT = 2000


def safe(text: str, allowed: Set[str] = SAFE_CHARACTERS) -> str:
    """Replaces each run of other characters with `_`, since PBS reads a newline as a command."""
    if not allowed.issuperset(text):
        pieces: List[str] = []
        was_safe = True
        for character in text[: 16 * ELEMENT_LIMIT]:
            is_safe = character in allowed
            if is_safe or was_safe:
                pieces.append(character if is_safe else "_")
            was_safe = is_safe
        text = "".join(pieces)
    return text[:ELEMENT_LIMIT]


def printable(text: str) -> str:
    """Returns the text as one line of plain ASCII, for a log or a terminal."""
    line = " ".join(text.split())[:LOG_LINE_LIMIT]
    return "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in line)


def whole_number(text: Optional[str]) -> Optional[int]:
    """Reads plain decimal digits that fit in a PBS long, and returns None for anything else."""
    return int(text) if text and len(text) < 19 and not text.strip("0123456789") else None


def system_path(path: str) -> bytes:
    """Encodes a path as UTF-8 whatever the locale. Under PBS, Python 3.6 would use ASCII."""
    return path.encode("utf-8", "surrogateescape")


def decode_saved(data: bytes) -> str:
    """Reads a file that a person has saved, in UTF-8 or UTF-16."""
    import json  # A steady run has no time for this import.

    return data.decode(json.detect_encoding(data), "replace")


def spans(text: Optional[str]) -> List[range]:
    """Reads the kernel's list of CPUs, such as `0-15,32-47`."""
    ends = ([whole_number(k.split("-")[end]) for end in (0, -1)] for k in (text or "").split(","))
    return [
        range(first, last + 1) for first, last in ends if first is not None and last is not None
    ]
