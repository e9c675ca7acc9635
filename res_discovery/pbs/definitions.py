"""How a site has defined its resources, and what each definition can hold."""

from ..model.resources import WHOLE_AS_STRING, ByName, Resource
from ..model.values import ARRAY, FLOAT, LONG, NUMBERS, STRING, Value, to_text
from ..system.hints import Any, Dict, List, Optional

_COMPATIBLE = ({ARRAY, STRING}, {LONG, FLOAT})


def read(path: str, attribute: str = "type") -> ByName[str]:
    """Return each resource's type or flag, from PBS's `resourcedef` file."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            lines = [line.split() for line in file]
    except OSError:
        return ByName()
    found = {}
    for words in lines:
        for word in words[1:]:
            if word.startswith(attribute + "="):
                found[words[0]] = word.partition("=")[2]
    return ByName(found)


def creation(resource: Resource) -> str:
    """Gives the qmgr command that defines the resource."""
    return f"create resource {resource.name} type={resource.kind},flag={resource.flag}"


def is_compatible(kind: str, defined: str) -> bool:
    return kind == defined or {kind, defined} in _COMPATIBLE


def fit(resource: Resource, value: Value, defined: str, single: bool) -> Optional[str]:
    """The text to publish under the `defined` type, or None if that type cannot hold it."""
    if not is_compatible(resource.kind, defined):
        return None
    if defined == LONG and isinstance(value, float) and not value.is_integer():
        return None
    is_cut = single or defined == STRING
    return to_text(resource.kind, narrowed(resource, value) if is_cut else value)


def narrowed(resource: Resource, value: Value) -> Value:
    """What is left of an array where only one value is wanted."""
    is_cut = resource.id not in WHOLE_AS_STRING
    return value[:1] if is_cut and isinstance(value, list) else value


# What the hook writes, and on which vnodes. The server's commands predict it by the same rules.


def is_withheld(resource: Resource, value: Value) -> bool:
    """An unknown place is not written, since PBS would put all such hosts in one placement set."""
    return resource.is_place and value is None


def text_of(resource: Resource, value: Value, defined: str, single: bool) -> Optional[str]:
    """Gives the text to write under the `defined` type, or None if nothing is written."""
    if is_withheld(resource, value):
        return None
    return fit(resource, value, defined, single)


def place(
    values: Dict[str, Any], kinds: Dict[str, str], natural: str, vnodes: List[str]
) -> Dict[str, Dict[str, Any]]:
    """Gives each vnode's share of the values. `kinds` has each type by its lower-case name.

    PBS adds numbers up over a host's vnodes, and wants strings on each vnode that it uses.
    """
    words = {name: value for name, value in values.items() if kinds[name.lower()] not in NUMBERS}
    return {vnode: values if vnode == natural else words for vnode in vnodes}
