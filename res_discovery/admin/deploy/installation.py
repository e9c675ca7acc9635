"""The server's `discovery_install`, from which a host learns whether its hook is the present one.

Its text is the name of the installed script and config, and then the resources that a host with an
older hook must leave alone: `1f2e3d4c5b6a7980.0a1b2c3d,gpu_cap`.
"""

from typing import List

from ...config.file import Config
from ...model.resources import INSTALLATION
from ...pbs import server
from ...system.errors import CommandError
from . import ownership
from .plan import Plan
from .site import Site

_ATTRIBUTE = f"resources_available.{INSTALLATION.name}"


def on_server() -> List[str]:
    """Gives the words of its text, or none if it is not set."""
    for _, attributes in server.qstat("-B"):
        if _ATTRIBUTE in attributes:
            return attributes[_ATTRIBUTE].strip('"').split(",")
    return []


def require_the_name(definitions: server.Listing) -> None:
    ours = {"type": INSTALLATION.kind, "flag": INSTALLATION.flag}
    if definitions.get(INSTALLATION.name, ours) != ours:
        raise CommandError(f"the site has defined {INSTALLATION.name}, which the hook needs")


def plan_setting(plan: Plan, site: Site, config: Config, installation: str) -> None:
    present = on_server()
    if present[:1] == [installation]:
        return
    given_up = set()
    for node in site.nodes:
        if node.natural().is_down():
            given_up.update(present[1:])  # It may have been down at an earlier change too.
            before = ownership.resources_of(site.in_force, node)
            given_up.update(before.keys() - ownership.resources_of(config, node).keys())
    text = ",".join([installation, *sorted(filter(server.is_plain_name, given_up))])
    plan.qmgr(f"set server {_ATTRIBUTE}={server.quote(text)}")
    plan.summary.append("tell the hosts which hook is the present one")


def plan_unsetting(plan: Plan) -> None:
    if on_server():
        plan.qmgr(f"unset server {_ATTRIBUTE}")
