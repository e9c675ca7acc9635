"""Checks the config file, and works out what it means for a host."""

import json
import re
import time
from collections import defaultdict
from typing import Any, Dict, Iterable, Iterator, List, Optional, Pattern, Union

from ..discovery.settings import DECLARED, OVERRIDES, Settings
from ..health.keys import BLOCK, EXPECT
from ..model.faults import DEGRADED, FAULTS
from ..model.field import Field
from ..model.key import HostKey, Key, Rules
from ..model.patterns import covers, matches_host
from ..model.resources import Resource
from ..model.values import Value
from ..probes.custom import SOURCES
from ..probes.gpu.keys import ASSIGN, BIND, EPILOGUE, POOLS
from ..probes.place import INFINIBAND
from ..probes.spec import RATING
from ..system import supervisor
from ..system.errors import ConfigError
from . import naming, strict_json

_COMPARING_SECONDS = 2


def _host_patterns(field: Field) -> List[Pattern[str]]:
    return [item.host_pattern() for item in field.items()]


_ONLY_HOSTS: Key[List[Pattern[str]]] = Key("only_hosts", _host_patterns, [], captured=None)
_EXCLUDE_HOSTS: Key[List[Pattern[str]]] = Key("exclude_hosts", _host_patterns, [], captured=None)
ALL_KEYS = (_ONLY_HOSTS, _EXCLUDE_HOSTS, *DECLARED.values())


def _nested(values: Dict[str, Any]) -> Dict[str, Any]:
    """Turns dotted paths, such as `gpu.exclude`, into the nested objects of the file."""
    tree: Dict[str, Any] = {}
    for path, value in values.items():
        section, _, name = path.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    return tree


_OUTLINE = _nested({key.path: None for key in ALL_KEYS})
KEYS = tuple(_OUTLINE)


def default_config() -> bytes:
    remark = {"#": "Every key is optional, and these are the defaults. See docs/config.md."}
    return _dumps(
        {**remark, **{key.path: key.written_default for key in ALL_KEYS if key is not EPILOGUE}}
    )


