"""One reading of the server, which every command here starts from."""

import contextlib
from typing import Collection, Dict, Iterator, List, Optional, Tuple

from ...bundle import header
from ...config.file import Config
from ...config.schema import Settings
from ...discovery.catalogue import CATALOGUE
from ...discovery.resolve import resolve
from ...model.faults import DEGRADED
from ...model.resources import INSTALLATION, NGPUS, ByName, Resource
from ...model.values import Value
from ...pbs import definitions, policy, server, workload
from ...pbs.nodes import Vnode, fold
from ...server.words import HURRIED
from ...system.errors import ConfigError
from ..cluster.model import Cluster, Host, cached
from . import hooks
from .backup import Backup, Values
from .hooks import DISCOVERY, JOB_HOOKS, NO_HOOK, SERVER, SUBMIT, Hook

# Which of the job hooks a site has. The first two are the values of `--job-hooks`.
ALL_JOB_HOOKS, SUBMIT_ONLY, NO_JOB_HOOKS = "all", "submit", "none"
# The server's attribute from which a host learns whether its hook is the present one. Its text is
# the name of the installed script and config, and then the resources that a host with an older hook
# must leave alone: `1f2e3d4c5b6a7980.0a1b2c3d,gpu_cap`.
INSTALLATION_ATTRIBUTE = f"resources_available.{INSTALLATION.name}"
# As the text of a value: whatever the host will find.
FOUND = ""


class Site:
    def __init__(self) -> None:
        """Read the server. Nothing here follows a later change, except `backup`."""
        self.hooks = hooks.read_all()
        if SERVER in self.hooks:
            self.hooks[SERVER] = _at_rest(self.hooks[SERVER])
        self.hook = self.hooks.get(DISCOVERY)  # It may be another program's.
        self.cgroups_hooks = hooks.cgroups_hooks(self.hooks)
        self.backup = Backup()
        definitions_as_spelt = server.listing("resource")
        self.defined_names = list(definitions_as_spelt)
        self.definitions = ByName(definitions_as_spelt)
        self.types = server.types_in(self.definitions)
        self.vnodes = server.read_vnodes()
        self.schedulers = server.schedulers()
        self.policy = policy.read()
        # A config's host patterns are applied to these.
        self.natural_names = [node.natural().name for node in fold(self.vnodes)]
        # The config that the nodes' values come from, or None if the hook is not ours.
        self.in_force = self._config_in_force()
        settings = self.in_force.shared if self.in_force else Settings()
        self.cluster = Cluster(self.vnodes, settings, self.definitions)
        self.hosts = self.cluster.hosts
        # The resource that the gate goes by, or None if it is off.
        self.gate = self._gate_in_force()

    def _config_in_force(self) -> Optional[Config]:
        if self.hook is None or not self.hook.is_ours():
            return None
        # An invalid config publishes nothing, so the nodes' values then come from the one before.
        for data in (self.hook.config or b"{}", self.backup.config):
            with contextlib.suppress(ConfigError):
                return self.tried_on_the_hosts(config_under(self.hook, data))
        return None

    def _gate_in_force(self) -> Optional[str]:
        # A default for a name of the site's own is no gate.
        for name in (self.backup.gate, self.name_in_force(DEGRADED)):
            if name and self.policy.server.get(f"default_chunk.{name}") == "False":
                return name
        return None

    def tried_on_the_hosts(self, config: Config) -> Config:
        """Return the config. Raise ConfigError if its patterns take too long on some host."""
        for name in self.natural_names:
            config.for_host(name)
        return config

    def name_in_force(self, resource_id: str) -> Optional[str]:
        """Return the name that our hook has for a resource now, even if it does not publish it."""
        if self.in_force is None:
            return None
        return self.in_force.shared.names.name_of(resource_id) or None

    def server_list(self, attribute: str) -> Optional[List[str]]:
        """Return the words of one of the server's attributes, or None if it is not set."""
        if attribute not in self.policy.server:
            return None
        return self.policy.server[attribute].strip('"').split(",")

    def has_our_hook(self, name: str = DISCOVERY) -> bool:
        return self.hooks.get(name, NO_HOOK).is_ours()

    def job_hooks(self) -> str:
        """Say which of our job hooks are installed."""
        ours = [name for name in JOB_HOOKS if self.has_our_hook(name)]
        if not ours:
            return NO_JOB_HOOKS
        return SUBMIT_ONLY if ours == [SUBMIT] else ALL_JOB_HOOKS

    def hooks_to_uninstall(self) -> Dict[str, Hook]:
        """Return our hooks, with any that an interrupted `install` has left without a script."""
        ours = {}
        for name, hook in self.hooks.items():
            is_half_made = self.backup.exists and not hook.script
            if name in hooks.NAMES and (hook.is_ours() or is_half_made):
                ours[name] = hook
        return ours

    def cgroups_gives_gpus(self, host: Host) -> bool:
        return any(cgroups.on(host).finds_gpus() for cgroups in self.cgroups_hooks)

    def demands(self, names: Collection[str]) -> List[workload.Demand]:
        """Return what jobs, reservations and defaults ask of these resources."""
        if not names:
            return []
        lowered = {name.lower() for name in names}
        return [demand for demand in self._all_demands() if demand.resource in lowered]

    def would_get_a_default(self, demand: workload.Demand) -> bool:
        """Say whether PBS would add a default for that resource, if the job no longer named it."""
        queue = self.policy.queues.get(demand.queue) or policy.Queue("")
        return demand.resource in ByName(self.policy.values(queue, "default_chunk"))

    @cached
    def _all_demands(self) -> List[workload.Demand]:
        return workload.demands([*self.definitions, NGPUS])

    @cached
    def footprint(self, config: Optional[Config]) -> "Footprint":
        """Return what the hook writes under that config. Under None it writes nothing."""
        return Footprint(self, config)


