"""Reads the config's `custom` section."""

import re
from typing import Any, Dict, List

from ..model import values
from ..model.field import Field
from . import rules_config

CUSTOM_LIMIT = 100
# For each source, the types that it can give. Where it has a choice, the first is the usual one.
_ANY = tuple(values.NEUTRAL)
_TYPES = {
    "exists": (values.BOOLEAN,),
    "file": _ANY,
    "command": _ANY,
    "hostname": (values.STRING, values.ARRAY, values.LONG),
    "mounted": (values.BOOLEAN,),
    "capacity": (values.SIZE,),
    "disk_type": (values.ARRAY, values.STRING),
    "rules": _ANY,
}


def sources(section: Field) -> Dict[str, Dict[str, Any]]:
    entries = section.entries()
    if len(entries) > CUSTOM_LIMIT:
        raise section.error(f"more than the limit of {CUSTOM_LIMIT} resources")
    return {name: _source(entry) for name, entry in entries.items()}


def for_host(source: Dict[str, Any], host: str) -> Dict[str, Any]:
    if "rules" in source:
        return dict(source, rules=rules_config.for_host(source["rules"], host))
    if "hostname" not in source:
        return source
    match = re.search(source["hostname"], host) or re.search(source["hostname"], host.split(".")[0])
    return dict(source, found=(match.group(1) if match else None) or "")


def excerpt(section: Field, host: str) -> Dict[str, Dict[str, Any]]:
    """Gives a capture's share. A command's arguments are left out, since they may hold a secret."""
    found = {name: entry.as_written() for name, entry in section.entries().items()}
    for name, source in found.items():
        if "command" in source:
            source["command"] = _argument_list(section[name]["command"])[:1]
        if "rules" in source:
            source["rules"] = rules_config.excerpt(section[name]["rules"], host)
    return found


def _source(field: Field) -> Dict[str, Any]:
    keys = field.entries(("type", "consumable", "read_only", *_TYPES))
    given = [key for key in keys if key in _TYPES]
    if len(given) != 1:
        raise field.error("needs exactly one of " + ", ".join(f'"{each}"' for each in _TYPES))
    source = given[0]
    read = {"command": _argument_list, "hostname": _pattern}.get(source, Field.absolute_path)
    found: Dict[str, Any] = {"type": _type(field, source)}
    if source == "rules":
        found.update(rules_config.read(field[source], found["type"]))
    else:
        found[source] = read(field[source])
    if field["consumable"].flag():
        if found["type"] not in values.NUMBERS:
            raise field["consumable"].error("only a long, a float or a size can be used up")
        found["consumable"] = True
    if field["read_only"].flag():
        if source != "mounted":
            raise field["read_only"].error('it has a meaning only beside "mounted"')
        found["read_only"] = True
    return found


def _type(field: Field, source: str) -> str:
    if field["type"].value is None:
        if _TYPES[source] == _ANY:
            raise field.error('needs a "type": ' + ", ".join(_ANY))
        return _TYPES[source][0]
    kind = field["type"].choice([*_ANY, "array"], "type")
    kind = values.ARRAY if kind == "array" else kind
    if kind not in _TYPES[source]:
        kinds = " or ".join(f'"{each}"' for each in _TYPES[source])
        raise field["type"].expected(f'{kinds} beside "{source}"')
    return kind


def _pattern(field: Field) -> str:
    if not field.pattern().groups:
        raise field.expected(r"a pattern with a group for the value, such as ^(r[0-9]+)n")
    return field.text()


def _argument_list(field: Field) -> List[str]:
    words = field.items()
    if not words or (words == [field] and len(field.text().split()) > 1):
        raise field.expected('a list of arguments, such as ["/bin/cat", "x"] (there is no shell)')
    program, *arguments = words
    for argument in arguments:
        if not isinstance(argument.value, str) or "\0" in argument.value:
            raise argument.expected("text")
    return [program.path_or_name(), *(argument.value for argument in arguments)]
