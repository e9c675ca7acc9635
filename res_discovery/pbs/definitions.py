"""How a site has defined its resources, and what a host can publish under those definitions.

The commands predict what hosts will publish by these same functions.
"""

from ..model.resources import FACTS, WHOLE_AS_STRING, ByName, Resource
from ..model.values import ARRAY, FLOAT, LONG, NUMBERS, STRING, Value, to_text
from ..system.hints import Dict, List, Optional

_COMPATIBLE = ({ARRAY, STRING}, {LONG, FLOAT})


def read(path: str, attribute: str = "type") -> ByName[str]:
    """Return each resource's type or flags, from PBS's `resourcedef` file if there is one."""
    try:
        return ByName(read_as_spelt(path, attribute))
    except OSError:
        return ByName()


def read_as_spelt(path: str, attribute: str) -> Dict[str, str]:
    """Return the same under the names as the site has spelt them. Raises OSError."""
    prefix = attribute + "="
    by_name = {}
    with open(path, encoding="utf-8", errors="replace") as file:
        for line in file:
            words = line.split()
            for word in words[1:]:
                if word.startswith(prefix):
                    by_name[words[0]] = word[len(prefix) :]
    return by_name


def is_compatible(kind: str, defined: str) -> bool:
    """Say whether a value of type `kind` can go in a resource of the `defined` type."""
    return kind == defined or {kind, defined} in _COMPATIBLE


def is_withheld(resource: Resource, value: Value) -> bool:
    """Say whether this is an unknown place. PBS would put all such hosts in one placement set."""
    return resource.is_place and value is None


def narrowed(resource: Resource, value: Value) -> Value:
    """Return what is left of an array where only one value is wanted."""
    if isinstance(value, list) and resource.id not in WHOLE_AS_STRING:
        return value[:1]
    return value


def fit(resource: Resource, value: Value, defined: str, single: bool) -> Optional[str]:
    """Return the value's text under the `defined` type, or None if that type cannot hold it."""
    if not is_compatible(resource.kind, defined):
        return None
    if defined == LONG and isinstance(value, float) and not value.is_integer():
        return None
    if single or defined == STRING:
        value = narrowed(resource, value)
    return to_text(resource.kind, value)


def text_of(resource: Resource, value: Value, defined: str, single: bool) -> Optional[str]:
    """Return the text that a host publishes, or None if it is withheld or does not fit."""
    if is_withheld(resource, value):
        return None
    return fit(resource, value, defined, single)


def place(
    texts: Dict[str, str], types: Dict[str, str], natural: str, vnodes: List[str]
) -> Dict[str, Dict[str, str]]:
    """Return each vnode's share of a host's values. `types` has the type of each.

    PBS adds numbers up over a host's vnodes, and wants strings on each vnode that it uses.
    """
    words = {name: text for name, text in texts.items() if types[name] not in NUMBERS}
    words.pop(FACTS, None)  # No request names it, and the scheduler would read each copy.
    return {vnode: texts if vnode == natural else words for vnode in vnodes}
