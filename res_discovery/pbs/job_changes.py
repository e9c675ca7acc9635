"""Alters many jobs over one connection, through PBS's own library.

`qalter` connects anew for each job. Thousands of those use up the host's privileged ports, and then
every other client of the server has to wait. So it is used only where the library does not load.
"""

import contextlib
from typing import Callable, Dict, Iterator

from . import server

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
