"""The speed rating that the site's config gives this host."""

from ..host.live import Host
from ..model.settings import Settings
from . import Finding


def discover(host: Host, settings: Settings) -> Finding:
    return Finding({"spec": settings.spec})
