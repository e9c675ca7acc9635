"""Reads from the server what its queues add to a job."""

from typing import Any, Dict, List, Optional, Sequence

from ...model.values import text_of_pbs_value
from ...pbs import routing
from ...pbs.select_spec import quantity
from ...requests import select_advice
from ...requests.select_advice import Defaults


def texts_of(resources: Any, types: Dict[str, str]) -> Dict[str, str]:
    """Gives the resources that are set, even to 0 or False. `types` goes by lower-case name."""
    resources["ncpus"]  # PBS fills a stored list in at the first look, and has no keys before.
    texts = {}
    for name in resources.keys():  # noqa: SIM118
        value = resources[name]
        if value is not None and str(value):
            texts[name] = text_of_pbs_value(value, types.get(name.lower(), ""))
    return texts


class Queues:
    def __init__(self, server: Any, types: Dict[str, str], pools: Sequence[str]) -> None:
        self.server, self.types, self.counters = server, types, ["ngpus", *pools]

    def ahead(self, queue: str, asked: Dict[str, str]) -> List[Defaults]:
        """Lists the defaults of each queue that a job sent to `queue` can end up in."""
        first = queue or str(self.server.default_queue or "")
        routes = list(routing.routes(first, self._onward, str(self.server.name)))
        if len(routes) > 1:
            possible = [route for route in routes if all(self._takes(k, asked) for k in route)]
            routes = possible or routes
        found = []
        for name in dict.fromkeys(route[-1] for route in routes):
            if "@" in name:
                found.append(Defaults())  # What another server adds to a job cannot be known here.
            elif self._queue(name) is not None:
                found.append(self.of(name))
        return found

    def of(self, queue: str) -> Defaults:
        """With no queue, it gives the server's own."""
        owners = [owner for owner in (self._queue(queue), self.server) if owner is not None]
        of_chunks = self._merged(owners, "default_chunk")
        defaults = self._merged(owners, "resources_default")
        without_select = {**self._merged(owners, "resources_max"), **defaults}
        return Defaults(
            select=defaults.get("select"),
            gives_gpus=self._has_gpus(of_chunks),
            gives_gpus_without_select=self._has_gpus(without_select),
            of_chunks=list(self._merged(owners[:-1], "default_chunk")),
            copied={**of_chunks, **without_select},
        )

    def _queue(self, name: str) -> Any:
        return self.server.queue(name) if name and "@" not in name else None

    def _onward(self, name: str) -> Optional[str]:
        queue = self._queue(name)
        if queue is None or not queue.route_destinations:
            return None
        return str(queue.route_destinations)

    def _takes(self, name: str, asked: Dict[str, str]) -> bool:
        """False only where the queue's limits surely keep the job out."""
        queue = self._queue(name)
        if queue is None:
            return True
        # PBS puts the totals of a default select in place of the job's own.
        chunks = select_advice.parse(self.of(name).select)
        replaced = {resource for chunk in chunks for resource in chunk.terms}
        least, most = (texts_of(k, self.types) for k in (queue.resources_min, queue.resources_max))
        for resource in asked.keys() - replaced:
            wanted = quantity(asked[resource])
            if resource in least and wanted < quantity(least[resource]):
                return False
            if resource in most and wanted > quantity(most[resource]):
                return False
        return True

    def _merged(self, owners: List[Any], attribute: str) -> Dict[str, str]:
        """The first owner that has a value wins."""
        merged: Dict[str, str] = {}
        for owner in reversed(owners):
            merged.update(texts_of(getattr(owner, attribute), self.types))
        return merged

    def _has_gpus(self, texts: Dict[str, str]) -> bool:
        return any(texts.get(counter, "0") != "0" for counter in self.counters)
