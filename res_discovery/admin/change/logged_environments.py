"""With `gpu.assign`, PBS logs each GPU job's whole environment, unless the MoM is told not to."""

from typing import List

from ...base.pbs_paths import SHELL_MOM_PRIV, SHELL_SETUP
from ...model.resources import ERRORS, LOGEVENT
from ..pbs.nodes import Node

PROBLEM = "GPU jobs' environments, tokens included, reach the MoM's log, which any user can read"
# PBS's default less 0x100. It keeps 0x2, without which the hook sends all its values in each run.
FIX = [
    "# as root on each; if mom_priv/config has a $logevent already, take 0x100 out of that instead",
    f"{SHELL_SETUP}; cd {SHELL_MOM_PRIV} && printf '\\n$logevent 0x2ff\\n' >> config "
    '&& kill -HUP "$(cat mom.lock)"',
    "# what is logged already stays readable, until you remove it or close mom_logs to users",
]


def reported_by(cluster: List[Node]) -> List[str]:
    errors = ((node.name, node.natural().available.get(ERRORS, "")) for node in cluster)
    return [name for name, text in errors if LOGEVENT in text.split(",")]
