"""What to send to PBS in this run. It is a pure function of what was sent before."""

from ..base.hints import Any, Dict, NamedTuple, Tuple
from ..model.changes import unsent

# For each vnode, the text of each resource.
Placement = Dict[str, Dict[str, str]]


class Delivery(NamedTuple):
    # When this changes, everything is sent again.
    epoch: Tuple[Any, ...] = ()
    assigned: Placement = {}
    # What the MoM showed in place of what we had assigned.
    disputed: Dict[str, str] = {}
    mom_has_shown_values: bool = False


def plan(
    last: Delivery, wanted: Placement, epoch: Tuple[Any, ...], natural: str, shown: Dict[str, str]
) -> Tuple[Placement, Delivery]:
    """What to assign now, and the record of that.

    `shown` is what the MoM has on the natural vnode, where that differs from what was assigned.
    """
    assigned = last.assigned if epoch == last.epoch else {}
    sent = assigned.get(natural, {}).keys() & wanted.get(natural, {}).keys()
    # A MoM shows nothing until the server has taken its first update, and that is no dispute.
    shows_values = last.mom_has_shown_values or any(shown.get(name) != "" for name in sent)
    disputed = {name: shown[name] for name in sent & shown.keys()} if shows_values else {}
    # Once for each dispute, so that two hooks do not fight every period.
    again = {name for name, text in disputed.items() if last.disputed.get(name) != text}
    return unsent(wanted, assigned, again), Delivery(epoch, wanted, disputed, shows_values)