def _at_rest(hook: Hook) -> Hook:
    """Return the server's hook with its usual period, to which it goes back by itself."""
    period = hook.facts().period
    if period and hook.number("freq") == HURRIED:
        return hook._replace(attributes={**hook.attributes, "freq": str(period)})
    return hook


def config_under(hook: Optional[Hook], data: bytes) -> Config:
    """Read a config as that hook would, with what `install` has written into its script."""
    facts = (hook or NO_HOOK).facts()
    return Config(data, [*names_unknown_to(hook), *facts.kept], facts.has_gate)


def names_unknown_to(hook: Optional[Hook]) -> List[str]:
    """Return the new names that this hook is too old to know, or has left to the site."""
    stamp = header.read_stamp((hook or NO_HOOK).script)
    known = stamp.resources if stamp else []
    return [name for name, resource in CATALOGUE.items() if resource.is_new and name not in known]


class HostConfig:
    """What one config means for one host, as far as that follows from the config alone."""

    def __init__(self, settings: Settings, types: ByName[str]) -> None:
        self.settings = settings
        self.published = settings.published()
        self._types = types
        # Of all facts, the config itself gives only the rating.
        self.facts: Dict[str, Value] = {}
        if settings.spec is not None:
            self.facts["spec"] = settings.spec
        # By id, the values that no hardware changes. Those of rules are left to the forecast.
        self.fixed = resolve(self.facts, settings).values
        for resource in self.published.values():
            if resource.rule_words and resource.id not in settings.overrides:
                self.fixed.pop(resource.id, None)
        # The text of each value that the hook writes if it is active on this host, or FOUND.
        self.texts: Dict[str, str] = {}
        unplaced = settings.unplaced()
        for name, resource in self.published.items():
            text = self.text_of(resource, self.fixed)
            if text is not None and resource.id not in unplaced:
                self.texts[name] = text
        # What it does write.
        self.written: Dict[str, Resource] = {}
        if settings.is_active():
            self.written = {name: self.published[name] for name in self.texts}

    def text_of(self, resource: Resource, known: Dict[str, Value]) -> Optional[str]:
        """Return the text of a known value, or FOUND, or None if the hook skips the resource."""
        defined = self._types.get(resource.name, resource.kind)  # `install` defines a missing one.
        if resource.id in known:
            is_single = resource.id in self.settings.single_value
            return definitions.text_of(resource, known[resource.id], defined, is_single)
        return FOUND if definitions.is_compatible(resource.kind, defined) else None


class Footprint:
    """What the hook writes on each host under one config."""

    def __init__(self, site: Site, config: Optional[Config]) -> None:
        self._hosts = site.hosts
        if config is None:
            left_out = HostConfig(Settings().with_value(Settings.is_included, False), site.types)
            self._by_host = {host.name: left_out for host in site.hosts}
            return
        self._by_host = {}
        for host in site.hosts:
            settings = config.for_host(host.natural.name)
            if site.cgroups_gives_gpus(host):
                settings = settings.without_assigning()
            self._by_host[host.name] = HostConfig(settings, site.types)

    def on(self, host: Host) -> HostConfig:
        return self._by_host[host.name]

    @cached
    def present_values(self) -> Values:
        """Return what the vnodes have now for the resources that it writes on them."""
        present = {}
        for host in self._hosts:
            for vnode, names in names_by_vnode(host, self.on(host).written):
                texts = vnode.available.items()
                present[vnode.name] = {name: text for name, text in texts if name in names}
        return present


def names_by_vnode(
    host: Host, resources: Dict[str, Resource]
) -> Iterator[Tuple[Vnode, Collection[str]]]:
    """Yield each vnode with those of the resources that the hook writes on it, in any case."""
    kinds = {name: resource.kind for name, resource in resources.items()}
    vnode_names = [vnode.name for vnode in host.vnodes]
    shares = definitions.place(kinds, kinds, host.natural.name, vnode_names)
    for vnode in host.vnodes:
        yield vnode, ByName(shares[vnode.name])
