"""Everything that `doctor` looks at, read once."""

import json
import os
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

from ..config import Config
from ..settings import ConfigError
from ..text import decode
from . import hooks, nodes, profiles, sched_config, server, takeover
from .backup import Backup, last_config_path

OK, WARN, FAIL = "ok", "warn", "fail"
INSTALL = "res-discovery install"


class Check(NamedTuple):
    name: str
    status: str
    detail: str
    # Shell commands. One that starts with # is a step to take by hand.
    fix: Sequence[str] = ()


def verdict(name: str, problem: Any, good: str, bad: str, fix: Sequence[str]) -> Check:
    return Check(name, FAIL, bad, fix) if problem else Check(name, OK, good)


def qmgr(command: str) -> str:
    return f'qmgr -c "{command}"'


def edit_config(change: str, hook: str = hooks.DISCOVERY) -> List[str]:
    load = f"import hook {hook} application/x-config default {hook}.json"
    return [
        qmgr(f"export hook {hook} application/x-config default") + f" > {hook}.json",
        f"# in {hook}.json, {change}",
        f"{INSTALL} --config {hook}.json" if hook == hooks.DISCOVERY else qmgr(load),
    ]


class Situation:
    def __init__(self) -> None:
        self.hooks = hooks.read_all()
        self.hook = self.hooks.get(hooks.DISCOVERY)
        self.definitions = {k.lower(): found for k, found in server.listing("resource").items()}
        self.schedulers = sched_config.schedulers()
        self.config, self.config_error = Config(), ""
        try:
            if self.hook and self.hook.config:
                self.config = Config(self.hook.config)
        except ConfigError as error:
            self.config_error = str(error)
        if self.config_error:  # Advice must not touch what the intended config protects.
            self.config = takeover.config_in_force(self.hook, Backup().config) or self.config
        self.last_config = last_config_path() if os.path.exists(last_config_path()) else None
        self.nodes = nodes.fold(server.read_vnodes())
        self.hosts = list(map(profiles.profile, self.nodes))

    def cgroups_config(self) -> Optional[Dict[str, Any]]:
        """None unless pbs_cgroups is enabled."""
        hook = self.hooks.get("pbs_cgroups")
        if not hook or not hook.is_enabled():
            return None
        try:
            config = json.loads(decode(hook.config))
        except ValueError:
            return {}
        return config if isinstance(config, dict) else {}
