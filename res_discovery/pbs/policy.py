"""The policy is what the server, its queues and its schedulers add to a job, and ask of it."""

import functools
import re
from typing import Dict, Iterator, List, NamedTuple, Optional

from ..model.resources import INSTALLATION, WITH_SUBMIT_HOOK
from ..system.errors import CommandError
from . import exec_vnode, routing, sched_config, server
from .server import Attributes, Listing

_RESERVATIONS_QUEUE = re.compile("[RSM][0-9]+")


class Queue(NamedTuple):
    name: str
    attributes: Attributes = {}
    reserved: List[str] = []  # The vnodes of the confirmed reservation that the queue belongs to.

    def has(self, attribute: str) -> bool:
        """Say whether a boolean attribute is set to True."""
        return self.attributes.get(attribute) == "True"

    def lacks(self, attribute: str) -> bool:
        """Say whether a boolean attribute is set to False, and not merely unknown."""
        return self.attributes.get(attribute) == "False"

    def routes(self) -> bool:
        return self.attributes.get("queue_type", "").lower().startswith("route")

    def is_restricted(self) -> bool:
        """Say whether only some users, groups or hosts may use it, as with a reservation's."""
        return any(self.has(f"acl_{whom}_enable") for whom in ("user", "group", "host"))

    def partition(self) -> str:
        """Return its partition as its vnodes have it. Only a reservation names the default one."""
        partition = self.attributes.get("partition", "")
        return "" if partition == "pbs-default" else partition

    def is_remote(self) -> bool:
        return routing.is_remote(self.name)


class Policy:
    """With no arguments it stands for a server that cannot be asked, and adds nothing."""

    def __init__(
        self,
        of_server: Optional[Attributes] = None,
        queues: Optional[Listing] = None,
        schedulers: Optional[Listing] = None,
        definitions: Optional[Listing] = None,
    ) -> None:
        self.server = of_server or {}
        self.host = self.server.get("server_host", "")
        self.queues = {name: Queue(name, attributes) for name, attributes in (queues or {}).items()}
        self.schedulers = schedulers or {}
        self.definitions = definitions or {}
        # For each scheduler, the names that it is known to ignore where its config cannot be read.
        self.ignored: Dict[str, List[str]] = {}
        # `offers` asks about thousands of requests.
        self._read_config = functools.lru_cache(maxsize=None)(sched_config.read)
        self._missing = functools.lru_cache(maxsize=None)(sched_config.missing)

    def queue(self, name: str = "") -> Queue:
        """Return that queue, or the default one. Where there is neither, its name is empty."""
        name = routing.local_name(name, self.host) or self.server.get("default_queue", "")
        if name in self.queues:
            return self.queues[name]
        if name and self.queues and not routing.is_remote(name):
            raise CommandError(f"there is no queue {name}; there are {', '.join(self.queues)}")
        return Queue(name)

    def destinations(self, queue: Queue) -> Iterator[List[Queue]]:
        """Yield each chain of queues from it to one that runs jobs, or to another server's."""
        for route in routing.routes(queue.name, self._onward, self.host):
            last = route[-1]
            if len(route) == 1 or last in self.queues or routing.is_remote(last):
                yield [queue, *map(self.queue, route[1:])]

    def _onward(self, name: str) -> Optional[str]:
        queue = self.queues.get(name)
        if queue is None or not queue.routes():
            return None
        return queue.attributes.get("route_destinations", "")

    def values(self, queue: Queue, attribute: str) -> Attributes:
        """Return the resources under an attribute such as `default_chunk`. The queue's win."""
        return server.resources_under({**self.server, **queue.attributes}, attribute)

    def group_keys(self, queue: Queue) -> List[str]:
        """Return the resources by which the queue's jobs are kept within one placement set."""
        keys = queue.attributes.get("node_group_key") or self.server.get("node_group_key")
        if not keys or self.server.get("node_group_enable") != "True":
            return []
        return keys.split(",")

    def has_submit_hook(self) -> bool:
        """Tell it from the name of the installation, since users cannot list the hooks."""
        if not self.server:  # It cannot be asked, and a plain `install` puts the hook in.
            return True
        words = self.server.get(f"resources_available.{INSTALLATION.name}", "")
        installation = words.strip('"').split(",")[0]
        return installation.endswith(WITH_SUBMIT_HOOK)

    def scheduler(self, queue: Queue) -> Attributes:
        """Return the attributes of the scheduler that runs the queue's jobs."""
        return self.schedulers.get(self._scheduler_name(queue), {})

    def _scheduler_name(self, queue: Queue) -> str:
        partition = queue.partition()
        for name, attributes in self.schedulers.items():
            if partition and attributes.get("partition") == partition:
                return name
        return "default"

    def suspends_for(self, queue: Queue) -> bool:
        """Say whether the scheduler makes room for the queue's jobs by suspending others."""
        scheduler = self.scheduler(queue)
        express_priority = int(scheduler.get("preempt_queue_prio", 150))
        is_express = int(queue.attributes.get("Priority", 0)) >= express_priority
        return is_express and scheduler.get("preempt_order", "S").strip('"').startswith("S")

    def unheeded(self, queue: Queue, names: List[str]) -> List[str]:
        """List the resources that its scheduler ignores."""
        text = self._read_config(self.scheduler(queue).get("sched_priv", ""))
        if not text:
            ignored = self.ignored.get(self._scheduler_name(queue), [])
            return [name for name in names if name in ignored]
        return list(self._missing(text, tuple(names)))


def read() -> Policy:
    """Ask the server for its policy."""
    (of_server,) = dict(server.qstat("-B")).values()
    schedulers = _listing_if_allowed("sched")
    definitions = _listing_if_allowed("resource")
    queues = dict(server.qstat("-Q"))
    policy = Policy(of_server, queues, schedulers, definitions)
    if any(_RESERVATIONS_QUEUE.fullmatch(name) for name in queues):
        for reservation in server.reservations().values():
            name = reservation.get("queue", "")
            if name in queues:
                policy.queues[name] = _of_reservation(policy.queues[name], reservation)
    return policy


def _listing_if_allowed(kind: str) -> Optional[Listing]:
    try:
        return server.listing(kind)
    except CommandError:  # Not every site lets users ask.
        return None


def _of_reservation(queue: Queue, reservation: Attributes) -> Queue:
    attributes = dict(queue.attributes, reserve_start=reservation.get("reserve_start", ""))
    reserved = exec_vnode.vnode_names(reservation.get("resv_nodes", ""))
    return Queue(queue.name, attributes, reserved)
