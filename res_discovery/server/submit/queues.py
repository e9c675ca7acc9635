"""Reads from the server what its queues add to a job, and where they route it."""

from typing import Any, Dict, List, Optional, Sequence

from ...model.resources import ByName
from ...model.values import text_of_pbs_value
from ...pbs import routing
from ...pbs.select_spec import quantity
from ...requests import select_advice
from ...requests.select_advice import Defaults, Terms, has_gpus


class Queues:
    """The queues as they are during one request."""

    def __init__(self, server: Any, types: ByName[str], pools: Sequence[str]) -> None:
        self.server = server
        self.types = types
        self.pools = pools
        self._defaults: Dict[str, Defaults] = {}

    def destinations(self, queue: str, asked: Terms) -> List[Defaults]:
        """List the defaults of each queue that a job sent to `queue` can end up in."""
        first = queue or str(self.server.default_queue or "")
        routes = list(routing.routes(first, self.onward, str(self.server.name)))
        # A limit must also be seen by the queue that turns the job away, or that only passes it on.
        limits: Terms = {}
        for name in dict.fromkeys(name for route in routes for name in route):
            limits.update(self.defaults_of(name).limits)
        if len(routes) > 1:
            possible = [route for route in routes if self.may_pass(route, asked)]
            routes = possible or routes
        defaults = []
        for name in dict.fromkeys(route[-1] for route in routes):
            if routing.is_remote(name):
                defaults.append(Defaults(limits=limits))  # What that server adds is not known.
            elif self.queue(name) is not None:
                defaults.append(self.defaults_of(name)._replace(limits=limits))
        return defaults

    def defaults_of(self, name: str) -> Defaults:
        """Return what that queue and the server add. With no name, it is the server's alone."""
        if name not in self._defaults:
            self._defaults[name] = self._read_defaults(name)
        return self._defaults[name]

    def _read_defaults(self, name: str) -> Defaults:
        queue = self.queue(name)
        queues_own = self.texts(queue, "default_chunk")
        of_chunks = {**self.texts(self.server, "default_chunk"), **queues_own}
        defaults = self.over_the_servers(queue, "resources_default")
        # For a job with no select, a maximum serves as a default too.
        most = self.over_the_servers(queue, "resources_max")
        without_select = {**most, **defaults}
        return Defaults(
            select=defaults.get("select"),
            gives_gpus=has_gpus(of_chunks, False, self.pools),
            gives_gpus_without_select=has_gpus(without_select, False, self.pools),
            of_chunks=list(queues_own),
            copied={**of_chunks, **without_select},
            default_chunk=of_chunks,
            limits={**self.texts(queue, "resources_min"), **most},
        )

    def may_pass(self, route: List[str], asked: Terms) -> bool:
        return not any(self.keeps_out(name, asked) for name in route)

    def keeps_out(self, name: str, asked: Terms) -> bool:
        """Say whether the queue's limits surely keep the job out."""
        queue = self.queue(name)
        if queue is None:
            return False
        judged = set(asked)
        # PBS puts the totals of a default select in place of the job's own.
        for chunk in select_advice.parse(self.defaults_of(name).select):
            judged -= chunk.terms.keys()
        least = self.texts(queue, "resources_min")
        most = self.texts(queue, "resources_max")
        for resource in judged:
            wanted = quantity(asked[resource])
            if resource in least and wanted < quantity(least[resource]):
                return True
            if resource in most and wanted > quantity(most[resource]):
                return True
        return False

    def onward(self, name: str) -> Optional[str]:
        queue = self.queue(name)
        if queue is None or not queue.route_destinations:
            return None
        return str(queue.route_destinations)

    def queue(self, name: str) -> Any:
        """Return PBS's object, or None if this server has no such queue."""
        if not name or routing.is_remote(name):
            return None
        return self.server.queue(name)

    def over_the_servers(self, queue: Any, attribute: str) -> Terms:
        return {**self.texts(self.server, attribute), **self.texts(queue, attribute)}

    def texts(self, owner: Any, attribute: str) -> Terms:
        if owner is None:
            return {}
        return texts_of(getattr(owner, attribute), self.types)


def texts_of(resources: Any, types: ByName[str]) -> Terms:
    """Return the resources that are set in one of PBS's lists, even to 0 or False."""
    resources["ncpus"]  # PBS fills a stored list in at the first look, and has no keys before.
    texts = {}
    for name in resources.keys():  # noqa: SIM118
        value = resources[name]
        if value is not None and str(value):
            texts[name] = text_of_pbs_value(value, types.get(name, ""))
    return texts
