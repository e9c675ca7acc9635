"""Starts a scheduling cycle. A host's new value starts none, and the next may be minutes away."""

import re
from typing import Callable


def wake(qmgr: Callable[[str], bytes]) -> None:
    """`qmgr` runs one command, and gives its output.

    PBS's only way is to turn scheduling on, so each scheduler is asked just before whether it is.
    """
    listed = qmgr("list sched @default scheduling")
    for name in re.findall(rb"(?m)^Sched ([\w.-]+)\n +scheduling = True$", listed):
        qmgr(f"set sched {name.decode()} scheduling=True")
