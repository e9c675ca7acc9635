"""Runs a program as a job's owner."""

import grp
import os
import pwd
import signal
import subprocess
import tempfile
from typing import Dict, Sequence, Tuple

from ..system.errors import JobError
from ..system.processes import SYSTEM_PATH, become_user
from ..system.text import system_path

_OUTPUT_SHOWN = 500


def ids(user: str, group: str) -> Tuple[int, int]:
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise JobError(f"this host does not know user {user}") from None
    try:
        return account.pw_uid, grp.getgrnam(group).gr_gid
    except KeyError:  # PBS writes "-default-" for the login group.
        return account.pw_uid, int(group) if group.isdigit() else account.pw_gid


def run(
    user: str, group: str, argv: Sequence[str], variables: Dict[str, str], text: str, seconds: float
) -> None:
    """Runs the program, and raises JobError unless it exits 0 in time. Its daemons live on."""
    uid, gid = ids(user, group)

    def prepare_child() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # It would inherit those that PBS blocks.
        become_user(user, uid, gid)

    folder, name = os.path.split(argv[0])
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
        given.write(text.encode())
        given.seek(0)
        try:
            # In a session of its own, because the MoM kills the hook's process group.
            process = subprocess.Popen(
                [system_path(word) for word in argv],
                stdin=given,
                stdout=output,
                stderr=output,
                cwd="/",
                env={"PATH": f"{folder}:{SYSTEM_PATH}", "USER": user, **variables},
                start_new_session=True,
                preexec_fn=prepare_child,
            )
        except (OSError, subprocess.SubprocessError) as error:
            raise JobError(f"cannot run {name}: {error}") from None
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            process.kill()
            raise JobError(f"{name} did not finish in {seconds:g} s") from None
        if status:
            output.seek(0)
            said = output.read(_OUTPUT_SHOWN).decode("utf-8", "replace")
            raise JobError(f"{name} exited with status {status}: {said}")
