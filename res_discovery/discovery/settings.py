"""The config as it applies to one host. It is plain data, so the hook keeps it between runs."""

from ..health.keys import EXPECT, GPU_FAULTS_HOLD, GPU_JOBS
from ..model.faults import DEGRADED, FAULTS, GPU_DEGRADED, MEASURED
from ..model.key import HostKey, Key, Options, first_of_each
from ..model.resources import ERRORS, Resource
from ..model.values import NUMBERS, Value
from ..probes.custom import CUSTOM_PREFIX, SOURCES
from ..probes.gpu.keys import ASSIGN, BIND, EPILOGUE, POOLS, USAGE
from ..system.errors import ConfigError
from ..system.hints import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Sequence, Tuple
from .catalogue import CATALOGUE, DERIVED, NGPUS, PROBES, SET_NGPUS

if TYPE_CHECKING:
    from ..model.field import Field

CONFIG_LIMIT = 2**20
TIMEOUT_LIMIT = 600
REFRESH_LIMIT = 366 * 86400
# A resource of ours is never published once the site's own has its name, and goes by this prefix.
DISPLACED = "hook:"


def _resource_names(field: "Field") -> List[str]:
    return [item.resource().name for item in field.items()]


def _disabled(field: "Field") -> List[str]:
    """Where the site's own resource has taken a name that this frees, the hook's is meant."""
    known, names = field.reading.resources, _resource_names(field)
    freed = [k for k in names if DISPLACED + k in known and not CATALOGUE[k].is_new]
    return [DISPLACED + name if name in freed else name for name in names]


def _published(field: "Field") -> List[str]:
    """Gives the catalogue's names. One of the site's own may be listed, and is published anyway."""
    origins = (k.text() if k.text() in CATALOGUE else k.resource().origin for k in field.items())
    return list(filter(None, origins))


def _overrides(field: "Field") -> Dict[str, Value]:
    known, overrides = field.reading.resources, {}
    for name, entry in field.entries(known).items():
        if name == ERRORS and entry.value is not None:
            raise entry.error("only null is allowed here")
        resource = known[name]
        value: Any = None if entry.value is None else entry.published(resource.kind)
        if resource.kind in NUMBERS and resource.origin in CATALOGUE and value and value < 0:
            raise entry.expected("0 or more")
        overrides[resource.name] = value
    return overrides


def _new_names(field: "Field") -> Dict[str, str]:
    return {
        k: each.text() for k, each in field.entries(CATALOGUE).items() if each.value is not None
    }


OVERRIDES: HostKey[Dict[str, Value]] = HostKey(
    "overrides",
    lambda field: [(hosts, _overrides(each)) for hosts, each in field.by_host()],
    first_of_each,
)
RENAME: Key[Dict[str, str]] = Key("rename", _new_names, default={})
PUBLISH: Key[Optional[List[str]]] = Key("publish", _published, default=None)
_OF_NO_PROBE: List[Key[Any]] = [
    Key("timeout", lambda field: field.seconds(0, TIMEOUT_LIMIT), default=15),
    Key("refresh", lambda field: max(field.seconds(0, REFRESH_LIMIT), 0.001), 3600, captured=None),
    Key("log_only", lambda field: field.flag(), default=False, captured=None),
    PUBLISH,
    Key("disable", _disabled, default=[], setting="left_alone"),
    Key("single_value", _resource_names, default=[]),
    OVERRIDES,
    RENAME,
    SET_NGPUS,
    BIND,
    USAGE,
    EPILOGUE,
]
# Every key that gives a setting, by its path.
DECLARED = {
    key.path: key for keys in (_OF_NO_PROBE, *(p.keys for p in PROBES.values())) for key in keys
}
_DEFAULTS = {
    "selected": True,
    "kept": [],
    **{key.setting: key.default for key in DECLARED.values()},
}


