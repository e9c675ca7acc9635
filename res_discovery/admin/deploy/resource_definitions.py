"""What it costs where a site has defined a resource otherwise than the hook would."""

from typing import Dict

from ...model.resources import WHOLE_AS_STRING, Resource
from ...model.values import ARRAY, FLOAT, LONG, STRING
from ...pbs.definitions import is_compatible

# The changes of type after which every value means what it did.
WIDENINGS = ((STRING, ARRAY), (LONG, FLOAT))
RESTART = "restart pbs_mom on each host, which keeps the old type until then (-p keeps its jobs)"
_HIDDEN_BY_A_STRING = {"gpu_cap": "compute_70", "os": "el9", "osfamily": "redhat on Rocky"}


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
