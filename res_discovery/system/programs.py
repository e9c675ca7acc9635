"""Runs a program from inside a helper process, with no shell, bounded output, and a deadline."""

import os
import select
import time
from subprocess import PIPE, Popen

from .errors import ProbeError, ProbeTimeout
from .files import is_trusted
from .hints import Any, Dict, NamedTuple, Sequence
from .processes import SYSTEM_PATH, become_user
from .text import system_path

OUTPUT_LIMIT = 4 * 2**20
_PR_SET_CHILD_SUBREAPER = 36


class Output(NamedTuple):
    status: int
    text: str
    errors: str


def program_folders(search_path: Sequence[str]) -> Sequence[str]:
    """Lists PATH before `search_path`, so that a dead mount in the latter delays less."""
    path = os.environ.get("PATH", "").split(":")
    return [folder for folder in path if folder.startswith("/")] + list(search_path)


def require_trusted(path: str) -> None:
    if os.geteuid() == 0 and not is_trusted(os.fsdecode(system_path(path))):
        raise ProbeError(f"{path} is not used, because users other than root can change it")


def _adopt_orphans() -> None:
    """Whatever the program leaves running becomes our child, so the helper can end it."""
    try:
        import ctypes
    except ImportError:
        return
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _options_for_user(user: str) -> Dict[str, Any]:
    """Returns Popen's options for running as that user, who must not be root."""
    import pwd

    try:
        account = pwd.getpwnam(user) if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    except KeyError:
        raise ProbeError(f"this host does not know user {user}") from None
    if account.pw_uid == 0 or account.pw_gid == 0:
        raise ProbeError(f"user {user} has root's id or group, so nothing is run")
    variables = {"PATH": SYSTEM_PATH, "LC_ALL": "C", "HOME": account.pw_dir}
    return {
        "env": dict(variables, USER=account.pw_name),
        "cwd": "/",
        "preexec_fn": lambda: become_user(user, account.pw_uid, account.pw_gid),
    }


def run(argv: Sequence[str], deadline: float, user: str = "") -> Output:
    if user:
        options = _options_for_user(user)
    else:
        require_trusted(argv[0])
        # It inherits the probe's lock, and holds that while it is stuck.
        options = {"env": dict(os.environ, LC_ALL="C"), "close_fds": False}
    _adopt_orphans()
    try:
        process = Popen(list(map(system_path, argv)), stdout=PIPE, stderr=PIPE, **options)
    except OSError as error:
        raise ProbeError(f"cannot run {argv[0]}: {error.strerror}") from None
    streams = [stream.fileno() for stream in (process.stdout, process.stderr) if stream]
    received: Dict[int, bytearray] = {stream: bytearray() for stream in streams}
    try:
        while True:
            # Its exit counts, not the end of its output, which a daemon may hold open.
            status = process.poll()
            patience = 0 if status is not None else 0.05 if streams else 0.001
            ready = select.select(streams, [], [], patience)[0]
            if status is not None and not ready:
                return Output(
                    status, *(data.decode("utf-8", "replace") for data in received.values())
                )
            if time.monotonic() > deadline:
                raise ProbeTimeout(f"{argv[0]} did not finish in time")
            for stream in ready:
                chunk = os.read(stream, 65536)
                received[stream] += chunk
                if len(received[stream]) > OUTPUT_LIMIT:
                    limit = f"{OUTPUT_LIMIT >> 20} MiB"
                    raise ProbeError(f"{argv[0]} printed past the limit of {limit}")
                if not chunk:
                    streams.remove(stream)
    finally:
        process.kill()
