"""Reads from the server what its queues add to a job."""

import time
from typing import Any, Dict, List, Optional, Sequence

from ...model.values import BOOLEAN, text_of_pbs_value
from ...pbs import routing
from ...pbs.select_spec import quantity
from ...requests import select_advice
from ...requests.select_advice import Defaults
from ...system.errors import JobError
from .. import record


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


# qsub gives each of these a value. Another client need not, and need send no variables either.
_FROM_QSUB = ("Checkpoint", "Hold_Types", "Join_Path", "Keep_Files", "Mail_Points", "Rerunable")
_FINDER = "(env; pwd) | LC_ALL=C.UTF-8 grep -axv '.*'"
_BOOLEAN_ATTRIBUTES = ("block", "create_resv_from_job", "release_nodes_on_stageout")
# What a hook is given for Y, N, and any other spelling that only PBS's commands know.
_UNKNOWN_TRUTH = "-1"


def check_text(job: Any) -> None:
    """PBS gives a hook None for text that it cannot decode, and then takes that from the job."""
    if all(getattr(job, name) is not None for name in _FROM_QSUB):
        if job.Variable_List is None:
            raise JobError(
                "a variable or the folder's name is not UTF-8, so PBS would drop all variables; "
                f"unless it is given with -v, this finds it: {_FINDER}"
            )
        if job.executable and job.Submit_arguments is None:
            raise JobError("an argument is not UTF-8, so PBS would drop it; put it in a script")


def check_booleans(request: Any, types: Dict[str, str]) -> None:
    """`request` is a job or a reservation."""
    resources = request.Resource_List
    values = {name: getattr(request, name, None) for name in _BOOLEAN_ATTRIBUTES}
    for name in resources.keys():  # noqa: SIM118
        if types.get(name.lower()) == BOOLEAN:
            values[name] = resources[name]
    for name, value in values.items():
        if str(value) == _UNKNOWN_TRUTH:
            raise JobError(f"write {name}=True or {name}=False; PBS hides other forms from a hook")


# The server does nothing else meanwhile.
SEARCH_SECONDS = 0.05


def have(server: Any, server_priv: str, name: str, value: str) -> bool:
    """On a large cluster, the answer can be one period of the server's hook out of date."""
    seen = record.read(server_priv).values
    if any(value in texts.get(name, "").split(",") for texts in seen.values()):
        return True
    give_up = time.monotonic() + SEARCH_SECONDS
    for vnode in server.vnodes():
        if value in str(vnode.resources_available[name]).split(","):
            return True
        if time.monotonic() > give_up:
            return not seen  # With nothing to go by, the job is let in.
    return False
