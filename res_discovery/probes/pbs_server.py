"""Reads the name of the host's PBS server from pbs.conf, because asking the server could hang."""

from ..model.values import STRING
from . import Finding, Host, Probe, Resource, Settings


def discover(host: Host, settings: Settings) -> Finding:
    server = host.ask("pbs_server", lambda: host.pbs_conf.get("PBS_SERVER", ""))
    if server is None:  # A tree with no stored answer may have the file.
        from ..pbs import paths

        server = paths.parse_conf(host.read(paths.CONF_FILE) or "").get("PBS_SERVER", "")
    name, _, _port = server.partition(":")
    return Finding({"pbs_server": name})


PROBE = Probe("pbs_server", discover, [Resource("pbs_server", STRING, meaning="its PBS server")])
