"""Why qsub or a queue would turn a job away. Each function gives the reason, or nothing."""

import re
from typing import Dict

from ...model import values
from ..fleet.profiles import amount
from ..pbs.policy import Policy, Queue

_TIMES = ("walltime", "min_walltime", "max_walltime", "soft_walltime", "cput", "pcput")
_TIME = re.compile(r"[0-9]{1,18}(:[0-9]{1,9}){0,2}(\.[0-9]+)?")


def of_the_form(asked: Dict[str, str], has_a_select: bool) -> str:
    if "nodes" in asked and ("select" in asked or "place" in asked):
        return "nodes= cannot stand beside select or place"
    if "place" in asked and not has_a_select:
        return "place needs a select beside it"
    for name in (k for k in _TIMES if k in asked and not _TIME.fullmatch(asked[k])):
        return f"{name}={asked[name]} is not a time, such as 01:30:00"
    return ""


def of_the_queue(policy: Policy, queue: Queue, totals: Dict[str, float], is_first: bool) -> str:
    if queue.lacks("enabled"):
        return f"queue {queue.name} takes no new jobs"
    if is_first and queue.has("from_route_only"):
        return f"queue {queue.name} takes jobs only from a routing queue"
    for limit, sign, words in (("max", 1, "at most"), ("min", -1, "at least")):
        for name, text in policy.values(queue, f"resources_{limit}").items():
            if name in totals and sign * (totals[name] - quantity(text)) > 0:
                return f"queue {queue.name} takes {words} {name}={text}"
    return ""


def quantity(text: str) -> float:
    """A time, a size or a number. Anything else is 0."""
    if _TIME.fullmatch(text):
        return sum(float(part) * 60**n for n, part in enumerate(reversed(text.split(":"))))
    return amount(text) or amount(text, values.FLOAT)
