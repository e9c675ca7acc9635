"""Reads the config's `custom` section."""

from typing import Any, Dict, List

from ..model import values
from ..model.field import Field

CUSTOM_LIMIT = 100
CUSTOM_SOURCES = ("exists", "file", "command")


def sources(section: Field) -> Dict[str, Dict[str, Any]]:
    entries = section.entries()
    if len(entries) > CUSTOM_LIMIT:
        raise section.error(f"more than the limit of {CUSTOM_LIMIT} resources")
    return {name: _source(entry) for name, entry in entries.items()}


def _source(field: Field) -> Dict[str, Any]:
    given = [key for key in field.entries(("type", *CUSTOM_SOURCES)) if key != "type"]
    if len(given) != 1:
        raise field.error('needs exactly one of "exists", "file" and "command"')
    source = given[0]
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
    return [program.path_or_name(), *(argument.value for argument in arguments)]