class Settings(Options):
    """Each key's value, as the attribute that the key names. It is replaced, never changed."""

    selected: bool
    log_only: bool
    timeout: float
    refresh: float
    publish: Optional[List[str]]
    left_alone: List[str]
    single_value: List[str]
    rename: Dict[str, str]
    # New names of the catalogue that the site was using already.
    kept: List[str]

    def __init__(self, **given: Any) -> None:
        unknown = given.keys() - _DEFAULTS.keys()
        if unknown:
            raise TypeError(f"there is no setting named {min(unknown)}")
        vars(self).update(_DEFAULTS, **given)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"Settings({vars(self)})"

    def _asdict(self) -> Dict[str, Any]:
        return dict(vars(self))

    def _replace(self, **changes: Any) -> "Settings":
        return Settings(**{**vars(self), **changes})

    def names(self) -> Dict[str, str]:
        """What the site calls each resource of the catalogue, if it has left us a name for it."""
        free = {name: name for name in (*CATALOGUE, NGPUS.name) if name not in self.kept}
        taken = (name.lower() for name in self[SOURCES])
        displaced = {name: DISPLACED + name for name in taken if name in CATALOGUE}
        return {**free, **displaced, **self.rename}

    def derived(self) -> Dict[str, Tuple[str, Callable[[Any], Value]]]:
        """For each resource that follows another: that one, and how."""
        names = self.names()
        return {
            names[name]: (names[source], how)
            for name, (source, how) in DERIVED.items()
            if name in names and source in names
        }

    def resources(self) -> Dict[str, Resource]:
        """What this host publishes, under the site's names."""
        listed = {*(CATALOGUE if self.publish is None else self.publish), ERRORS, ""}
        listed -= {NGPUS.name, GPU_DEGRADED}
        listed.update([FAULTS, DEGRADED, GPU_DEGRADED] if self[GPU_FAULTS_HOLD] == GPU_JOBS else [])
        listed.update([NGPUS.name] if self[SET_NGPUS] or self[ASSIGN] else [])
        return {
            name: each
            for name, each in self.all_resources().items()
            if each.origin in listed and not (name in self.left_alone or name.startswith(DISPLACED))
        }

    def all_resources(self) -> Dict[str, Resource]:
        """Gives every resource that the config can name, including those that are not published."""
        names, known = self.names(), {}
        for resource in (*CATALOGUE.values(), NGPUS):
            name = names.get(resource.name)
            if name:
                known[name] = resource if name == resource.name else resource._replace(name=name)
        for name, source in self[SOURCES].items():
            flag = "nh" if source.get("consumable") else "h"
            known[name] = Resource(
                name,
                source["type"],
                CUSTOM_PREFIX + name,
                "set by the site",
                flag,
                is_place="hostname" in source,
                rule_words=source.get("words"),
                rules_read_gpus=source.get("of_gpus", False),
            )
        for name in self[POOLS]:
            known[name] = Resource(name, NGPUS.kind, "gpu", "the pool's GPUs", NGPUS.flag)
        return known

    def as_installed(self, kept: Sequence[str], has_gate: bool) -> "Settings":
        """Adds what `install` knows: the new names that the site keeps, and what the gate needs."""
        settings = self._replace(kept=sorted({*self.kept, *kept}))
        return settings.also_publishing(FAULTS, DEGRADED) if has_gate else settings

    def also_publishing(self, *origins: str) -> "Settings":
        return self if self.publish is None else self._replace(publish=[*self.publish, *origins])

    def health_names(self) -> Dict[str, str]:
        """Gives the site's name of each health resource that is published, by the catalogue's."""
        return {each.origin: k for k, each in self.resources().items() if each.probe == "health"}

    def is_active(self) -> bool:
        """Tells whether the hooks change anything on this host."""
        return self.selected and not self.log_only

    def without_assigning(self) -> "Settings":
        """For a host where a cgroups hook gives jobs their GPUs, and so sets `ngpus`."""
        return self._replace(**{ASSIGN.setting: False})

    def unplaced(self) -> List[str]:
        """Names the locations that come from a pattern which this host's name does not match."""
        unmatched = (name for name, source in self[SOURCES].items() if source.get("found") == "")
        return [name for name in unmatched if name not in self.overrides]

    def counters(self) -> List[str]:
        """Gives the resources by which a job asks for GPUs."""
        return [NGPUS.name, *self[POOLS]]

    def probed(self) -> Dict[str, Resource]:
        """What it publishes, and what `expect`, the pools and the rules read beside that."""
        published, sources = self.resources(), self[SOURCES]
        is_judged = any(each.probe == "health" for each in published.values())
        read = {*published, *(self[EXPECT] if is_judged else ())}
        read.update(name for pool in self[POOLS].values() for name in pool["inputs"])
        read.update(k for name in read & sources.keys() for k in sources[name].get("inputs", ()))
        unpublished = read - published.keys() - MEASURED.keys()
        known = {**CATALOGUE, **self.all_resources()} if unpublished else {}
        return {**published, **{name: known[name] for name in sorted(unpublished)}}


def read_config_file(path: str) -> bytes:
    """One byte past the limit is read, so that the parser can refuse the file."""
    try:
        with open(path, "rb") as file:
            return file.read(CONFIG_LIMIT + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
