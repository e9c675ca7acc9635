"""Reads one job, as `qstat` shows it."""

import contextlib
import re
from typing import Callable, Dict, Iterator, List, NamedTuple

from ..system.errors import CommandError
from . import server

JOB_ID = re.compile(r"[0-9]{1,15}(\[[0-9]*\])?(\.[\w.-]+)?(@[\w.:-]+)?", re.ASCII)
_ASKED = "Resource_List."
_HOLDERS = {"u": "its owner", "o": "an operator", "s": "the system", "p": "a bad password"}


class Job(NamedTuple):
    name: str
    attributes: Dict[str, str]

    def get(self, attribute: str) -> str:
        return self.attributes.get(attribute, "")

    def resources(self) -> Dict[str, str]:
        return {k[len(_ASKED) :]: v for k, v in self.attributes.items() if k.startswith(_ASKED)}

    def runs(self) -> bool:
        return self.get("job_state") in ("R", "E")

    def has_ended(self) -> bool:
        return self.get("job_state") in ("F", "X", "M")

    def impediments(self) -> List[str]:
        """Says why the job would not start even on an idle cluster."""
        state, holds = self.get("job_state"), self.get("Hold_Types")
        found = []
        if state == "H" and "s" in holds and "after" in self.get("depend"):
            holds = holds.replace("s", "")
            found.append(f"it depends on another job ({self.get('depend')})")
        found += [f"it is held by {_HOLDERS[each]}" for each in holds if each in _HOLDERS]
        if state == "W":
            found.append(f"it may not start before {self.get('Execution_Time') or 'a set time'}")
        if state in ("S", "U"):
            found.append("it is suspended")
        return found


def read(job_id: str) -> Job:
    if not JOB_ID.fullmatch(job_id):
        raise CommandError(f"{job_id} is not a job's id, such as 7 or 7.head")
    try:
        found = list(server.qstat(job_id))
    except CommandError as error:
        # These are qstat's own words, which the error passes on.
        if "Unauthorized Request" in str(error):
            raise CommandError(f"this site does not let you see job {job_id}") from None
        if "Unknown Job Id" in str(error):
            raise CommandError(f"the server has no job {job_id}") from None
        if "Job has finished" not in str(error):
            raise
        found = list(server.qstat("-x", job_id))
    if not found:
        raise CommandError(f"the server has no job {job_id}")
    return Job(*found[0])


# Alters many jobs over one connection, through PBS's own library.
#
# `qalter` connects anew for each job. Thousands of those use up the privileged ports, and then
# every other client of the server has to wait. So it is used only where the library does not load.

# New values by their attribute, such as `Priority` or `Resource_List.select`. An empty one unsets.
Alteration = Dict[str, str]


@contextlib.contextmanager
def connected() -> Iterator[Callable[[str, Alteration], None]]:
    """Gives a function that alters a job. A refusal is no error, since the job may have started."""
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
    for key, text in alteration.items():
        if key == "Priority":
            options += ["-p", text]
        else:
            options += ["-l", f"{key.partition('.')[2]}={text}"]
    server.qalter(job, options)
