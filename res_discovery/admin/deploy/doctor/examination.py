"""What each check of `doctor` is given, and what it yields."""

import shlex
import zlib
from typing import List, NamedTuple, Optional, Sequence, Tuple, Type

from ....config.file import Config
from ....pbs.server import as_shell
from ....system.errors import ConfigError
from ...cluster.model import Cluster
from .. import desired
from ..diff import diff
from ..hooks import DISCOVERY, NO_HOOK
from ..plan import SomeStep, steps_of
from ..site import Site

OK, WARN, FAIL = "ok", "warn", "fail"
INSTALL = "res-discovery install"


class Finding(NamedTuple):
    name: str
    status: str
    detail: str
    # Shell commands, which must be safe to paste. One that starts with # is a step to take by hand.
    fix: Sequence[str] = ()


class Examination:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.config_error: Optional[str] = None
        live = Config()
        if site.hook and site.hook.config:
            try:
                live = site.tried_on_the_hosts(Config(site.hook.config))
            except ConfigError as error:
                self.config_error = str(error)
        # With an invalid config, advice must not touch what the intended one protects.
        self.config = site.in_force or live
        self.footprint = site.footprint(self.config)
        self.cluster = site.cluster
        if site.in_force is None:
            self.cluster = Cluster(site.vnodes, self.config.shared, site.definitions)
        self.hosts = self.cluster.hosts
        self.desired = desired.as_last_installed(site, self.config)
        self._steps = diff(site, self.desired)

    def steps(self, kind: Type[SomeStep]) -> List[SomeStep]:
        """Return the steps of one kind from the site as it is to the site as it was installed."""
        return steps_of(kind, self._steps)

    def export_config(self, hook: str = DISCOVERY) -> Tuple[str, str]:
        """Return a file's name, and a command that saves a hook's config there unless it exists."""
        checksum = zlib.crc32(self.site.hooks.get(hook, NO_HOOK).config)
        path = f"{hook}.{checksum:08x}.json"
        export = as_shell(f"export hook {hook} application/x-config default")
        return path, f"[ -s {shlex.quote(path)} ] || {export} > {shlex.quote(path)}"

    def edit_config(self, change: str, hook: str = DISCOVERY) -> List[str]:
        """Return a fix that is a change by hand to our config, or to that of another hook."""
        path, export = self.export_config(hook)
        if hook == DISCOVERY:
            load = f"{INSTALL} --config {path}"
        else:
            load = as_shell(f"import hook {hook} application/x-config default {path}")
        return [export, f"# in {path}, {change}", load]
