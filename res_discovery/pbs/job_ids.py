"""Keeps OpenPBS from giving out a job id twice.

From its start until it gives out an id, OpenPBS 22.05 and later store 0 as the next id whenever
they save the server's attributes. If the server then crashes, it counts from 0 again. So before
we set an attribute, we have it give out an id.
"""

import time
from typing import List

# A second in the year 2000. PBS takes a job id for it, and only then sees that the time has passed.
IMPOSSIBLE_RESERVATION = ["pbs_rsub", "-R", "200001010000", "-D", "1"]


def has_taken_an_id(refusal: bytes) -> bool:
    """Say whether the reservation got so far. A site's hook or `resv_enable` refuses it earlier."""
    return b"Bad time specification" in refusal


def listing_of_jobs_since(moment: float) -> List[str]:
    """Return the command that lists the jobs that were submitted after this time."""
    return ["qselect", "-t", time.strftime("c.gt.%Y%m%d%H%M.%S", time.localtime(moment))]
