"""Site facts are what `install` saw on the server and a host cannot. The hook's script has them."""

import zlib

from ..system.hints import Dict, List, NamedTuple, Optional, Tuple


class SiteFacts(NamedTuple):
    # New names of the catalogue that the site was using already.
    kept: List[str] = []
    # Under log_only: for each resource and value that is not the hook's, its vnodes as words.
    server_has: Dict[str, Dict[str, str]] = {}
    # Whether the config had gpu.assign. Without it, a job's hook need not even read the config,
    # and the discovery hook's script has no code for that.
    assigns_gpus: bool = False
    # With the gate on, hosts publish their health even if the config's `publish` leaves it out.
    has_gate: bool = False
    # For the server's hook, with the gate on: the site's names of the health resources.
    health_names: Dict[str, str] = {}
    # For the hosts' job hooks: the names of the pools, in lower case.
    pools: List[str] = []
    # And those of `resources_used` that they set. It is empty without gpu.usage.
    usage: List[str] = []
    # Whether the hosts publish `discovery_stamp`.
    stamps: bool = False
    # Names this script and its config. It is empty in a bundle that was imported by hand.
    installation: str = ""
    # For the server's hooks: the resources that hosts publish, or did under an earlier config.
    host_resources: List[str] = []
    # For the periodic one: the name and folder of each scheduler.
    schedulers: List[Tuple[str, str]] = []
    # And the site's consumables, if a suspended job is to give back any that are defined later.
    consumables: Optional[List[str]] = None
    # And its period in seconds, to which it goes back after it has been hurried.
    period: int = 0

    def stamp(self, build: str, config: bytes) -> str:
        """Name a script that has these facts, together with its config."""
        return f"{build}.{zlib.crc32(ascii(tuple(self)).encode() + config):08x}"

    def values_of(self, vnode: str) -> Dict[str, str]:
        """Return what `server_has` says of one vnode."""
        values = {}
        for name, holders in self.server_has.items():
            for text, vnodes in holders.items():
                if f" {vnode} " in f" {vnodes} ":
                    values[name] = text
        return values
