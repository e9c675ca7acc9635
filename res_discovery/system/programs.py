"""Runs a program, with no shell, bounded output, and a deadline.

`subprocess` is slow to import, so that waits until a program is really run.
"""

import os
import select
import time

from .errors import ProbeError, ProbeTimeout
from .files import is_trusted
from .hints import TYPE_CHECKING, Any, Callable, Dict, List, NamedTuple, Optional, Sequence
from .processes import become_user
from .text import system_path

if TYPE_CHECKING:
    from subprocess import Popen

OUTPUT_LIMIT = 4 * 2**20
# The PATH of a program that runs as a user. Debian puts the MPS server in /usr/sbin.
SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
_PR_SET_CHILD_SUBREAPER = 36


class Output(NamedTuple):
    status: int
    text: str
    errors: str


class TooMuchOutput(Exception):
    """A program has printed more than OUTPUT_LIMIT."""


def start(
    argv: Sequence[str], prepare_child: Optional[Callable[[], None]] = None, **options: Any
) -> "Popen[bytes]":
    """Start the program, with Popen's `options`. `prepare_child` runs first in its process."""
    import signal
    import subprocess

    if prepare_child is not None:

        def prepare() -> None:
            signal.pthread_sigmask(
                signal.SIG_SETMASK, []
            )  # It would inherit those that PBS blocks.
            prepare_child()

        options["preexec_fn"] = prepare
    return subprocess.Popen([system_path(word) for word in argv], **options)


def wait(process: "Popen[bytes]", deadline: float) -> Output:
    """Return how the program has ended, with what it wrote to pipes. Its daemons live on.

    Kill it and raise TimeoutError at `deadline`, on the monotonic clock, or raise TooMuchOutput.
    """
    import subprocess

    text, errors = bytearray(), bytearray()
    pipes = {}
    for stream, received in ((process.stdout, text), (process.stderr, errors)):
        if stream:
            pipes[stream.fileno()] = received
    try:
        _read_until_exit(process, pipes, deadline)
        status = process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    finally:
        process.kill()
    return Output(status, text.decode("utf-8", "replace"), errors.decode("utf-8", "replace"))


def _read_until_exit(process: "Popen[bytes]", pipes: Dict[int, bytearray], deadline: float) -> None:
    """Fill each pipe's buffer. The exit ends that, since a daemon may hold the pipes open."""
    while pipes:
        has_exited = process.poll() is not None
        patience = 0 if has_exited else 0.05
        ready, _, _ = select.select(list(pipes), [], [], patience)
        if has_exited and not ready:
            return
        if time.monotonic() > deadline:
            raise TimeoutError
        for pipe in ready:
            chunk = os.read(pipe, 65536)
            pipes[pipe] += chunk
            if len(pipes[pipe]) > OUTPUT_LIMIT:
                raise TooMuchOutput
            if not chunk:
                del pipes[pipe]


def run(argv: Sequence[str], deadline: float, user: str = "") -> Output:
    """Run a probe's program from its helper process, as `user` if given. Raises ProbeError."""
    from subprocess import PIPE

    if user:
        options = _options_for_user(user)
    else:
        require_trusted(argv[0])
        # It inherits the probe's lock, and holds that while it is stuck.
        options = {"env": dict(os.environ, LC_ALL="C"), "close_fds": False}
    _adopt_orphans()
    try:
        process = start(argv, stdout=PIPE, stderr=PIPE, **options)
    except OSError as error:
        raise ProbeError(f"cannot run {argv[0]}: {error.strerror}") from None
    try:
        return wait(process, deadline)
    except TimeoutError:
        raise ProbeTimeout(f"{argv[0]} did not finish in time") from None
    except TooMuchOutput:
        raise ProbeError(f"{argv[0]} printed past the limit of {OUTPUT_LIMIT >> 20} MiB") from None


def _options_for_user(user: str) -> Dict[str, Any]:
    """Return the options of `start` for running as that user, who must not be root."""
    import pwd

    try:
        account = pwd.getpwnam(user) if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    except KeyError:
        raise ProbeError(f"this host does not know user {user}") from None
    if account.pw_uid == 0 or account.pw_gid == 0:
        raise ProbeError(f"user {user} has root's id or group, so nothing is run")
    return {
        "env": {
            "PATH": SYSTEM_PATH,
            "LC_ALL": "C",
            "HOME": account.pw_dir,
            "USER": account.pw_name,
        },
        "cwd": "/",
        "prepare_child": lambda: become_user(user, account.pw_uid, account.pw_gid),
    }


def _adopt_orphans() -> None:
    """Make whatever the program leaves running our child, so that the helper can end it."""
    try:
        import ctypes
    except ImportError:
        return
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def program_folders(search_path: Sequence[str]) -> List[str]:
    """List PATH before `search_path`, so that a dead mount in the latter delays less."""
    path = os.environ.get("PATH", "").split(":")
    return [folder for folder in path if folder.startswith("/")] + list(search_path)


def require_trusted(path: str) -> None:
    """Raise ProbeError if we are root, and another user could change this program or library."""
    if os.geteuid() == 0 and not is_trusted(os.fsdecode(system_path(path))):
        raise ProbeError(f"{path} is not used, because users other than root can change it")
