"""Reads and edits each scheduler's `resources:` line, which lists the requests that it heeds."""

import difflib
import os
import re
import signal
from typing import Iterable, List, Match, NamedTuple, Optional, Tuple

from ..system.files import replace_file

# The value may be quoted, and a backslash continues it on the next line. PBS accepts a missing
# colon or closing quote.
_LINE = re.compile(
    r"""
    ^[ \t]*resources[ \t:]+
    (?: "(?P<double_quoted>(?:\\\r?\n|[^"\r\n])*)
      | '(?P<single_quoted>(?:\\\r?\n|[^'\r\n])*)
      | (?P<bare>[^\s#:]+)
    )
    """,
    re.MULTILINE | re.VERBOSE,
)


class Scheduler(NamedTuple):
    name: str
    host: str
    folder: str
    running: bool
    text: Optional[str]  # None where its sched_config cannot be read from here.

    @property
    def path(self) -> str:
        return self.folder + "/sched_config"

    def write(self, text: str) -> None:
        replace_file(self.path, text.encode("latin-1"), in_place=True)

    def pid(self) -> Optional[int]:
        """Return its process id, if it runs on this host."""
        try:
            with open(self.folder + "/sched.lock") as lock:
                pid = int(lock.read().split()[0])
            with open(f"/proc/{pid}/comm") as comm:
                program = comm.read()
        except (OSError, ValueError, IndexError):
            return None
        return pid if program.startswith("pbs_sched") else None

    def reload(self) -> bool:
        """Have it read its config again. Return False if the administrator must do that."""
        pid = self.pid()
        if not pid:
            return not self.running
        os.kill(pid, signal.SIGHUP)
        return True


def read(folder: str) -> Optional[str]:
    """Return the text of the folder's `sched_config`, or None if it cannot be read."""
    path = folder + "/sched_config"
    if not folder or not os.path.isfile(path):
        return None
    try:
        with open(path, encoding="latin-1", newline="") as file:
            return file.read()
    except OSError:
        return None


def listed(text: str) -> List[str]:
    """Return the names on all of its `resources:` lines."""
    names = []
    for line in _LINE.finditer(text):
        start, end = _span_of_value(line)
        names += re.findall(r"[^\s,\\]+", text[start:end])
    return names


def sort_keys(text: str) -> List[str]:
    """Return the names by which it sorts vnodes or jobs, in lower case."""
    return re.findall(r"(?m)^\s*(?:node|job)_sort_key\s*:\s*\"?\s*([\w-]+)", text.lower())


def missing(text: str, names: Iterable[str]) -> List[str]:
    """Return the names that a scheduler ignores."""
    if not _LINE.search(text):
        return []  # With no such line, it heeds all.
    present = listed(text)
    return [name for name in names if name not in present]


def add(text: str, names: List[str]) -> str:
    """Return the text with the names at the end of its last `resources:` line."""
    line = list(_LINE.finditer(text))[-1]
    start, end = _span_of_value(line)
    separator = "," if line.group("bare") else ", "
    addition = separator.join(names)
    present = text[start:end].strip()
    if present and not present.endswith(","):
        addition = separator + addition
    return text[:end] + addition + text[end:]


def remove(text: str, names: Iterable[str]) -> str:
    """Return the text without the names, and without a comma that goes with each."""
    for line in reversed(list(_LINE.finditer(text))):
        start, end = _span_of_value(line)
        value = text[start:end]
        for name in map(re.escape, names):
            after_a_comma = rf",\s*{name}(?![\w-])"
            at_the_start = rf"(?<![\w-]){name}(?![\w-]),? *"
            value = re.sub(f"{after_a_comma}|{at_the_start}", "", value)
        text = text[:start] + value + text[end:]
    return text


def _span_of_value(line: Match[str]) -> Tuple[int, int]:
    return line.span(line.lastindex or 0)  # Only one of the pattern's groups can match.


def diff(path: str, before: str, after: str) -> List[str]:
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), path, path, lineterm="")
    return list(lines)
