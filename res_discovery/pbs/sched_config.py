"""Reads and edits each scheduler's `resources:` line, which lists the requests that it heeds."""

import contextlib
import difflib
import os
import re
import signal
from typing import Iterable, List, NamedTuple, Optional

from ..system.files import replace_file

# The value may be quoted, and a backslash continues it on the next line. PBS forgives a missing
# colon or closing quote.
_LINE = re.compile(
    r"""^[ \t]*resources[ \t:]+(?:"((?:\\\r?\n|[^"\r\n])*)|'((?:\\\r?\n|[^'\r\n])*)|([^\s#:]+))""",
    re.MULTILINE,
)


class Scheduler(NamedTuple):
    name: str
    host: str
    folder: str
    running: bool
    text: Optional[str]  # None where its sched_config cannot be read from here

    @property
    def path(self) -> str:
        return self.folder + "/sched_config"

    def write(self, text: str) -> None:
        replace_file(self.path, text.encode("latin-1"), in_place=True)

    def pid(self) -> Optional[int]:
        """Gives its process id, if it runs on this host."""
        try:
            with open(self.folder + "/sched.lock") as lock:
                pid = int(lock.read().split()[0])
            with open(f"/proc/{pid}/comm") as name:
                return pid if name.read().startswith("pbs_sched") else None
        except (OSError, ValueError, IndexError):
            return None

    def reload(self) -> bool:
        """Has it read its config again. Gives False if the administrator must do that."""
        pid = self.pid()
        if pid:
            os.kill(pid, signal.SIGHUP)
        return bool(pid) or not self.running


def read(folder: str) -> Optional[str]:
    path = folder + "/sched_config"
    if folder and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, encoding="latin-1", newline="") as file:
            return file.read()
    return None


def listed(text: str) -> List[str]:
    values = (line.group(line.lastindex or 0) for line in _LINE.finditer(text))
    return [name for value in values for name in re.findall(r"[^\s,\\]+", value)]


def missing(text: str, names: Iterable[str]) -> List[str]:
    """Gives the names that a scheduler ignores. With no such line it heeds all, so none."""
    present = listed(text)
    return [name for name in names if name not in present] if _LINE.search(text) else []


def add(text: str, names: List[str]) -> str:
    line = list(_LINE.finditer(text))[-1]
    group = line.lastindex or 0
    value, separator = line.group(group), "," if group == 3 else ", "
    joint = separator if value.strip() and not value.rstrip().endswith(",") else ""
    end = line.end(group)
    return text[:end] + joint + separator.join(names) + text[end:]


def remove(text: str, names: Iterable[str]) -> str:
    for line in reversed(list(_LINE.finditer(text))):
        start, end = line.span(line.lastindex or 0)
        value = text[start:end]
        for name in map(re.escape, names):
            value = re.sub(rf",\s*{name}(?![\w-])|(?<![\w-]){name}(?![\w-]),? *", "", value)
        text = text[:start] + value + text[end:]
    return text


def diff(path: str, before: str, after: str) -> List[str]:
    old, new = before.splitlines(), after.splitlines()
    return list(difflib.unified_diff(old, new, path, path, lineterm=""))
