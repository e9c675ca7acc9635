"""A config file: checking it, and working out what it means for one host.

Every run of the hook loads this module, and only a changed config is parsed. So what needs `json`
or `re` is imported where it is used.
"""

from ..discovery.catalogue import CATALOGUE, DERIVED
from ..model.faults import DEGRADED, FAULTS
from ..model.key import ByHost, HostKey, Key
from ..model.resources import Resource
from ..system.errors import ConfigError
from ..system.hints import TYPE_CHECKING, Any, Dict, Iterable, List, Union
from .schema import KEYS, GpuSettings, Settings

if TYPE_CHECKING:
    from .field import Field

SIZE_LIMIT = 2**20


def read_config_file(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(SIZE_LIMIT + 1)  # One byte more, so that Config can refuse it.
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def nested(values: Dict[str, Any]) -> Dict[str, Any]:
    """Turn dotted paths, such as `gpu.exclude`, into the nested objects of the file."""
    tree: Dict[str, Any] = {}
    for path, value in values.items():
        section, _, name = path.rpartition(".")
        if section:
            tree.setdefault(section, {})[name] = value
        else:
            tree[name] = value
    return tree


class Config:
    """A checked config file. Making one raises ConfigError for any mistake."""

    def __init__(
        self,
        data: Union[bytes, str, Dict[str, Any]] = b"{}",
        kept: Iterable[str] = (),
        has_gate: bool = False,
    ) -> None:
        """`data` is the file's bytes, its text, or its keys.

        `kept` names the newer resources that the site already uses for values of its own.
        """
        from . import field, naming

        self.data = _as_bytes(data)
        self.has_gate = has_gate
        self.top = field.parse(self.data)
        _check_keys(self.top)
        naming.read(self.top)

        values = {}
        self._by_host: Dict[str, ByHost] = {}
        for key in KEYS:
            entry = self.top.at(key.path)
            if entry.value is None:
                continue
            if isinstance(key, HostKey):
                self._by_host[key.path] = key.read(entry)
            else:
                values[key.path] = key.read(entry)
        settings = Settings(values).as_installed([*kept, *self._new_names_taken()], has_gate)
        # The settings of a host that no pattern matches.
        self.shared = self._with_what_keys_need(settings)
        self._of_hosts: Dict[str, Dict[str, Any]] = {}

    def _new_names_taken(self) -> List[str]:
        names = self.top.context.names
        return [key for key in CATALOGUE if CATALOGUE[key].is_new and not names.name_of(key)]

    def _with_what_keys_need(self, settings: Settings) -> Settings:
        for key in (GpuSettings.pools, GpuSettings.bind):
            if settings.values.get(key.path) and not settings.gpu.assign:
                raise self.top.at(key.path).error('it needs "assign": true beside it')
        if self.by_host(Settings.expect) or settings.health.block:
            settings = settings.also_publishing(FAULTS, DEGRADED)
        if settings.topology.infiniband:
            settings = settings.also_publishing("fabric_switch")
        if settings.gpu.pools:  # It shows a user's commands that there are GPUs beside `ngpus`.
            settings = settings.also_publishing("gpu_count")
        return settings

    def by_host(self, key: Key[Any]) -> ByHost:
        """Return the host patterns of a key such as `Settings.overrides`, each with its value."""
        return self._by_host.get(key.path, [])

    def published(self) -> Dict[str, Resource]:
        """Return every resource that some host may publish, by its name."""
        return self.shared.published()

    def places(self) -> List[str]:
        """Name the resources that say where a host is, including those that are disabled."""
        resources = self.shared.names.by_name
        return [name for name, resource in resources.items() if resource.is_place]

    def rules_as_written(self, name: str) -> List[Any]:
        return [rule.as_written() for rule in self.top["custom"][name]["rules"].items()]

    def excludes(self, host: str) -> bool:
        """Say whether `exclude_hosts` has the host. `only_hosts` is temporary, and not asked."""
        return bool(self._matches(Settings.is_excluded, host))

    def for_host(self, host: str) -> Settings:
        """Return the host's settings. Raises ConfigError if the patterns take too long on it."""
        from .patterns import time_limit

        if host not in self._of_hosts:
            cause = f"the host patterns took too long on {host}; avoid forms like (a+)+"
            with time_limit(self.shared.timeout, ConfigError(cause)):
                self._of_hosts[host] = self._values_by_name_of(host)
        return _with_nulls_disabled(Settings({**self.shared.values, **self._of_hosts[host]}))

    def _values_by_name_of(self, host: str) -> Dict[str, Any]:
        values = {}
        for key in KEYS:
            if isinstance(key, HostKey) and self.by_host(key):
                values[key.path] = key.choose(self._matches(key, host))
            elif key.for_host and self.shared[key]:
                values[key.path] = key.for_host(self.shared[key], host)
        return values

    def _matches(self, key: Key[Any], host: str) -> List[Any]:
        from .patterns import matches_host

        return [value for pattern, value in self.by_host(key) if matches_host(pattern, host)]

    def drop_uncaptured_keys(self) -> None:
        """Forget each key that a capture may not set, such as the library to load."""
        values = dict(self.shared.values)
        for key in KEYS:
            if not key.captured:
                values.pop(key.path, None)
                self._by_host.pop(key.path, None)
        self.shared = Settings(values)


def _as_bytes(data: object) -> bytes:
    import json

    if not isinstance(data, (bytes, bytearray)):
        try:
            text = data if isinstance(data, str) else json.dumps(data)
            data = text.encode()
        except (TypeError, ValueError) as error:
            raise ConfigError(f"the config cannot be written as JSON: {error}") from None
    if len(data) > SIZE_LIMIT:
        raise ConfigError(f"the file is larger than the limit of {SIZE_LIMIT // 2**20} MiB")
    return bytes(data)


def _check_keys(top: "Field") -> None:
    if top.value is None:
        raise top.expected("an object")
    outline = nested({key.path: None for key in KEYS})
    for name, section in top.entries(outline).items():
        if outline[name]:
            section.entries(outline[name])


def _with_nulls_disabled(settings: Settings) -> Settings:
    """Leave alone what has a null override or no rating, and what is made from that."""
    overrides = settings.overrides
    nulls = {resource_id for resource_id, value in overrides.items() if value is None}
    if settings.spec is None and "spec" not in overrides:
        nulls.add("spec")
    for resource_id, (source, _) in DERIVED.items():
        if source in nulls and resource_id not in overrides:
            nulls.add(resource_id)
    given: Dict[str, Any] = {
        resource_id: value for resource_id, value in overrides.items() if value is not None
    }
    settings = settings.with_value(Settings.overrides, given)
    return settings.with_value(Settings.disable, sorted(nulls.union(settings.disable)))
