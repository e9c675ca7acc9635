"""The host's PBS server, from local configuration: asking the server could hang."""

from ..base import pbs_conf
from ..discovery.settings import Settings
from ..host.live import Host
from . import Finding


def discover(host: Host, settings: Settings) -> Finding:
    server = host.ask("pbs_server", lambda: host.pbs_conf.get("PBS_SERVER", ""))
    if server is None:
        server = pbs_conf.parse(host.read(pbs_conf.DEFAULT_PATH) or "").get("PBS_SERVER", "")
    name, _, _port = server.partition(":")
    return Finding({"pbs_server": name})
