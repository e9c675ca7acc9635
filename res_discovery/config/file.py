"""Checks the config file, and works out what it means for a host."""

import re
import time
from typing import Any, Dict, Iterable, List, Pattern, Set, Tuple

from ..base import supervisor
from ..base.errors import ConfigError
from ..discovery.settings import Settings
from ..model import values
from ..model.field import Field
from ..model.resources import CATALOGUE, CGROUP_CONTROLLERS, ERRORS, Resource
from . import strict_json

KEYS = (
    *("timeout", "refresh", "only_hosts", "exclude_hosts", "log_only", "disable", "single_value"),
    *("overrides", "cgroup_exclude_hosts", "cgroup", "spec", "os_aliases", "search_path"),
    *("cpu_flag_filter", "gpu", "custom", "rename"),
)
TIMEOUT_LIMIT = 600
REFRESH_LIMIT = 366 * 86400
CUSTOM_LIMIT = 100
CUSTOM_SOURCES = ("exists", "file", "command")

# Owned by PBS, by pbs_cgroups or by the job hooks.
RESERVED_NAMES = """
    accelerator accelerator_group accelerator_memory accelerator_model aoe arch cgswap cpupercent
    cput energy eoe exec_vnode file gpu_cmode gpu_mps hbmem host hpm hpmem max_walltime mem
    min_walltime mpiprocs naccelerators nchunk ncpus ngpus nice nmics nodect nodemask nodes
    ompthreads partition pcap_accelerator pcap_node pcput pe_mask pgov place pmem preempt_targets
    pstate pvmem resc select site soft_walltime software ssinodes start_time vmem vnode vntype
    walltime
"""


class Config:
    """Raises ConfigError for a file with any mistake."""

    def __init__(self, data: bytes = b"{}", kept: Iterable[str] = ()) -> None:
        """`kept` are new names of the catalogue for which the site has values of its own."""
        self.data = data
        top = Field(strict_json.loads(data))
        if top.value is None:
            raise top.expected("an object")
        top.entries(KEYS)
        self.shared = _shared_settings(top)
        self.only_hosts = list(map(_host_pattern, top["only_hosts"].items()))
        self.exclude_hosts = list(map(_host_pattern, top["exclude_hosts"].items()))
        self.spec = [
            (pattern, rating.typed(values.FLOAT)) for pattern, rating in _by_host(top["spec"])
        ]
        self.cgroup_exclusions = _cgroup_exclusions(top)
        known = _by_any_name(self.shared)
        self.overrides = [
            (pattern, _overrides(field, known)) for pattern, field in _by_host(top["overrides"])
        ]
        self.shared = self.shared._replace(kept=sorted({*self.shared.kept, *kept}))

    def resources(self) -> Dict[str, Resource]:
        """What any host may publish."""
        return self.shared.resources()

    def for_host_in_time(self, name: str) -> Settings:
        """In a helper, because a pattern with nested repeats can take for ever."""
        deadline = time.monotonic() + self.shared.timeout
        (result,) = supervisor.run_tasks([lambda: tuple(self.for_host(name))], deadline)
        if isinstance(result, supervisor.Unfinished):
            raise ConfigError(f"the host patterns took too long on {name}; avoid forms like (a+)+")
        return Settings(*result)

    def excludes(self, name: str) -> bool:
        """For good, and not just at this stage of a roll-out."""
        forms = (name, name.split(".")[0])
        return any(pattern.search(form) for pattern in self.exclude_hosts for form in forms)

    def for_host(self, name: str) -> Settings:
        names = {name, name.split(".")[0]}

        def matches(pattern: Pattern[str]) -> bool:
            return any(map(pattern.search, names))

        overrides: Dict[str, values.Value] = {}
        for pattern, given in self.overrides:
            if matches(pattern):
                overrides = {**given, **overrides}
        spec = next((rating for pattern, rating in self.spec if matches(pattern)), None)
        untouched = {resource for resource, value in overrides.items() if value is None}
        rating = self.shared.names()["spec"]
        if spec is None and rating not in overrides:
            untouched.add(rating)
        for derived, (source, _) in self.shared.derived().items():
            if source in untouched and derived not in overrides:
                untouched.add(derived)
        wanted = not self.only_hosts or any(map(matches, self.only_hosts))
        return self.shared._replace(
            selected=wanted and not self.excludes(name),
            left_alone=sorted(untouched.union(self.shared.left_alone)),
            overrides={key: value for key, value in overrides.items() if value is not None},
            spec=spec,
            excluded_cgroups=[key for key, hosts in self.cgroup_exclusions if hosts & names],
        )


def _shared_settings(top: Field) -> Settings:
    default = Settings()
    gpu = top["gpu"]
    gpu.entries(("exclude", "nvml_library", "set_ngpus"))
    library = gpu["nvml_library"]
    aliases = {name: alias.text() for name, alias in top["os_aliases"].entries().items()}
    folders = [folder.absolute_path() for folder in top["search_path"].items()]
    naming = _naming(top)
    known = _by_any_name(naming)

    def resources(field: Field) -> List[str]:
        return [known[item.choice(known, "resource")].name for item in field.items()]

    return naming._replace(
        log_only=top["log_only"].flag(),
        timeout=top["timeout"].seconds(default.timeout, TIMEOUT_LIMIT),
        refresh=max(top["refresh"].seconds(default.refresh, REFRESH_LIMIT), 0.001),
        left_alone=resources(top["disable"]),
        single_value=resources(top["single_value"]),
        os_aliases={**default.os_aliases, **aliases},
        search_path=default.search_path if top["search_path"].value is None else folders,
        cpu_flag_filter=[each.pattern for each in top["cpu_flag_filter"].patterns()],
        gpu_exclude=[each.pattern for each in gpu["exclude"].patterns()],
        nvml_library=None if library.value is None else _library(library),
        set_ngpus=gpu["set_ngpus"].flag(),
    )


