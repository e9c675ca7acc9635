"""The lock that lets only one command at a time change the server."""

import contextlib
import fcntl
import os
import sys
from typing import Iterator

from ...pbs import server
from ...system.errors import CommandError
from ...system.terminal import plain


@contextlib.contextmanager
def locked(dry_run: bool) -> Iterator[None]:
    """The kernel frees it when the command and its last qmgr have ended, however they end."""
    if dry_run:
        yield
        return
    server.find_program("qmgr")  # Its absence is the better thing to be told.
    path = server.private_folder() + "/res_discovery.lock"
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except (PermissionError, FileNotFoundError) as error:
        raise CommandError(
            f"no privilege: run this as root on the PBS server's host ({path}: {error.strerror})"
        ) from None
    with open(descriptor, "r+", encoding="utf-8", errors="replace") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = plain(file.read(300)) or "another command"
            raise CommandError(f"{holder} is changing PBS; run this when it has ended") from None
        os.set_inheritable(descriptor, True)
        file.truncate()
        file.write(f"`res-discovery {' '.join(sys.argv[1:])}` (process {os.getpid()})")
        file.flush()
        yield
