"""Prints aligned text that fits the terminal, and the progress of long steps."""

import json
import os
import re
import shutil
import sys
import threading
import time
from typing import Iterable, List, Mapping, Optional, Sequence

from ...config import strict_json
from .ranges import compact

BOLD, RED, GREEN, YELLOW, FAINT = 1, 31, 32, 33, 2
_Rows = Iterable[Sequence[object]]
_GAP = "  "
_NARROWEST = 24
INTERVAL = 3.0  # Seconds between two lines of progress.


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
    """Replaces control characters, so that text from a host cannot steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text))


def wrap(text: str, indent: int = 0) -> List[str]:
    """Breaks text into lines that fit, also after commas, since a long value has no spaces."""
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
    """Puts as many items on a line as fit, and breaks none of them."""
    room = shutil.get_terminal_size().columns - indent
    return [" " * indent + line for line in _fill((plain(item) + _GAP for item in items), room)]


def table(rows: _Rows, indent: int = 0, colours: Optional[Mapping[str, int]] = None) -> List[str]:
    """Aligns the columns and wraps the last. `colours` gives the colour for a cell's text."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)][:-1]
    margin = indent + sum(widths) + len(_GAP) * len(widths)
    lines = []
    for *leading, last in cells:
        head = "".join(
            paint(cell, (colours or {}).get(cell)) + " " * (width - len(cell)) + _GAP
            for cell, width in zip(leading, widths)
        )
        first, *more = wrap(last, margin)
        lines += [(" " * indent + head + first).rstrip(), *(" " * margin + line for line in more)]
    return lines


def heading(text: str) -> List[str]:
    return [paint(line, BOLD) for line in wrap(text)]


def section(title: str, rows: _Rows, colours: Optional[Mapping[str, int]] = None) -> List[str]:
    """Gives an empty line, a heading, and an indented table."""
    return ["", *heading(title), *table(rows, 2, colours)]


def as_config_lines(key: str, members: Iterable[str], rest: Mapping[str, object] = {}) -> List[str]:
    """Writes a whole config: the `rest`, and a section from the JSON text of its members."""
    others = [f"  {json.dumps(name)}: {strict_json.dumps(value)}," for name, value in rest.items()]
    body = [f"    {line}" for line in ",\n".join(members).splitlines()]
    return ["{", *others, f'  "{key}": {{', *body, "  }", "}"]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def abridge(items: Sequence[str], most: int = 8) -> str:
    more = f", and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def few(names: Sequence[str], most: int = 200) -> str:
    """Writes host or vnode names as ranges, and cuts that short if it is still long."""
    text = compact(names)
    return text if len(text) <= most else f"{text[:most]}... ({len(names):,} in all)"


class Progress:
    """Prints the step and its `detail` every few seconds, for as long as a `with` block runs."""

    def __init__(self, step: str) -> None:
        self.step, self.detail = step, ""
        self._ended = threading.Event()
        self._reporter = threading.Thread(target=self._report, daemon=True)

    def __enter__(self) -> "Progress":
        self._reporter.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._reporter.join()

    def _report(self) -> None:
        started = time.monotonic()
        while not self._ended.wait(INTERVAL):
            seconds = time.monotonic() - started
            print(f"{self.step}{self.detail} ({seconds:.0f} s)", file=sys.stderr, flush=True)
