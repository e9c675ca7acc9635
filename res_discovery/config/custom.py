"""Reads the site's own resources: those under `custom`, and the pools under `gpu.pools`."""

from ..model.conditions import HOSTNAME, NOT, Condition, Rule, RuleSet, requests_in
from ..model.resources import CUSTOM, NGPUS, POOL, Resource
from ..model.values import (
    ARRAY,
    BOOLEAN,
    LONG,
    NEUTRAL,
    NUMBERS,
    SIZE,
    STRING,
    clean_written,
    to_text,
)
from ..system.hints import TYPE_CHECKING, Dict, List, NamedTuple, Optional

if TYPE_CHECKING:
    from .field import Field

CUSTOM_LIMIT = 100
RULES_LIMIT = 1000
_OF_EACH_CARD = ("gpu_cap", "gpu_model", "gpu_mem_min")
_ANY_TYPE = tuple(NEUTRAL)
# Each way to get a value, with the types that it can give. Of a few, the first is the default.
_WAYS = {
    "exists": (BOOLEAN,),
    "file": _ANY_TYPE,
    "command": _ANY_TYPE,
    "hostname": (STRING, ARRAY, LONG),
    "mounted": (BOOLEAN,),
    "capacity": (SIZE,),
    "disk_type": (ARRAY, STRING),
    "rules": _ANY_TYPE,
}


class Source(NamedTuple):
    """Where the value of a custom resource comes from."""

    kind: str
    way: str  # One of `_WAYS`. It says which of the next four fields is set.
    path: str = ""
    command: List[str] = []
    pattern: str = ""
    rules: Optional[RuleSet] = None
    # What the pattern has found in one host's name. It is empty if the name does not match.
    found: Optional[str] = None
    is_consumable: bool = False
    read_only: bool = False


def resources(sources: Dict[str, Source], pools: Dict[str, RuleSet]) -> List[Resource]:
    found = []
    for name, source in sources.items():
        own_id = CUSTOM + name  # Each is also a probe of its own, under this name.
        resource = Resource(name, source.kind, own_id, "set by the site", id=own_id)
        resource = resource._replace(is_place=source.way == "hostname")
        if source.is_consumable:
            resource = resource._replace(flag="nh")
        if source.rules:
            words, of_gpus = source.rules.words, source.rules.reads_only_gpus
            resource = resource._replace(rule_words=words, rules_read_gpus=of_gpus)
        found.append(resource)
    for name in pools:
        found.append(Resource(name, LONG, "gpu", "the pool's GPUs", "nh", POOL + name))
    return found


def read(section: "Field") -> Dict[str, Source]:
    sources = read_without_rules(section)
    for name, source in sources.items():
        if source.rules:
            sources[name] = source._replace(rules=_rules(section[name]["rules"], source.kind))
    return sources


def read_without_rules(section: "Field") -> Dict[str, Source]:
    """Read all that can be read before the names of the file's resources are known."""
    entries = section.entries()
    if len(entries) > CUSTOM_LIMIT:
        raise section.error(f"more than the limit of {CUSTOM_LIMIT} resources")
    return {name: _source(entry) for name, entry in entries.items()}


def _source(field: "Field") -> Source:
    keys = field.entries(("type", "consumable", "read_only", *_WAYS))
    ways = [key for key in keys if key in _WAYS]
    if len(ways) != 1:
        raise field.error("needs exactly one of " + ", ".join(f'"{way}"' for way in _WAYS))
    way = ways[0]
    source = Source(_type(field, way), way)
    if way == "rules":
        source = source._replace(rules=RuleSet(source.kind))
    elif way == "command":
        source = source._replace(command=_command(field[way]))
    elif way == "hostname":
        source = source._replace(pattern=_pattern(field[way]))
    else:
        source = source._replace(path=field[way].absolute_path())

    is_consumable, read_only = field["consumable"].flag(), field["read_only"].flag()
    if is_consumable and source.kind not in NUMBERS:
        raise field["consumable"].error("only a long, a float or a size can be used up")
    if read_only and way != "mounted":
        raise field["read_only"].error('it has a meaning only beside "mounted"')
    return source._replace(is_consumable=is_consumable, read_only=read_only)


def _type(field: "Field", way: str) -> str:
    possible = _WAYS[way]
    if field["type"].value is None:
        if possible == _ANY_TYPE:
            raise field.error('needs a "type": ' + ", ".join(_ANY_TYPE))
        return possible[0]
    kind = field["type"].choice([*_ANY_TYPE, "array"], "type")
    if kind == "array":
        kind = ARRAY
    if kind not in possible:
        choices = " or ".join(f'"{choice}"' for choice in possible)
        raise field["type"].expected(f'{choices} beside "{way}"')
    return kind


def _pattern(field: "Field") -> str:
    if not field.pattern().groups:
        raise field.expected(r"a pattern with a group for the value, such as ^(r[0-9]+)n")
    return field.text()


def _command(field: "Field") -> List[str]:
    words = field.items()
    is_for_a_shell = words == [field] and len(field.text().split()) > 1
    if not words or is_for_a_shell:
        raise field.expected('a list of arguments, such as ["/bin/cat", "x"] (there is no shell)')
    for argument in words[1:]:
        if not isinstance(argument.value, str) or "\0" in argument.value:
            raise argument.expected("text")
    program = words[0].path_or_name()
    field.capture_as(lambda host: [program])  # An argument may hold a secret.
    return [program, *(argument.value for argument in words[1:])]


