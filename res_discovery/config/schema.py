"""Every key of the config, in the order of docs/config.md, and what the keys mean together.

A key that is declared here is checked, has its default, and goes into a capture. Code reads it as
`settings.timeout` or `settings.gpu.assign`.
"""

from ..discovery.catalogue import CATALOGUE, NGPUS_RESOURCE, PROBES
from ..model.conditions import RuleSet
from ..model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ..model.key import HostKey, Key, Options
from ..model.resources import CUSTOM, ERRORS, FACTS, MEASURED, NGPUS, POOL, Names, Resource
from ..model.values import Value
from ..system.hints import Any, Dict, List, Optional, Sequence, Set, TypeVar
from . import custom as own
from . import readers as read
from .custom import Source

T = TypeVar("T")
ALL_JOBS, GPU_JOBS = "all_jobs", "gpu_jobs"
# Beside the keys, the settings hold the newer names of the catalogue that the site uses already.
KEPT = "kept"


class TopologySettings(Options):
    # It sends a management packet, so a site must ask for it.
    infiniband = Key("topology.infiniband", read.flag, False, affects=["place"])


class GpuSettings(Options):
    exclude: Key[List[str]] = Key("gpu.exclude", read.patterns, [], affects=["gpu", "health"])
    # A capture comes from elsewhere, and must not choose a library for this machine to load.
    nvml_library: Key[Optional[str]] = Key(
        "gpu.nvml_library", read.program, None, affects=["gpu"], captured=False
    )
    set_ngpus = Key("gpu.set_ngpus", read.flag, False)
    assign = Key("gpu.assign", read.flag, False, affects=[NGPUS])
    pools: Key[Dict[str, RuleSet]] = Key(
        "gpu.pools", own.read_pools, {}, affects=["gpu"], for_host=own.pools_for_host
    )
    bind = Key("gpu.bind", read.flag, False, captured=False)
    usage = Key("gpu.usage", read.flag, False, captured=False)
    visible_as = Key("gpu.visible_as", read.one_of("form", "index", "uuid"), "index")
    # It has no effect, and is known so that a config of release 1.2.0 loads.
    epilogue = Key("gpu.epilogue", read.flag, False, captured=False)


class HealthSettings(Options):
    block: Key[Dict[str, bool]] = Key("health.block", read.blocking, {}, affects=["health"])
    ignore: HostKey[List[str]] = HostKey(
        "health.ignore", read.ignored, read.all_matches, [], affects=["gpu", "health"]
    )
    clear_after = Key("health.clear_after", read.periods(most=1000), 3, affects=["health"])
    gpu_faults_hold = Key(
        "health.gpu_faults_hold",
        read.one_of("choice", ALL_JOBS, GPU_JOBS),
        ALL_JOBS,
        affects=["health"],
    )


