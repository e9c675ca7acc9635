"""The speed rating that the site's config gives this host."""

from ..discovery.settings import Settings
from ..host.live import Host
from . import Finding


def discover(host: Host, settings: Settings) -> Finding:
    return Finding({"spec": settings.spec})
