"""What the hook writes, and on which vnodes. The server's commands predict it by the same rules."""

from ..model.resources import Resource
from ..model.values import NUMBERS, Value
from ..system.hints import Any, Dict, List, Optional
from . import definitions


def is_withheld(resource: Resource, value: Value) -> bool:
    """An unknown place is not written, since PBS would put all such hosts in one placement set."""
    return resource.is_place and value is None


def text_of(resource: Resource, value: Value, defined: str, single: bool) -> Optional[str]:
    """Gives the text to write under the `defined` type, or None if nothing is written."""
    if is_withheld(resource, value):
        return None
    return definitions.fit(resource, value, defined, single)


def place(
    values: Dict[str, Any], kinds: Dict[str, str], natural: str, vnodes: List[str]
) -> Dict[str, Dict[str, Any]]:
    """Gives each vnode's share of the values. `kinds` has each type by its lower-case name.

    PBS adds numbers up over a host's vnodes, and wants strings on each vnode that it uses.
    """
    words = {name: value for name, value in values.items() if kinds[name.lower()] not in NUMBERS}
    return {vnode: values if vnode == natural else words for vnode in vnodes}
