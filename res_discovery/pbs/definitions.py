"""How a site has defined its resources, and what each definition can hold."""

from ..model.resources import WHOLE_AS_STRING, ByName, Resource
from ..model.values import ARRAY, FLOAT, LONG, STRING, Value, to_text
from ..system.hints import Dict, Optional

_COMPATIBLE = ({ARRAY, STRING}, {LONG, FLOAT})
# The changes of type after which every value means what it did.
WIDENINGS = ((STRING, ARRAY), (LONG, FLOAT))
RESTART = "restart pbs_mom on each host, which keeps the old type until then (-p keeps its jobs)"
_HIDDEN_BY_A_STRING = {"gpu_cap": "compute_70", "os": "el9", "osfamily": "redhat on Rocky"}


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


def type_problem(resource: Resource, found: Dict[str, str], single: bool) -> str:
    """Says what the site's type costs, if anything. `found` is the resource's definition."""
    name, kind = resource.name, found.get("type", "")
    if not is_compatible(resource.kind, kind):
        return f"{name} is a {kind}, not a {resource.kind}, so the hook skips it"
    if (resource.kind, kind) == (FLOAT, LONG):
        return f"{name} is a long, so the hook skips a value with a fraction"
    is_meant = single or resource.id in WHOLE_AS_STRING
    if (resource.kind, kind) == (ARRAY, STRING) and not is_meant:
        hidden = _HIDDEN_BY_A_STRING.get(resource.id, "all but its first value")
        return f"{name} is a plain string, which hides {hidden} (single_value accepts that)"
    return ""


def flag_problem(resource: Resource, found: Dict[str, str]) -> str:
    flags = found.get("flag", "")
    # `m` only adds that hosts see a request, and a site may total its GPUs over queues with `q`.
    harmless = {"m", "q"} if "n" in resource.flag else {"m"}
    if set(resource.flag) <= set(flags) <= harmless.union(resource.flag):
        return ""
    return f"{resource.name} has flag={flags or '(none)'}, and needs flag={resource.flag}"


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
