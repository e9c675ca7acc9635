"""The `resources:` line of each scheduler. A scheduler ignores a request for anything not on it."""

import difflib
import os
import re
import signal
import stat
from typing import Dict, Iterable, List, NamedTuple, Optional

from . import server
from .server_files import replace_keeping_owner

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
        replace_keeping_owner(self.path, text.encode("latin-1"))

    def pid(self) -> Optional[int]:
        """Its process, if that is on this host."""
        try:
            with open(self.folder + "/sched.lock") as lock:
                pid = int(lock.read().split()[0])
            with open(f"/proc/{pid}/comm") as name:
                return pid if name.read().startswith("pbs_sched") else None
        except (OSError, ValueError, IndexError):
            return None

    def reload(self) -> bool:
        """False if that is left to the administrator."""
        pid = self.pid()
        if pid:
            os.kill(pid, signal.SIGHUP)
        return bool(pid) or not self.running


def schedulers() -> List[Scheduler]:
    return [_scheduler(name, found) for name, found in server.listing("sched").items()]


def _scheduler(name: str, attributes: Dict[str, str]) -> Scheduler:
    folder, running = attributes.get("sched_priv", ""), attributes.get("state") != "down"
    return Scheduler(name, attributes.get("sched_host", "its host"), folder, running, read(folder))


def read(folder: str) -> Optional[str]:
    try:
        if folder and stat.S_ISREG(os.stat(folder + "/sched_config").st_mode):
            with open(folder + "/sched_config", encoding="latin-1", newline="") as file:
                return file.read()
    except OSError:
        pass
    return None


def listed(text: str) -> List[str]:
    values = (line.group(line.lastindex or 0) for line in _LINE.finditer(text))
    return [name for value in values for name in re.findall(r"[^\s,\\]+", value)]


def missing(text: str, names: Iterable[str]) -> List[str]:
    """With no such line, a scheduler heeds every resource, and adding one would end that."""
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
    return list(
        difflib.unified_diff(before.splitlines(), after.splitlines(), path, path, lineterm="")
    )