def _by_any_name(settings: Settings) -> Dict[str, Resource]:
    """A renamed resource also goes by its first name, unless a custom one has taken that."""
    resources = settings._replace(left_alone=[], set_ngpus=True).resources()
    return {**{each.origin: each for each in resources.values() if each.origin}, **resources}


def _library(field: Field) -> str:
    """A path, or a bare name for the dynamic linker to find."""
    return field.absolute_path() if "/" in field.text() else field.text()


def _host_pattern(field: Field) -> Pattern[str]:
    pattern = field.pattern()
    if re.search(r"[,\s]", re.sub(r"\{.*?\}|\[.*?\]", "", pattern.pattern)):
        raise field.error("no host's name has a comma or a space; join patterns with |")
    return pattern


def _by_host(field: Field) -> Iterable[Tuple[Pattern[str], Field]]:
    for key, entry in field.entries().items():
        yield _host_pattern(Field(key or "^", entry.path)), entry


def _cgroup_exclusions(top: Field) -> List[Tuple[str, Set[str]]]:
    lists = {"all": top["cgroup_exclude_hosts"]}
    for controller, field in top["cgroup"].entries(CGROUP_CONTROLLERS).items():
        field.entries(("exclude_hosts",))
        lists[controller] = field["exclude_hosts"]
    return [
        (key, {name for item in field.items() for name in item.typed(values.ARRAY)})
        for key, field in lists.items()
    ]


def _overrides(field: Field, known: Dict[str, Resource]) -> Dict[str, values.Value]:
    overrides = {}
    for name, entry in field.entries(known).items():
        if name == ERRORS and entry.value is not None:
            raise entry.error("only null is allowed here")
        resource = known[name]
        overrides[resource.name] = None if entry.value is None else _override(entry, resource)
    return overrides


def _override(field: Field, resource: Resource) -> Any:
    value = field.typed(resource.kind)
    if resource.kind == values.SIZE and value and field.text().isdigit():
        raise field.expected("a size with its unit, such as 16gb")
    if resource.kind == values.STRING and "," in value:
        raise field.expected("one value, with no comma")
    if resource.kind in values.NUMBERS and value < 0 and resource.origin in CATALOGUE:
        raise field.expected("0 or more")
    return value


def _naming(top: Field) -> Settings:
    """Settings with the site's own resources, and its names for ours."""
    custom, renamed = top["custom"].entries(), top["rename"].entries(CATALOGUE)
    if len(custom) > CUSTOM_LIMIT:
        raise top["custom"].error(f"more than the limit of {CUSTOM_LIMIT} resources")
    rename = {name: entry.text() for name, entry in renamed.items() if entry.value is not None}
    if rename.get(ERRORS, ERRORS) != ERRORS:
        raise renamed[ERRORS].error("it keeps its name, since it reports a config that is invalid")
    owners = dict.fromkeys(RESERVED_NAMES.split(), "PBS or one of its hooks")
    owners.update((name, "this hook") for name, each in CATALOGUE.items() if not each.is_new)
    moved = {origin: name for origin, name in rename.items() if name != origin}
    owners.update(dict.fromkeys(rename.keys() - moved.keys(), "this hook"))
    for origin, name in moved.items():
        _claim(name, renamed[origin], owners)
    for origin in moved:  # A custom resource may take the name that this frees.
        if owners.get(origin) == "this hook":
            del owners[origin]
    for name, entry in custom.items():
        _claim(name, entry, owners)
    return Settings(
        custom={name: _custom_source(entry) for name, entry in custom.items()},
        rename=rename,
        kept=[name for name, each in CATALOGUE.items() if each.is_new and name in owners],
    )


def _claim(name: str, field: Field, owners: Dict[str, str]) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise field.error("a name is a letter, then up to 63 letters, digits, _ or -")
    if name.lower() in owners:  # PBS ignores case in resource names.
        raise field.error(f"{owners[name.lower()]} already owns the name {name}")
    owners[name.lower()] = field.path


def _custom_source(field: Field) -> Dict[str, Any]:
    sources = [key for key in field.entries(("type", *CUSTOM_SOURCES)) if key != "type"]
    if len(sources) != 1:
        raise field.error('needs exactly one of "exists", "file" and "command"')
    source = sources[0]
    if field["type"].value is None:
        raise field.error('needs a "type": ' + ", ".join(values.NEUTRAL))
    kind = field["type"].choice([*values.NEUTRAL, "array"], "type")
    kind = values.ARRAY if kind == "array" else kind
    if source == "exists" and kind != values.BOOLEAN:
        raise field["type"].expected('"boolean" beside "exists"')
    if source != "command":
        return {"type": kind, source: field[source].absolute_path()}
    return {"type": kind, source: _argument_list(field[source])}


def _argument_list(field: Field) -> List[str]:
    words = field.items()
    if not words or (words == [field] and len(field.text().split()) > 1):
        raise field.expected('a list of arguments, such as ["/bin/cat", "x"] (there is no shell)')
    program, *arguments = words
    for argument in arguments:
        if not isinstance(argument.value, str) or "\0" in argument.value:
            raise argument.expected("text")
    first = program.absolute_path() if "/" in program.text() else program.text()
    return [first, *(argument.value for argument in arguments)]
