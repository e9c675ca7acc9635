"""A reader checks the value of one key, and returns it as the settings hold it.

Each takes a `Field`, and raises ConfigError for a mistake. `schema.py` says which key has which.
"""

from ..discovery.catalogue import CATALOGUE
from ..model.faults import CHECKS, EXPECTATION, OWN_CHECK, Fault
from ..model.key import ByHost
from ..model.resources import ERRORS, MEASURED
from ..model.values import FLOAT, LONG, NUMBERS, STRING, Value
from ..probes.cgroups import CGROUP_CONTROLLERS
from ..system.hints import TYPE_CHECKING, Any, Callable, Dict, List, NamedTuple

if TYPE_CHECKING:
    from .field import Field

USUAL_OS_ALIASES = {"rhel7": "centos7"}
_SHORTEST_TIME = 0.001


def flag(field: "Field") -> bool:
    return field.flag()


def path(field: "Field") -> str:
    return field.absolute_path()


def program(field: "Field") -> str:
    return field.path_or_name()


def patterns(field: "Field") -> List[str]:
    return [item.pattern().pattern for item in field.items()]


def one_of(what: str, *choices: str) -> "Callable[[Field], str]":
    return lambda field: field.choice(choices, what)


def seconds(most: float) -> "Callable[[Field], float]":
    def read(field: "Field") -> float:
        number: float = field.typed(FLOAT)
        if not 0 < number <= most:
            raise field.expected(f"seconds, above 0 and at most {most}")
        return max(number, _SHORTEST_TIME)

    return read


def periods(most: int) -> "Callable[[Field], int]":
    def read(field: "Field") -> int:
        number: int = field.typed(LONG)
        if not 1 <= number <= most:
            raise field.expected(f"a number of periods from 1 to {most}")
        return number

    return read


def folders(field: "Field") -> List[str]:
    """Read a list of folders, or one text with colons, as `PATH` is written."""
    paths = []
    for item in field.items():
        for folder in item.text().split(":"):
            if folder.startswith("/"):
                paths.append(folder)
            elif folder:
                raise item.expected("an absolute path")
    return paths


def os_aliases(field: "Field") -> Dict[str, str]:
    aliases = dict(USUAL_OS_ALIASES)
    for name, entry in field.entries().items():
        aliases[name] = entry.published(STRING)
    return aliases


class ContainerTest(NamedTuple):
    image: str
    user: str


def container_test(field: "Field") -> ContainerTest:
    field.entries(("image", "user"))
    user = "nobody"
    if field["user"].value is not None:
        user = field["user"].text()
    if user == "root":
        raise field["user"].expected("a user without privilege")
    return ContainerTest(field["image"].absolute_path(), user)


# Keys that name resources.


def resources(field: "Field") -> List[str]:
    return [item.resource().id for item in field.items()]


def published(field: "Field") -> List[str]:
    """Read `publish`. One of the site's own resources may be listed, and is published anyway."""
    ids = []
    for item in field.items():
        if item.text() in CATALOGUE:
            ids.append(item.text())
        elif not item.resource().is_sites_own():
            ids.append(item.resource().id)
    return ids


def disabled(field: "Field") -> List[str]:
    """Read `disable`. Where that frees a name for the site's own resource, it means the hook's."""
    ids = []
    for item in field.items():
        resource = item.resource()
        ours = CATALOGUE.get(resource.name)
        if ours and not ours.is_new and not field.context.names.name_of(ours.id):
            resource = ours
        ids.append(resource.id)
    return ids


def new_names(field: "Field") -> Dict[str, str]:
    entries = field.entries(CATALOGUE)
    return {name: entry.text() for name, entry in entries.items() if entry.value is not None}


# Keys that go by host. Each has a reader, and a way to choose among the patterns that match.


def first_match(matches: List[Any]) -> Any:
    return next(iter(matches), None)


def all_matches(matches: List[List[str]]) -> List[str]:
    return [name for names in matches for name in names]


def first_of_each(matches: List[Dict[str, Any]]) -> Dict[str, Any]:
    """Merge objects, so that for each name the first one to have it wins."""
    merged = {}
    for match in reversed(matches):
        merged.update(match)
    return merged


def first_unless_null(matches: List[Dict[str, Any]]) -> Dict[str, Any]:
    """Merge objects too. With null, a host is exempt from what a later one says."""
    return {name: value for name, value in first_of_each(matches).items() if value is not None}


def hosts(field: "Field") -> ByHost:
    return [(item.host_pattern(), True) for item in field.items()]


def host_names(field: "Field") -> ByHost:
    return [(pattern, True) for pattern in field.host_names()]


def ratings(field: "Field") -> ByHost:
    return field.by_host(lambda entry: entry.typed(FLOAT))


def controllers(field: "Field") -> ByHost:
    by_host = []
    for controller, entry in field.entries(CGROUP_CONTROLLERS).items():
        entry.entries(["exclude_hosts"])
        for pattern in entry["exclude_hosts"].host_names():
            by_host.append((pattern, [controller]))
    return by_host


def overrides(field: "Field") -> ByHost:
    return field.by_host(_values)


def _values(field: "Field") -> Dict[str, Value]:
    known = field.context.resources
    values: Dict[str, Value] = {}
    for name, entry in field.entries(known).items():
        resource = known[name]
        if entry.value is None:
            values[resource.id] = None
            continue
        if resource.id == ERRORS:
            raise entry.error("only null is allowed here")
        value = entry.published(resource.kind)
        if resource.kind in NUMBERS and resource.id in CATALOGUE and value < 0:
            raise entry.expected("0 or more")
        values[resource.id] = value
    return values


# The keys about health. `expect` is read first, since the others can name its keys.


def expectations(field: "Field") -> ByHost:
    return field.by_host(_expected)


def _expected(field: "Field") -> Dict[str, Any]:
    expected = {}
    for term in field.condition(field.context.resources):
        expected[term.resource.id] = term.wanted
        field.context.expected.add(term.resource.name)
    return expected


def blocking(field: "Field") -> Dict[str, bool]:
    choices = {}
    for name, entry in field.entries().items():
        if entry.value is not None:
            choices[_check_named(name, entry)] = entry.flag()
    return choices


def ignored(field: "Field") -> ByHost:
    return field.by_host(lambda entry: [_fault_named(item) for item in entry.items()])


def _fault_named(field: "Field") -> str:
    """Read the name of a check, or of one fault, such as `gpu_link.0000_3b_00.0`."""
    name = field.text()
    check, dot, detail = name.partition(".")
    if not dot or name.startswith((EXPECTATION, OWN_CHECK)):
        return _check_named(name, field)
    if check in CHECKS:
        return name
    return f"{_check_named(check, field)}.{detail}"


def _check_named(name: str, field: "Field") -> str:
    """Return the name as `Fault.name_in_config` spells it. It is a check or a key of `expect`."""
    if name.startswith(OWN_CHECK):
        return field.among(name[len(OWN_CHECK) :], CHECKS, "check")
    is_expectation = name in field.context.expected
    if name.startswith(EXPECTATION):
        name = name[len(EXPECTATION) :]
        is_expectation = True
    known = field.context.resources
    field.among(name, [*CHECKS, *MEASURED, *known], "check")
    if name in known and (is_expectation or name not in CHECKS):
        return Fault(known[name].name, is_shortfall=True).name_in_config()
    return name