class Settings(Options):
    """The config as it applies to one host. In it, a resource goes by its id."""

    timeout: Key[float] = Key("timeout", read.seconds(most=600), 15)
    refresh: Key[float] = Key("refresh", read.seconds(most=366 * 86400), 3600, captured=False)
    is_included = HostKey("only_hosts", read.hosts, any, True, captured=False)
    is_excluded = HostKey("exclude_hosts", read.hosts, any, False, captured=False)
    log_only = Key("log_only", read.flag, False, captured=False)
    publish: Key[Optional[List[str]]] = Key("publish", read.published, None)
    disable: Key[List[str]] = Key("disable", read.disabled, [])
    single_value: Key[List[str]] = Key("single_value", read.resources, [])
    overrides: HostKey[Dict[str, Value]] = HostKey(
        "overrides", read.overrides, read.first_of_each, {}
    )
    spec: HostKey[Optional[float]] = HostKey(
        "spec", read.ratings, read.first_match, None, affects=["spec"]
    )
    has_no_cgroups = HostKey("cgroup_exclude_hosts", read.host_names, any, False, ["cgroups"])
    hidden_cgroups: HostKey[List[str]] = HostKey(
        "cgroup", read.controllers, read.all_matches, [], affects=["cgroups"]
    )
    os_aliases = Key("os_aliases", read.os_aliases, read.USUAL_OS_ALIASES, affects=["os"])
    search_path = Key(
        "search_path",
        read.folders,
        ["/usr/local/bin", "/usr/bin", "/bin"],
        affects=["singularity", "container_runtime", "place", "gpu"],
    )
    container_test: Key[Optional[read.ContainerTest]] = Key(
        "container_test", read.container_test, None, affects=["singularity", "container_runtime"]
    )
    cpu_flag_filter: Key[List[str]] = Key("cpu_flag_filter", read.patterns, [], ["cpu_flag"])
    expect: HostKey[Dict[str, Any]] = HostKey(
        "expect", read.expectations, read.first_unless_null, {}, affects=["health"]
    )
    custom: Key[Dict[str, Source]] = Key("custom", own.read, {}, for_host=own.for_host)
    rename: Key[Dict[str, str]] = Key("rename", read.new_names, {})

    def __init__(self, values: Optional[Dict[str, Any]] = None) -> None:
        super().__init__(values)
        self.topology = TopologySettings(self.values)
        self.gpu = GpuSettings(self.values)
        self.health = HealthSettings(self.values)
        self._names: Optional[Names] = None

    def with_value(self, key: "Key[T]", value: "T") -> "Settings":
        """Return a copy in which one key, such as `Settings.timeout`, has another value."""
        return Settings({**self.values, key.path: value})

    def as_installed(self, kept: Sequence[str], has_gate: bool) -> "Settings":
        """Add what `install` knows: the new names that the site keeps, and what the gate needs."""
        settings = Settings({**self.values, KEPT: sorted({*self.kept, *kept})})
        if has_gate:
            return settings.also_publishing(FAULTS, DEGRADED)
        return settings

    def also_publishing(self, *ids: str) -> "Settings":
        if self.publish is None:
            return self
        return self.with_value(Settings.publish, [*self.publish, *ids])

    def without_assigning(self) -> "Settings":
        """Return the settings for a host where another hook gives jobs their GPUs."""
        return self.with_value(GpuSettings.assign, False)

    @property
    def kept(self) -> List[str]:
        return list(self.values.get(KEPT, ()))

    @property
    def selected(self) -> bool:
        return self.is_included and not self.is_excluded

    def is_active(self) -> bool:
        """Say whether the hooks change anything on this host."""
        return self.selected and not self.log_only

    @property
    def names(self) -> Names:
        """Every resource that this config knows of, with the name that PBS knows it by."""
        if self._names is None:
            sites_own = own.resources(self.custom, self.gpu.pools)
            chosen = [*self.rename.values(), *(resource.name for resource in sites_own)]
            taken = {*self.kept, *(name.lower() for name in chosen)}
            ngpus = NGPUS_RESOURCE
            if self.gpu.assign:  # It then counts only those that jobs can be given.
                ngpus = ngpus._replace(follows=None)
            named, nameless = [], list(MEASURED.values())
            for resource in (*CATALOGUE.values(), ngpus):
                if resource.id in self.rename:
                    named.append(resource._replace(name=self.rename[resource.id]))
                elif resource.id in taken:
                    nameless.append(resource)
                else:
                    named.append(resource)
            self._names = Names(named + sites_own, nameless)
        return self._names

    def published(self) -> Dict[str, Resource]:
        """Return what this host publishes, by the names that PBS knows."""
        wanted = self._wanted_ids()
        if self.packed():
            wanted.add(FACTS)
        found = {}
        for name, resource in self.names.by_name.items():
            is_wanted = resource.id in wanted or resource.is_sites_own()
            if is_wanted and resource.id not in self.disable:
                found[name] = resource
        return found

    def packed(self) -> Dict[str, Resource]:
        """Return by id what `publish` leaves out. It travels in `discovery_facts`."""
        if self.publish is None or FACTS in self.disable or self.names.name_of(FACTS) != FACTS:
            return {}
        left_out = CATALOGUE.keys() - self._wanted_ids() - {GPU_DEGRADED, FACTS, *self.disable}
        return {key: self.names.by_id[key] for key in CATALOGUE if key in left_out}

    def packed_with_names(self) -> List[Resource]:
        """Return the packed resources that a job can name. The site has the others' names."""
        return [each for each in self.packed().values() if self.names.name_of(each.id)]

    def _wanted_ids(self) -> Set[str]:
        wanted = set(CATALOGUE if self.publish is None else self.publish)
        wanted -= {NGPUS, GPU_DEGRADED, FACTS}
        wanted.add(ERRORS)
        if self.health.gpu_faults_hold == GPU_JOBS:
            wanted.update([FAULTS, DEGRADED, GPU_DEGRADED])
        if self.gpu.set_ngpus or self.gpu.assign:
            wanted.add(NGPUS)
        return wanted

    def needed(self) -> Dict[str, Resource]:
        """Return by id what is published or packed, and what `expect`, pools and rules read."""
        found = {resource.id: resource for resource in self.published().values()}
        found.update(self.packed())
        found.pop(FACTS, None)
        ids = set(found)
        if self.judges_health():
            ids.update(self.expect)
        if self.gpu.assign:
            ids.add(NGPUS)
        for pool in self.gpu.pools.values():
            ids.update(pool.inputs)
        for name, source in self.custom.items():
            if source.rules and CUSTOM + name in ids:
                ids.update(source.rules.inputs)
        for resource_id in sorted(ids - found.keys()):
            found[resource_id] = self.names.by_id[resource_id]
        return found

    def judges_health(self) -> bool:
        return bool(self.health_names()) or not self.packed().keys().isdisjoint([FAULTS, DEGRADED])

    def health_names(self) -> Dict[str, str]:
        """Return the name of each health resource that is published, by its id."""
        published = self.published().values()
        return {resource.id: resource.name for resource in published if resource.probe == "health"}

    def counters(self) -> List[str]:
        """Return the names by which a job asks for GPUs."""
        return [NGPUS, *self.gpu.pools]

    def counter_ids(self) -> Dict[str, str]:
        return {NGPUS: NGPUS, **{name: POOL + name for name in self.gpu.pools}}

    def unplaced(self) -> List[str]:
        """Return the ids of the locations whose pattern this host's name does not match."""
        ids = [CUSTOM + name for name, source in self.custom.items() if source.found == ""]
        return [resource_id for resource_id in ids if resource_id not in self.overrides]


def _all_keys() -> List[Key[Any]]:
    keys = []
    for section in (Settings, TopologySettings, GpuSettings, HealthSettings):
        keys += [key for key in vars(section).values() if isinstance(key, Key)]
    for probe in PROBES.values():
        keys += probe.keys
    return keys


KEYS = _all_keys()
