"""Runs PBS's commands for the server's periodic hook."""

import os
import subprocess
import time
from typing import Dict, NamedTuple, Optional, Tuple

from ..pbs import job_ids
from ..system import processes
from . import words

_SECONDS = 120
# PBS saves the server's attributes at each of these.
_SAVING_THE_SERVER = ("set server ", "unset server ", "set sched ")


class NotDoneError(Exception):
    """A command has failed, has not started, has not ended in time, or is not safe yet."""


class RunningServer(NamedTuple):
    """What is known of the server since its last start."""

    process: Tuple[int, int]
    first_seen: float
    has_given_a_job_id: bool = False


def server_process() -> Tuple[int, int]:
    """Return the id and the start of the server's process, which has forked this one."""
    process = processes.describe(os.getppid())
    return os.getppid(), process.started if process else 0


class Commands:
    def __init__(self, conf: Dict[str, str], last_known: Optional[RunningServer]) -> None:
        self._conf = conf
        self.server = _running_now(last_known)

    def qmgr(self, command: str) -> bytes:
        """Run one command, and return its output."""
        if command.startswith(_SAVING_THE_SERVER):
            self.make_sure_of_a_job_id()
        return self._output("qmgr", "-c", command)

    def make_sure_of_a_job_id(self) -> None:
        """`job_ids` says why."""
        self.server = _running_now(self.server)  # This run can outlive the server that began it.
        if self.server.has_given_a_job_id:
            return
        if not self._take_a_job_id() and not self._has_a_new_job():
            raise NotDoneError("it is not safe until a job has been submitted")
        self.server = self.server._replace(has_given_a_job_id=True)

    def _take_a_job_id(self) -> bool:
        said = self._output(*job_ids.IMPOSSIBLE_RESERVATION, may_refuse=True)
        return job_ids.has_taken_an_id(said)

    def _has_a_new_job(self) -> bool:
        return bool(self._output(*job_ids.listing_of_jobs_since(self.server.first_seen)))

    def _output(self, program: str, *arguments: str, may_refuse: bool = False) -> bytes:
        argv, variables = words.call(self._conf, program, *arguments)
        stderr = subprocess.STDOUT if may_refuse else None
        try:
            return subprocess.check_output(argv, env=variables, stderr=stderr, timeout=_SECONDS)
        except subprocess.CalledProcessError as error:
            if may_refuse:
                return bytes(error.output)
            raise NotDoneError(str(error)) from None
        except (OSError, subprocess.SubprocessError) as error:
            raise NotDoneError(str(error)) from None


def _running_now(last_known: Optional[RunningServer]) -> RunningServer:
    process = server_process()
    if last_known and last_known.process == process:
        return last_known
    return RunningServer(process, time.time())
