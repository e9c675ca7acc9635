"""Prints aligned text that fits the terminal."""

import os
import re
import shutil
import sys
from typing import Iterable, List, Mapping, Optional, Sequence

BOLD, RED, GREEN, YELLOW, FAINT = 1, 31, 32, 33, 2
_Rows = Iterable[Sequence[object]]
_GAP = "  "
_NARROWEST = 24


def say(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding or "ascii"
    try:
        for line in lines:
            print(line.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has left, as `| head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def paint(text: str, colour: Optional[int]) -> str:
    wanted = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    if colour is None or not wanted or os.environ.get("TERM") == "dumb":
        return text
    return f"\033[{colour}m{text}\033[0m"


def plain(text: object) -> str:
    """Replace control characters, so that text from a host cannot steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text))


def wrap(text: str, indent: int = 0) -> List[str]:
    """Break text into lines that fit, also after commas, since a long value has no spaces."""
    room = max(shutil.get_terminal_size().columns - indent, _NARROWEST)
    path = r"(?<![^ ])/[^ ,]+"  # It is never broken, so that it can be pasted.
    word = rf"[^ ,]{{1,{room - 1}}}"
    return _fill(re.findall(rf"(?:{path}|{word}),? *|[, ] *", plain(text)), room)


def _fill(pieces: Iterable[str], room: int) -> List[str]:
    lines = [""]
    for piece in pieces:
        if lines[-1] and len(lines[-1] + piece.rstrip()) > room:
            lines.append("")
        lines[-1] += piece
    return [line.rstrip() for line in lines]


def side_by_side(items: Iterable[str], indent: int = 0) -> List[str]:
    """Put as many items on a line as fit, and break none of them."""
    room = shutil.get_terminal_size().columns - indent
    return [" " * indent + line for line in _fill((plain(item) + _GAP for item in items), room)]


def table(rows: _Rows, indent: int = 0, colours: Optional[Mapping[str, int]] = None) -> List[str]:
    """Align the columns and wrap the last. `colours` gives the colour for a cell's text."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)][:-1]
    margin = indent + sum(widths) + len(_GAP) * len(widths)
    lines = []
    for *leading, last in cells:
        head = " " * indent
        for cell, width in zip(leading, widths):
            head += paint(cell, (colours or {}).get(cell)) + " " * (width - len(cell)) + _GAP
        first, *more = wrap(last, margin)
        lines.append((head + first).rstrip())
        lines += [" " * margin + line for line in more]
    return lines


def heading(text: str) -> List[str]:
    return [paint(line, BOLD) for line in wrap(text)]


def section(title: str, rows: _Rows, colours: Optional[Mapping[str, int]] = None) -> List[str]:
    """Return an empty line, a heading, and an indented table."""
    return ["", *heading(title), *table(rows, 2, colours)]
