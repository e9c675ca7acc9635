"""Acts as a job's owner, wherever the owner has chosen the paths or gets the processes."""

import os
import time

from ..system.errors import JobError
from ..system.hints import Dict, NamedTuple, Optional, Sequence
from ..system.processes import become_user

_OUTPUT_SHOWN = 500
_APPENDING = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK


class Owner(NamedTuple):
    name: str
    uid: int
    gid: int

    def run(
        self,
        argv: Sequence[str],
        seconds: float,
        stdin: str = "",
        variables: Optional[Dict[str, str]] = None,
    ) -> None:
        """Run the program, and raise JobError unless it exits 0 in time. Its daemons live on."""
        import subprocess
        import tempfile

        from ..system import programs

        folder, program = os.path.split(argv[0])
        environment = {"PATH": f"{folder}:{programs.SYSTEM_PATH}", "USER": self.name}
        environment.update(variables or {})
        # The output goes to a file, since a pipe would break under a daemon when the hook ends.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
            given.write(stdin.encode())
            given.seek(0)
            try:
                process = programs.start(
                    argv,
                    lambda: become_user(self.name, self.uid, self.gid),
                    stdin=given,
                    stdout=output,
                    stderr=output,
                    cwd="/",
                    env=environment,
                    start_new_session=True,  # The MoM kills the hook's process group.
                )
            except (OSError, subprocess.SubprocessError) as error:
                raise JobError(f"cannot run {program}: {error}") from None
            try:
                status = programs.wait(process, time.monotonic() + seconds).status
            except TimeoutError:
                raise JobError(f"{program} did not finish in {seconds:g} s") from None
            if status:
                output.seek(0)
                said = output.read(_OUTPUT_SHOWN).decode("utf-8", "replace")
                raise JobError(f"{program} exited with status {status}: {said}")

    def redirect_output(self, paths: Sequence[bytes]) -> None:
        """Append this process's output and errors to the two files, opening them as the owner.

        A file that cannot be opened is skipped.
        """
        own_uid, own_gid, own_groups = os.geteuid(), os.getegid(), os.getgroups()
        is_another_user = self.uid != own_uid
        if is_another_user:
            os.initgroups(self.name, self.gid)
            os.setegid(self.gid)
            os.seteuid(self.uid)
        for descriptor, path in enumerate(paths, start=1):
            try:
                os.dup2(os.open(path, _APPENDING), descriptor)
            except OSError:
                continue
        if is_another_user:
            os.seteuid(own_uid)
            os.setegid(own_gid)
            os.setgroups(own_groups)


def find_owner(user: str, group: str) -> Owner:
    """Look up a job's `euser` and `egroup`. Raises JobError."""
    import grp
    import pwd

    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise JobError(f"this host does not know user {user}") from None
    try:
        gid = grp.getgrnam(group).gr_gid
    except KeyError:  # PBS writes "-default-" for the login group.
        gid = int(group) if group.isdigit() else account.pw_gid
    return Owner(user, account.pw_uid, gid)
