"""What the form of `offers --html` knows, so that it finds the hosts as `match` does.

The browser understands no request. Each queue, default and choice is worked out here, by the code
of `match`, into sets of vnodes and amounts. The script only intersects the sets, and adds up.
"""

import base64
from typing import Any, Dict, Iterable, List, Optional, Tuple

from ...model.resources import MEMORY, NGPUS
from ...pbs.policy import Queue
from ...pbs.qsub_options import Options
from ...pbs.select_spec import Chunk, quantity
from ...system.errors import CommandError
from . import verdict
from .model import cached
from .offer_search import Choice, Kind, Offer, OfferSearch
from .request import Request
from .terms import Plain

Data = Dict[str, Any]
# What a term is where the submit hook would refuse it.
_REFUSED: Data = {"refused": True}


class FormData:
    def __init__(self, search: OfferSearch, kinds: List[Kind], choices: List[Choice]) -> None:
        self.search = search
        self.submission = search.submission
        self.cluster = search.cluster
        self.kinds = kinds
        self.choices = choices
        on_hosts = search.resources.on_hosts
        self.counters = [name for name in (NGPUS, *search.resources.pools) if name in on_hosts]
        # Each distinct set of rows, as a bitmap, with its number.
        self._sets: Dict[str, int] = {}
        self._amount_names = {"ncpus", MEMORY, *self.counters}

    def to_json(self) -> Data:
        queues = [self._entry(name) for name in self.queue_names()]
        vnodes = self.cluster.vnodes
        data = {
            "queues": queues,
            "hosts": self._hosts(),
            "up": self._set(row for row, vnode in enumerate(vnodes) if vnode.is_usable()),
            "amounts": {name: self._amounts(name) for name in sorted(self._amount_names)},
        }
        return {**data, "sets": list(self._sets)}

    @cached
    def queue_names(self) -> List[str]:
        """Name the queues that anyone can submit to, the default one first."""
        policy = self.submission.policy
        return [name for name in self.search.queues if self._routes(policy.queue(name))]

    def _set(self, rows: Iterable[int]) -> int:
        bits = bytearray((len(self.cluster.vnodes) + 7) // 8)
        for row in rows:
            bits[row // 8] |= 1 << (row % 8)
        return self._sets.setdefault(base64.b64encode(bits).decode(), len(self._sets))

    # The hosts.

    def _hosts(self) -> List[Tuple[str, int, int]]:
        """List each host's name, its kind, and its number of rows. Its rows are adjacent."""
        kind_of: Dict[str, int] = {}
        for number, kind in enumerate(self.kinds):
            kind_of.update((host.name, number) for host in kind.hosts)
        vnodes = self.submission.all_vnodes
        return [(name, kind_of[name], len(rows)) for name, rows in vnodes.by_host(vnodes.rows)]

    def _amounts(self, name: str) -> Data:
        amounts: Data = {
            "all": _as_numbers(self.cluster.amounts(name, False)),
            "idle": _as_numbers(self.cluster.amounts(name, True)),
        }
        if self.cluster.is_shared(name):
            amounts["holders"] = [vnode.holder(name).name for vnode in self.cluster.vnodes]
        return amounts

    # The queues.

    def _routes(self, first: Queue) -> List[List[Queue]]:
        """List the ways from a queue that take jobs, in the order in which PBS tries them."""
        if first.has("from_route_only") or first.reserved:
            return []
        routes = self.submission.policy.destinations(first)
        return [route for route in routes if not any(queue.lacks("enabled") for queue in route)]

    def _entry(self, name: str) -> Data:
        routes = self._routes(self.submission.policy.queue(name))
        return {
            "qsub": self.search.qsub(Offer(name, Chunk(1, {}))),
            "routes": [
                {**self._limits(route), **self._destination(route[-1].name)} for route in routes
            ],
        }

    def _limits(self, route: List[Queue]) -> Data:
        limits: Data = {}
        for key, attribute in (("least", "resources_min"), ("most", "resources_max")):
            limits[key] = []
            for queue in route:
                for name, text in self.submission.policy.values(queue, attribute).items():
                    if name == "nodect" or self.submission.is_summed(name):
                        limits[key].append((name, quantity(text)))
        return limits

    @cached
    def _destination(self, queue_name: str) -> Data:
        """Describe a queue that runs jobs: its vnodes, its defaults, and what each choice means."""
        queue = self.submission.policy.queue(queue_name)
        bare = self._request(queue, {})
        if bare is None or queue.is_remote():
            return {"vnodes": self._set([]), "defaults": {}}
        reachable = self.submission.all_vnodes.open_to(queue)
        with_gpus = {}
        for counter in self.counters:
            request = self._request(queue, {counter: "1"})
            with_gpus[counter] = self._terms(request) if request else {counter: _REFUSED}
        return {
            "vnodes": self._set(reachable.rows),
            "taking_jobs": self._set(reachable.free_now(bare.place.sharing).rows),
            "groups": self._groups(bare),
            "defaults": self._terms(bare),
            "with_gpus": with_gpus,
            "unheeded": self.submission.as_heeded([self._chunk_of_amounts()], queue)[1],
            "choices": [self._choice(queue, choice) for choice in self.choices],
        }

    def _chunk_of_amounts(self) -> Chunk:
        return Chunk(1, dict.fromkeys(["ncpus", MEMORY, *self.counters], Plain("1")))

    def _request(self, queue: Queue, terms: Dict[str, str]) -> Optional[Request]:
        options = Options({"select": str(Chunk(1, terms))}, queue.name)
        try:
            request = self.submission.in_queue(options, queue)
        except CommandError:
            return None
        return None if request.refusal else request

    def _groups(self, request: Request) -> Optional[Data]:
        """Say which vnodes are in a placement set, if the scheduler keeps jobs to those."""
        keys = verdict.group_keys(request, self.submission)
        scheduler = self.submission.policy.scheduler(request.queue)
        if not keys or scheduler.get("only_explicit_psets") != "True":
            return None
        columns = [self.cluster.plain_column(key) for key in keys]
        rows = [row for row, values in enumerate(zip(*columns)) if any(values)]
        return {"vnodes": self._set(rows), "only": scheduler.get("do_not_span_psets") == "True"}

    # The terms of a chunk.

    def _choice(self, queue: Queue, choice: Choice) -> Data:
        request = self._request(queue, {choice.name: choice.value})
        if request is None:
            return _REFUSED
        return self._terms(request).get(choice.name, {})

    def _terms(self, request: Request) -> Dict[str, Data]:
        """Give each term its `vnodes` or its `need`, and the `total` that a queue's limit sees."""
        (chunk,) = request.chunks
        needs = self.cluster.needs(chunk)
        self._amount_names.update(needs)
        terms: Dict[str, Data] = {name: {"total": total} for name, total in request.totals.items()}
        for name, text in chunk.terms.items():
            term = terms.setdefault(name, {})
            if name in needs:
                term["need"] = needs[name]
            else:
                term["vnodes"] = self._meeting(name, text, type(text))
        return terms

    @cached
    def _meeting(self, name: str, text: str, _form: type) -> int:
        """`_form` keeps a `Plain` text apart from an equal one in the cache."""
        return self._set(self.cluster.rows_meeting(name, text))


def _as_numbers(amounts: List[float]) -> List[float]:
    return [int(amount) if amount == int(amount) else amount for amount in amounts]
