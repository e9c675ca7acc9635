"""Reads and alters the jobs that the server has."""

import contextlib
import re
from typing import Callable, Dict, Iterator, List, NamedTuple, Tuple

from ..system.errors import CommandError
from . import server
from .server import Attributes

JOB_ID = re.compile(r"[0-9]{1,15}(\[[0-9]*\])?(\.[\w.-]+)?(@[\w.:-]+)?", re.ASCII)
# The server answers nobody else while it lists its jobs.
MOST_JOBS_TO_READ = 50_000
_HOLDERS = {"u": "its owner", "o": "an operator", "s": "the system", "p": "a bad password"}

# New values by their attribute, such as `Priority` or `Resource_List.select`. An empty one unsets.
Alteration = Dict[str, str]


class Job(NamedTuple):
    """One job, as `qstat` shows it."""

    name: str
    attributes: Attributes

    def get(self, attribute: str) -> str:
        return self.attributes.get(attribute, "")

    def resources(self) -> Dict[str, str]:
        return server.resources_under(self.attributes, "Resource_List")

    def runs(self) -> bool:
        return self.get("job_state") in ("R", "E")

    def has_ended(self) -> bool:
        return self.get("job_state") in ("F", "X", "M")

    def number_queued(self) -> int:
        """Count the jobs that it has in line: one, or an array's subjobs that have not started."""
        if self.get("job_state") not in ("Q", "B"):
            return 0
        subjobs = re.search(r"Queued:([0-9]+)", self.get("array_state_count"))
        return int(subjobs.group(1)) if subjobs else 1

    def impediments(self) -> List[str]:
        """Say why the job would not start even on an idle cluster."""
        state = self.get("job_state")
        holds = self.get("Hold_Types")
        reasons = []
        if state == "H" and "s" in holds and "after" in self.get("depend"):
            reasons.append(f"it depends on another job ({self.get('depend')})")
            holds = holds.replace("s", "")  # PBS keeps such a job back with a system hold.
        for hold in holds:
            if hold in _HOLDERS:
                reasons.append(f"it is held by {_HOLDERS[hold]}")
        if state == "W":
            reasons.append(f"it may not start before {self.get('Execution_Time') or 'a set time'}")
        if state in ("S", "U"):
            reasons.append("it is suspended")
        return reasons


def read(job_id: str) -> Job:
    """Ask the server for a job, which may be in its history."""
    if not JOB_ID.fullmatch(job_id):
        raise CommandError(f"{job_id} is not a job's id, such as 7 or 7.head")
    listed = _qstat(job_id)
    if not listed:
        raise CommandError(f"the server has no job {job_id}")
    return Job(*listed[0])


def _qstat(job_id: str) -> List[Tuple[str, Attributes]]:
    try:
        return list(server.qstat(job_id))
    except CommandError as error:
        # These are qstat's own words, which the error passes on.
        if "Unauthorized Request" in str(error):
            raise CommandError(f"this site does not let you see job {job_id}") from None
        if "Unknown Job Id" in str(error):
            return []
        if "Job has finished" in str(error):
            return list(server.qstat("-x", job_id))
        raise


@contextlib.contextmanager
def connected() -> Iterator[Callable[[str, Alteration], None]]:
    """Give a function that alters a job. A refusal is no error, since the job may have started.

    It uses one connection, through PBS's own library. `qalter` connects anew for each job.
    Thousands of those use up the privileged ports, and then every other client of the server has
    to wait. So it is used only where the library does not load.
    """
    try:
        from . import libpbs

        connection = libpbs.Connection()
    except (ImportError, OSError):
        yield _qalter
        return
    with contextlib.closing(connection):
        yield connection.alter_job


def _qalter(job: str, alteration: Alteration) -> None:
    options = []
    for attribute, text in alteration.items():
        if attribute == "Priority":
            options += ["-p", text]
        else:
            resource = attribute.partition(".")[2]
            options += ["-l", f"{resource}={text}"]
    server.qalter(job, options)
