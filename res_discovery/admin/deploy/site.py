"""One reading of the site, which `install`, `uninstall`, `clear` and `doctor` all start from."""

from ...pbs import nodes, server
from . import cgroups_hook, hooks, ownership
from .backup import Backup


class Site:
    def __init__(self) -> None:
        self.hooks = hooks.read_all()
        self.hook = self.hooks.get(hooks.DISCOVERY)
        self.backup = Backup()
        self.definitions = server.definitions()
        self.vnodes = server.read_vnodes()
        types = server.types_in(self.definitions)
        hosts = cgroups_hook.marked(nodes.fold(self.vnodes), self.hooks)
        self.nodes = [node._replace(types=types) for node in hosts]
        # The config that the nodes' values come from, or None if the hook is not ours.
        self.in_force = ownership.config_in_force(self.hook, self.backup.config, self.nodes)
