"""Keeps the hook that `install` replaces running, on the hosts where ours does not publish yet.

Under `log_only` or `only_hosts`, that hook's values would otherwise go stale.
"""

from typing import Optional, Set

from ...config.file import Config
from ...config.schema import Settings
from . import ownership
from .hooks import DISCOVERY, PREVIOUS, PREVIOUS_MARK, Hook
from .site import Site

_SCRIPT = """\
import pbs
if pbs.get_local_nodename().lower().split(".")[0] in {taken_over!a}:
    pbs.event().accept()
exec(compile({script!a}, "{name}", "exec"))
"""


def wanted(site: Site, config: Config) -> Optional[Hook]:
    earlier = _running(site)
    if earlier is None or not (config.shared.log_only or config.by_host(Settings.is_included)):
        return None
    taken_over: Set[str] = set()
    for node in site.nodes:
        if ownership.settings_on(config, node).is_active():
            names = (node.name, node.natural().name)
            taken_over.update(name.lower().split(".")[0] for name in names)
    script = _SCRIPT.format(taken_over=sorted(taken_over), script=earlier.script, name=DISCOVERY)
    return earlier._replace(script=PREVIOUS_MARK + script.encode())


def _running(site: Site) -> Optional[Hook]:
    if PREVIOUS in site.hooks:
        return site.backup.hooks.get(DISCOVERY)
    if site.hook and site.hook.script and site.hook.is_enabled() and not site.hook.is_ours():
        return site.hook
    return None
