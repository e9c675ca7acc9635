"""The defaults that await a job, asked of the server from inside a hook."""

from typing import Any, Dict, List

from ...rules.select_advice import Defaults


def destinations(server: Any, queue: str) -> List[Defaults]:
    """For each execution queue that a job sent to `queue` can end up in."""
    found, seen = [], set()
    pending = [queue or str(server.default_queue or "")]
    while pending:
        name = pending.pop().strip().partition("@")[0]
        here = server.queue(name) if name and name not in seen else None
        seen.add(name)
        if here is not None and here.route_destinations:
            pending += str(here.route_destinations).split(",")
        elif here is not None:
            found.append(defaults(here, server))
    return found


def defaults(*owners: Any) -> Defaults:
    """The first owner that has a default wins."""
    selects = (values_of(owner.resources_default).get("select") for owner in owners)
    counts = (values_of(owner.default_chunk).get("ngpus") for owner in owners)
    select = next((str(each) for each in selects if each is not None), None)
    count = next((each for each in counts if each is not None), 0)
    return Defaults(select, int(count) > 0)


def values_of(resources: Any) -> Dict[str, Any]:
    """Those that are set, even to 0 or False."""
    resources["ncpus"]  # PBS fills a stored list in at the first look, and has no keys before.
    found = {name: resources[name] for name in resources.keys()}  # noqa: SIM118
    return {name: value for name, value in found.items() if value is not None and str(value)}
