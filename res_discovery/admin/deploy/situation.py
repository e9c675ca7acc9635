"""What `doctor` works out from its reading of the site, and the forms of its answers."""

import os
import shlex
import zlib
from typing import Any, List, NamedTuple, Sequence

from ...config.file import Config
from ...pbs import server
from ...system.errors import ConfigError
from ..cluster.model import Cluster
from . import gate, hooks, indirect, ownership
from .backup import last_config_path
from .site import Site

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
    return server.as_shell(command)


def export_config(hook: str, content: bytes) -> List[str]:
    """A file's name, and the command that saves the live config there unless it exists."""
    path = f"{hook}.{zlib.crc32(content):08x}.json"
    export = qmgr(f"export hook {hook} application/x-config default")
    return [path, f"[ -s {shlex.quote(path)} ] || {export} > {shlex.quote(path)}"]


def edit_config(change: str, hook: str = hooks.DISCOVERY, content: bytes = b"") -> List[str]:
    path, export = export_config(hook, content)
    load = qmgr(f"import hook {hook} application/x-config default {path}")
    again = f"{INSTALL} --config {path}" if hook == hooks.DISCOVERY else load
    return [export, f"# in {path}, {change}", again]


class Situation(Site):
    def __init__(self) -> None:
        super().__init__()
        self.schedulers = server.schedulers()
        self.config, self.config_error = Config(), ""
        try:
            if self.hook and self.hook.config:
                self.config = ownership.tried_on(self.nodes, Config(self.hook.config))
        except ConfigError as error:
            self.config_error = str(error)
        # With an invalid config, advice must not touch what the intended one protects.
        self.config = self.in_force or self.config
        self.last_config = last_config_path() if os.path.exists(last_config_path()) else None
        self.cluster = Cluster(self.vnodes, self.config.shared, self.definitions)
        self.names = self.cluster.resources
        self.hosts = self.cluster.hosts
        self.gate = gate.in_force(self.in_force, self.backup)
        self.indirect = indirect.within_reach(self.nodes, self.config) if self.in_force else {}

    def edit_config(self, change: str, hook: str = hooks.DISCOVERY) -> List[str]:
        return edit_config(change, hook, self.hooks[hook].config if hook in self.hooks else b"")
