"""Tells from the MoM's own log whether the server may have restarted.

A restarted server falls back on values that it saved long ago, and nothing that a hook is shown
reveals that. But the MoM logs a greeting each time that it meets a server anew.
"""

import os

from ..base import pbs_paths, processes
from ..base.hints import Any, Dict, List, NamedTuple, Optional, Tuple

# From OpenPBS 22 on, each has "Reply" before it.
GREETINGS = (b"Hello from server", b"Hello (no inventory required)")
READ_LIMIT = 16 * 2**20
# Moving the bookmark costs a write of the state, so a short stretch is just read again.
REREAD_LIMIT = 2**18
SYSTEM_EVENTS = 0x2
_ROOM_TO_LOG = 2**20
_TAIL = 64


class Bookmark(NamedTuple):
    """A bookmark is a place in the MoM's log, before which each greeting has been dealt with."""

    mom: Tuple[int, ...] = ()  # its pid and start time
    greets: bool = False  # whether its program knows the greeting
    path: str = ""
    offset: int = 0
    tail: bytes = b""  # what stands before the offset, to notice a file that was cut or replaced


class News(NamedTuple):
    server_may_have_restarted: bool
    bookmark: Bookmark
    # Why the log would not show a restart, if it would not.
    doubt: str = ""


class _LogUnusable(Exception):
    """The log would not show a restart of the server."""


def command_line() -> List[str]:
    with open("/proc/self/cmdline", "rb") as file:
        return os.fsdecode(file.read()).split("\0")


def _options() -> Dict[str, str]:
    """Returns the options on the hook's command line, where the MoM passes its own settings."""
    words = command_line()
    return dict(zip(words, words[1:]))


def logged_events() -> int:
    """Returns the MoM's `$logevent`, which is the mask of the events that it logs."""
    return int(_options().get("-e", "0"), 0)


def since(bookmark: Bookmark, mom_priv: str) -> News:
    try:
        bookmark = _of_the_running_mom(bookmark, mom_priv)
        if not bookmark.greets:
            raise _LogUnusable("this MoM does not log it when the server reconnects")
        return _read_from(bookmark, _open_log(bookmark.mom[0]))
    except (_LogUnusable, OSError, ValueError) as doubt:
        return News(True, Bookmark(bookmark.mom, bookmark.greets), str(doubt))


def _of_the_running_mom(bookmark: Bookmark, mom_priv: str) -> Bookmark:
    with open(pbs_paths.mom_lock(mom_priv), "rb") as lock:
        process = processes.describe(int(lock.read()))
    if process is None:
        raise _LogUnusable("mom.lock names no process")
    mom = (process.pid, process.started)
    if mom == bookmark.mom:
        return bookmark
    with open(f"/proc/{process.pid}/exe", "rb") as program:
        return Bookmark(mom, _holds_greeting(program))


def _open_log(pid: int) -> str:
    """Returns the path under /proc of the MoM's open log, which rotation may have renamed."""
    options = _options()
    if not logged_events() & SYSTEM_EVENTS:
        raise _LogUnusable("$logevent leaves out system events (0x2)")
    file_or_folder = os.path.realpath(options.get("-l") or options.get("-L", "/nowhere"))
    for number in sorted(os.listdir(f"/proc/{pid}/fd"), key=int):
        link = f"/proc/{pid}/fd/{number}"
        try:
            target = os.readlink(link)
        except FileNotFoundError:  # It has just been closed.
            continue
        if file_or_folder in (target, os.path.dirname(target)):
            return link
    raise _LogUnusable(f"the MoM has no log open in {file_or_folder}")


def _read_from(bookmark: Bookmark, link: str) -> News:
    path, disk = os.readlink(link), os.statvfs(link)
    if disk.f_blocks and disk.f_bfree * disk.f_frsize < _ROOM_TO_LOG:
        raise _LogUnusable(f"the disk of {path} is full")
    with open(link, "rb") as log:
        # The end is found first, so that what is logged meanwhile is read again next time.
        end = log.seek(0, os.SEEK_END)
        log.seek(max(end - _TAIL, 0))
        moved = bookmark._replace(path=path, offset=end, tail=log.read(min(end, _TAIL)))
        if path != bookmark.path:
            quiet = _last_day_had_no_greeting(bookmark, path) and _has_no_greeting(log, None)
            return News(not quiet, moved)
        if not _has_no_greeting(log, bookmark):
            return News(True, moved)
    return News(False, moved if end - bookmark.offset > REREAD_LIMIT else bookmark)


def _last_day_had_no_greeting(bookmark: Bookmark, today: str) -> bool:
    """Checks the rest of the bookmark's file, and that no other day's file came after it."""
    folder, earlier = os.path.split(bookmark.path)
    try:
        if any(earlier < day < os.path.basename(today) for day in os.listdir(folder)):
            return False
        with open(bookmark.path, "rb") as log:
            return _has_no_greeting(log, bookmark)
    except OSError:
        return False


def _has_no_greeting(log: Any, bookmark: Optional[Bookmark]) -> bool:
    """Says whether there is surely no greeting after the bookmark, or in the whole file."""
    offset, tail = (bookmark.offset, bookmark.tail) if bookmark else (0, b"")
    if os.fstat(log.fileno()).st_size - offset > READ_LIMIT:
        return False
    log.seek(offset - len(tail))
    return log.read(len(tail)) == tail and not _holds_greeting(log)


def _holds_greeting(file: Any) -> bool:
    overlap = b""
    for block in iter(lambda: file.read(2**16), b""):
        text = overlap + block
        if any(greeting in text for greeting in GREETINGS):
            return True
        overlap = text[-_TAIL:]
    return False