def _dumps(values: Dict[str, Any]) -> bytes:
    lines = (f"    {json.dumps(k)}: {json.dumps(value)}" for k, value in _nested(values).items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _as_bytes(data: object) -> bytes:
    if isinstance(data, (bytes, bytearray)):
        return bytes(data)
    try:
        text = data if isinstance(data, str) else json.dumps(data)
        return text.encode()
    except (TypeError, ValueError) as error:
        raise ConfigError(f"the config cannot be written as JSON: {error}") from None


class Config:
    """This is a checked config file. Making one raises ConfigError for any mistake."""

    def __init__(
        self,
        data: Union[bytes, str, Dict[str, Any]] = b"{}",
        kept: Iterable[str] = (),
        has_gate: bool = False,
    ) -> None:
        """`data` is the file's bytes, its text, or its keys.

        `kept` names the newer resources that the site already uses for values of its own.
        """
        data = _as_bytes(data)
        self.data, self.has_gate = data, has_gate
        self._top = top = Field(strict_json.loads(data))
        if top.value is None:
            raise top.expected("an object")
        for name, section in top.entries(KEYS).items():
            if _OUTLINE[name]:
                section.entries(_OUTLINE[name])
        named = naming.read(top)
        top.reading.resources = naming.by_any_name(named)
        shared: Dict[str, Any] = {"kept": named.kept}
        self.rules: Dict[str, Rules] = defaultdict(list)
        for key in DECLARED.values():
            if isinstance(key, HostKey):
                self.rules[key.setting] += key.value_in(top)
            else:
                shared[key.setting] = key.value_in(top)
        self.shared = Settings(**shared).as_installed(list(kept), has_gate)
        if self.rules[EXPECT.setting] or bool(self.shared[BLOCK]):
            self.shared = self.shared.also_publishing(FAULTS, DEGRADED)
        if self.shared[INFINIBAND]:
            self.shared = self.shared.also_publishing("fabric_switch")
        if self.shared[POOLS]:  # It shows a user's commands that there are GPUs beside `ngpus`.
            self.shared = self.shared.also_publishing("gpu_count")
        for needy in (POOLS, BIND):
            if shared[needy.setting] and not self.shared[ASSIGN]:
                raise top.at(needy.path).error('it needs "assign": true beside it')
        self.overrides = self.rules[OVERRIDES.setting]
        self.only_hosts: List[Pattern[str]] = _ONLY_HOSTS.value_in(top)
        self.exclude_hosts: List[Pattern[str]] = _EXCLUDE_HOSTS.value_in(top)
        self._matched: Dict[str, Dict[str, Any]] = {}

    @property
    def warnings(self) -> List[str]:
        """Lists what is valid, but probably not what was meant. No hook spends time on this."""
        from ..system.cpu_limit import cpu_limit
        from . import slips

        found = list(self._top.reading.warnings)
        try:
            with cpu_limit(_COMPARING_SECONDS, TimeoutError()):
                for key in DECLARED.values():
                    # Where the setting is a list, all matches add up and none can hide another.
                    if isinstance(key, HostKey) and not isinstance(key.default, list):
                        found.extend(_hidden_patterns(key, self.rules[key.setting]))
                known = self.shared.all_resources()
                found.extend(slips.of_terms(self._top.reading.terms, known, self.overridden()))
                for name, source in self.shared[SOURCES].items():
                    found.extend(slips.of_rules(name, source, known))
                found.extend(slips.of_pools(self.shared[POOLS], known))
        except TimeoutError:  # `for_host` reports a pattern that is too slow.
            pass
        return list(dict.fromkeys(found))

    def resources(self) -> Dict[str, Resource]:
        """Returns every resource that some host may publish."""
        return self.shared.resources()

    def overridden(self) -> Dict[str, List[Value]]:
        """Gives each value or element that an override gives a resource on any host, or None."""
        found: Dict[str, List[Value]] = {}
        for _, overrides in self.overrides:
            for name, value in overrides.items():
                found.setdefault(name, []).extend(value if isinstance(value, list) else [value])
        return found

    def changed_keys(self) -> Dict[str, Any]:
        """Gives the top-level keys as they are written, less those that have their defaults."""
        usual = strict_json.loads(default_config())
        written = Field(strict_json.loads(self.data, strict_json.Number)).entries()
        return {key: field.value for key, field in written.items() if field.value != usual.get(key)}

    def rules_as_written(self, name: str) -> List[Any]:
        return [rule.as_written() for rule in self._top["custom"][name]["rules"].items()]

    def places(self) -> List[str]:
        """Lists the resources that say where a host is, including those that are disabled."""
        resources = self.shared.all_resources()
        return [name for name, resource in resources.items() if resource.is_place]

    def excludes(self, name: str) -> bool:
        """Says whether `exclude_hosts` has the host. `only_hosts` is temporary, and not asked."""
        return any(matches_host(pattern, name) for pattern in self.exclude_hosts)

    def for_host_in_time(self, name: str, started: Optional[float] = None) -> Settings:
        """Matches the host in a helper process, since a pattern can take for ever."""
        deadline = (started or time.monotonic()) + self.shared.timeout
        (result,) = supervisor.run_tasks([lambda: self._match(name)], deadline)
        if isinstance(result, supervisor.Unfinished):
            raise _too_slow(name)
        return _leaving_alone(self.shared._replace(**result))

    def for_host(self, name: str) -> Settings:
        """Returns the host's settings. Raises ConfigError if its patterns are too slow."""
        if name not in self._matched:
            from ..system.cpu_limit import cpu_limit

            with cpu_limit(self.shared.timeout, _too_slow(name)):
                self._matched[name] = self._match(name)
        return _leaving_alone(self.shared._replace(**self._matched[name]))

    def _match(self, name: str) -> Dict[str, Any]:
        """Returns the settings that depend on the host's name."""
        found = {}
        for key in DECLARED.values():
            if isinstance(key, HostKey):
                rules = self.rules[key.setting]
                found[key.setting] = key.choose([v for p, v in rules if matches_host(p, name)])
            elif key.for_host and self.shared[key]:
                found[key.setting] = key.for_host(self.shared[key], name)
        wanted = not self.only_hosts or any(matches_host(each, name) for each in self.only_hosts)
        return dict(found, selected=wanted and not self.excludes(name))

    def excerpt(self, name: str, **settled: Any) -> bytes:
        """Writes a capture's config, which has the same effect on that host and names no other."""
        fields = ((key, self._top.at(key.path)) for key in ALL_KEYS)
        kept = {
            key.path: key.captured(field, name)
            for key, field in fields
            if key.captured and field.value is not None
        }
        return _dumps({**kept, **settled})

    def drop_uncaptured_keys(self) -> None:
        """Resets each key that a capture may not set, such as the library to load."""
        unwanted = (key for key in DECLARED.values() if key.captured is None)
        self.shared = self.shared._replace(**{key.setting: key.default for key in unwanted})


def _hidden_patterns(key: HostKey[Any], rules: Rules) -> Iterator[str]:
    """Warns of each pattern whose hosts would get another value if it stood first."""
    earlier: Rules = []
    for pattern, value in rules:
        values = []
        for wide, its_value in (rule for rule in earlier if covers(rule[0], pattern)):
            values.append(its_value)
            if key.choose([*values, value]) != key.choose([value, *values]):
                hidden = f'"{wide.pattern}" hides "{pattern.pattern}"'
                yield f"{key.path}: {hidden}, as the first match wins; put the narrower one first"
                break
        # One host's name hides no other pattern, and a site may list thousands.
        if not re.fullmatch(r"\^[\w-]+\$", pattern.pattern):
            earlier.append((pattern, value))


def _too_slow(name: str) -> ConfigError:
    return ConfigError(f"the host patterns took too long on {name}; avoid forms like (a+)+")


def _leaving_alone(settings: Settings) -> Settings:
    """Marks as left alone what has a null override or no rating, and what follows from it."""
    overrides = settings.overrides
    untouched = {name for name, value in overrides.items() if value is None}
    rating = settings.names()["spec"]
    if settings[RATING] is None and rating not in overrides:
        untouched.add(rating)
    for derived, (source, _) in settings.derived().items():
        if source in untouched and derived not in overrides:
            untouched.add(derived)
    return settings._replace(
        left_alone=sorted(untouched.union(settings.left_alone)),
        overrides={name: value for name, value in overrides.items() if value is not None},
    )
