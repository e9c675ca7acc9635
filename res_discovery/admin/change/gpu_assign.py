"""What `gpu.assign` means for a site: which hook gives the GPUs, and what PBS then logs."""

from typing import List, NamedTuple

from ...base.pbs_paths import SHELL_MOM_PRIV, SHELL_SETUP
from ...config.file import Config
from ...model.resources import ERRORS, LOGEVENT
from ...probes.gpu.keys import ASSIGN
from ..pbs.nodes import Node
from ..ui.terminal import few
from . import ownership


class Givers(NamedTuple):
    this_hook: List[str]
    cgroups_hook: List[str]

    def describe(self, cgroups: str) -> str:
        givers = [("this hook", self.this_hook), (cgroups, self.cgroups_hook)]
        parts = [f"by {name} on {few(hosts)}" for name, hosts in givers if hosts]
        return "jobs get their GPUs " + (", and ".join(parts) or "from no hook")


def find(cluster: List[Node], config: Config) -> Givers:
    def assigns(node: Node) -> bool:
        settings = ownership.settings_on(config, node)
        return settings[ASSIGN] and settings.is_active()

    theirs = [node.name for node in cluster if node.cgroups_gives_gpus]
    return Givers([node.name for node in cluster if assigns(node)], theirs)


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