def _rules(field: "Field", kind: str) -> RuleSet:
    items = field.items()
    if not 0 < len(items) <= RULES_LIMIT:
        raise field.error(f"expected a list of 1 to {RULES_LIMIT} rules")
    reader = _ConditionReader(field, can_read_rules=False)
    rules, words = [], []
    for item in items:
        rule = _rule(item, kind, reader)
        rules.append(rule)
        words += to_text(kind, clean_written(kind, rule.then)).split(",")
    probes = {resource.probe for resource in reader.inputs.values()}
    return RuleSet(kind, rules, reader.kinds(), tuple(dict.fromkeys(words)), probes == {"gpu"})


def _rule(field: "Field", kind: str, reader: "_ConditionReader") -> Rule:
    for key, entry in field.entries().items():
        if key not in ("if", "unless", "then"):
            raise entry.error('unknown key; a rule has "if", "unless" and "then"')
    if field["then"].value in (None, []):
        raise field.error('needs a "then", which is the value that it gives')
    if field["if"].value == []:
        raise field["if"].expected("a condition, or a list of at least one")
    always: List[Condition] = [{}]
    when = reader.read_all(field["if"]) or always
    return Rule(when, reader.read_all(field["unless"]), field["then"].published(kind))


def read_pools(section: "Field") -> Dict[str, RuleSet]:
    return {name: _pool(entry) for name, entry in section.entries().items()}


def _pool(field: "Field") -> RuleSet:
    """Read a condition, or a list of which any one may hold. Each may have an `unless`."""
    if field.value in (None, []):
        raise field.expected('a condition, such as {"gpu_model": "t4"}')
    reader = _ConditionReader(field, can_read_rules=True)
    rules = []
    for item in field.items():
        condition = reader.read(item, "unless")
        rules.append(Rule([condition], reader.read_all(item["unless"]), True))
    for resource in reader.inputs.values():
        if resource.id == NGPUS or resource.id.startswith(POOL):
            raise field.error(f"it cannot read {resource.name}, whose count depends on the pools")
    return RuleSet(BOOLEAN, rules, reader.kinds())


class _ConditionReader:
    """Reads the conditions of one resource or pool, and notes the resources that they name."""

    def __init__(self, field: "Field", can_read_rules: bool) -> None:
        self.can_read_rules = can_read_rules
        self.names = field.context.names
        self.inputs: Dict[str, Resource] = {}
        self.known = dict(field.context.resources)
        # Where rules have taken over one of the hook's names, a condition still means the hook's.
        for name, resource in field.context.resources.items():
            if resource.rule_words is not None:
                self.known[name] = field.context.names.by_id.get(name.lower(), resource)

    def kinds(self) -> Dict[str, str]:
        return {resource.id: resource.kind for resource in self.inputs.values()}

    def read_all(self, field: "Field") -> List[Condition]:
        return [self.read(item) for item in field.items()]

    def read(self, field: "Field", *other_keys: str) -> Condition:
        if field.value is None:
            raise field.expected("an object")
        condition: Condition = {}
        for resource, wanted, entry in field.condition(self.known, HOSTNAME, *other_keys):
            if resource.rule_words is not None and not self.can_read_rules:
                raise entry.error("a rule cannot read what other rules give")
            if wanted is None:
                raise entry.expected("a value")
            if resource.kind in NUMBERS and not wanted:
                entry.warn('a number means at least; for none, use "unless"')
            self.inputs[resource.id] = resource
            requests = condition.setdefault(resource.id, [])
            requests += requests_in(resource.id, resource.kind, wanted)
            if resource.id in _OF_EACH_CARD and any(text.startswith(NOT) for text in requests):
                # Where the cards differ, a value says only what they all have.
                self.inputs["gpu_mix"] = self.names.by_id["gpu_mix"]
                condition.setdefault("gpu_mix", [NEUTRAL[ARRAY]])
        if HOSTNAME in field.entries():
            condition[HOSTNAME] = [field[HOSTNAME].host_pattern().pattern]
        return condition


# What follows from a host's name is settled once, so that a steady run needs no `re`.


def for_host(sources: Dict[str, Source], host: str) -> Dict[str, Source]:
    from .patterns import first_group

    settled = dict(sources)
    for name, source in sources.items():
        if source.rules:
            settled[name] = source._replace(rules=_rules_for_host(source.rules, host))
        elif source.pattern:
            settled[name] = source._replace(found=first_group(source.pattern, host))
    return settled


def pools_for_host(pools: Dict[str, RuleSet], host: str) -> Dict[str, RuleSet]:
    return {name: _rules_for_host(pool, host) for name, pool in pools.items()}


def _rules_for_host(rule_set: RuleSet, host: str) -> RuleSet:
    rules = []
    for when, unless, then in rule_set.rules:
        rules.append(Rule(_possible_on(host, when), _possible_on(host, unless), then))
    return rule_set._replace(rules=rules)


def _possible_on(host: str, conditions: List[Condition]) -> List[Condition]:
    from .patterns import matches_host

    possible = []
    for condition in conditions:
        rest = dict(condition)
        patterns = rest.pop(HOSTNAME, [])
        if all(matches_host(pattern, host) for pattern in patterns):
            possible.append(rest)
    return possible
