"""Which hook gives this host's jobs their GPUs. Two must never do it."""

import os

from ..base import pbs_paths
from ..host.live import Host
from .settings import Settings


def settled(settings: Settings, mom_priv: str, node: str) -> Settings:
    """For settings that have `gpu.assign`: without it, if a cgroups hook does that here."""
    host = Host()
    for file in host.list(os.path.dirname(pbs_paths.hook_file(mom_priv, "CF"))):
        name, _, suffix = file.rpartition(".")
        if suffix != "CF" or name.startswith(pbs_paths.HOOK_NAME):
            continue
        lines = (host.read(pbs_paths.hook_file(mom_priv, "HK", name)) or "").split("\n")
        attributes = dict(line.partition("=")[::2] for line in lines)
        events = attributes.get("event", "")
        if attributes.get("enabled") == "false" or "execjob_begin" not in events:
            continue
        from ..rules import cgroups_config

        config = cgroups_config.parsed(
            host.read_bytes(pbs_paths.hook_file(mom_priv, "CF", name)) or b""
        )
        vntype = (host.read(pbs_paths.vntype_file(mom_priv)) or "").split("\n")[0]
        here = cgroups_config.OnHost(config, [node, node.split(".")[0]], vntype)
        if cgroups_config.is_of_a_cgroups_hook(name, events, config) and here.finds_gpus():
            return settings.without_assigning()
    return settings
