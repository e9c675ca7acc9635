"""The server's periodic hook, as `install` wants it."""

from typing import Dict, List, Optional

from ...bundle import builder
from ...config.file import Config
from ...model.resources import INSTALLATION, JOB_RESOURCES, STAMP, USAGE_RESOURCES
from ...model.site_facts import SiteFacts
from ...pbs.sched_config import Scheduler
from .backup import Backup
from .hooks import DEFAULT_FREQ, SERVER, Hook

_ALARM = 300


def wanted(
    config: Config,
    discovery: Hook,
    backup: Backup,
    schedulers: List[Scheduler],
    has_gate: bool,
    consumables: Optional[List[str]],
) -> Hook:
    # Never less often than the hosts, which count on it to save a change within their period.
    freq = min(discovery.number("freq"), DEFAULT_FREQ)
    attributes = {"event": "periodic", "alarm": str(_ALARM), "freq": str(freq), "enabled": "true"}
    site = SiteFacts(
        health_names=config.shared.health_names() if has_gate else {},
        installation=builder.read_site(discovery.script).installation,
        host_resources=sorted(host_resources(config, backup)),
        schedulers=[(each.name, each.folder) for each in schedulers],
        consumables=consumables,
    )
    return Hook(attributes, builder.script("server_hook", "server", site), b"")


def known_consumables(live: Dict[str, Hook]) -> Optional[List[str]]:
    """Return the consumables that the last `install` saw, if it left later ones to this hook."""
    if SERVER not in live:
        return None
    return builder.read_site(live[SERVER].script).consumables


def host_resources(config: Config, backup: Backup) -> List[str]:
    """Gives those that a scheduler must heed. A job that asks for a withdrawn one must wait."""
    names = list(config.published())
    others = {*names, *JOB_RESOURCES, *USAGE_RESOURCES, STAMP.name, INSTALLATION.name}
    return names + [name for name in backup.added_resources if name not in others]
