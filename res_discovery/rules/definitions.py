"""How a site has defined its resources, and what each definition can hold."""

from ..base.hints import Dict, Optional
from ..model import values
from ..model.resources import WHOLE_AS_STRING, Resource
from ..model.values import ARRAY, FLOAT, LONG, STRING, Value, to_text

_COMPATIBLE = ({ARRAY, STRING}, {LONG, FLOAT})


def read(path: str, attribute: str = "type") -> Dict[str, str]:
    """Each resource's type or flag, by lower-case name, from PBS's `resourcedef` file."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            lines = [line.split() for line in file]
    except OSError:
        return {}
    return {
        words[0].lower(): word.partition("=")[2]
        for words in lines
        for word in words[1:]
        if word.startswith(attribute + "=")
    }


def is_compatible(kind: str, defined: str) -> bool:
    return kind == defined or {kind, defined} in _COMPATIBLE


def fit(resource: Resource, value: Value, defined: str, single: bool) -> Optional[str]:
    """The text to publish under the `defined` type, or None if that type cannot hold it."""
    if not is_compatible(resource.kind, defined):
        return None
    if defined == LONG and isinstance(value, float) and not value.is_integer():
        return None
    return to_text(
        resource.kind, narrowed(resource, value) if single or defined == STRING else value
    )


def narrowed(resource: Resource, value: Value) -> Value:
    """What is left of an array where only one value is wanted."""
    is_cut = resource.origin not in WHOLE_AS_STRING
    return value[:1] if is_cut and isinstance(value, list) else value


# The changes after which every value means what it did.
WIDENINGS = ((values.STRING, values.ARRAY), (values.LONG, values.FLOAT))
RESTART = "restart pbs_mom on each host, which keeps the old type until then (-p keeps its jobs)"
