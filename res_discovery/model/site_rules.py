"""A site's rules give a resource of its own its value, from what the hook has found on the host.

    {"if": {"gpu_model": "a100"}, "unless": {"gpu_sliced": true}, "then": "A100"}

The host and the server's preview both apply them here. They are plain data, kept in the state.
"""

from ..system.hints import Any, Dict, List, NamedTuple, Optional
from .conditions import meets
from .values import ARRAY, Value, clean_written

# For each resource, the requests that its value must all meet.
Condition = Dict[str, List[str]]


class Verdict(NamedTuple):
    value: Value
    applied: List[int]  # The rules that gave the value, counted from 0.
    is_sure: bool  # False if an input that is not known could have changed the value.


def apply(source: Dict[str, Any], inputs: Dict[str, str]) -> Verdict:
    """`source` is an entry of `custom`, and `inputs` has the text of each value that is known.

    A rule that an unknown input could decide does not apply, nor does a later one in its place.
    """
    kind, kinds, applied, is_sure = source["type"], source["inputs"], [], True
    for number, rule in enumerate(source["rules"]):
        is_wanted = _any_holds(rule["if"], kinds, inputs)
        is_barred = is_wanted is False or _any_holds(rule["unless"], kinds, inputs)
        if is_barred:
            continue
        if is_wanted is None or is_barred is None:
            is_sure = False
        else:
            applied.append(number)
        if kind != ARRAY:
            break
    given = [source["rules"][number]["then"] for number in applied]
    value = (
        [word for words in given for word in words] if kind == ARRAY else next(iter(given), None)
    )
    return Verdict(clean_written(kind, value), applied, is_sure)


def _any_holds(
    conditions: List[Condition], kinds: Dict[str, str], inputs: Dict[str, str]
) -> Optional[bool]:
    """Gives None where the answer depends on an input that is not known."""
    answer: Optional[bool] = False
    for condition in conditions:
        known = [name for name in condition if name in inputs]
        if all(meets(kinds[k], inputs[k], request) for k in known for request in condition[k]):
            if len(known) == len(condition):
                return True
            answer = None
    return answer
