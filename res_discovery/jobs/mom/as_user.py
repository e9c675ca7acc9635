"""Runs a program as a job's owner."""

import grp
import os
import pwd
import signal
import subprocess
import tempfile
from typing import Dict, Sequence, Tuple

from ...base.errors import JobError
from ...base.text import system_path

_OUTPUT_SHOWN = 500
# The MPS daemon finds its server on PATH, and Debian puts that in /usr/sbin.
_SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"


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
    """Raises JobError unless it exits 0 in time. A daemon that it starts lives on."""
    uid, gid = ids(user, group)

    def become_user() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        if uid != os.geteuid():
            os.initgroups(user, gid)
            os.setgid(gid)
            os.setuid(uid)

    name = os.path.basename(argv[0])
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
                env={
                    "PATH": f"{os.path.dirname(argv[0])}:{_SYSTEM_PATH}",
                    "USER": user,
                    **variables,
                },
                start_new_session=True,
                preexec_fn=become_user,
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
