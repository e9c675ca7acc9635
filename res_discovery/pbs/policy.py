"""The policy is what the server, its queues and its schedulers add to a job, and ask of it."""

import contextlib
import functools
import re
from typing import Dict, Iterator, List, NamedTuple, Optional

from ..model.resources import INSTALLATION, WITH_SUBMIT_HOOK
from ..system.errors import CommandError
from . import exec_vnode, routing, sched_config, server

Attributes = Dict[str, str]


class Queue(NamedTuple):
    name: str
    attributes: Attributes = {}
    reserved: List[str] = []  # The vnodes of the confirmed reservation that the queue belongs to.

    def has(self, attribute: str) -> bool:
        return self.attributes.get(attribute) == "True"

    def lacks(self, attribute: str) -> bool:
        return self.attributes.get(attribute) == "False"

    def routes(self) -> bool:
        return self.attributes.get("queue_type", "").lower().startswith("route")

    def is_restricted(self) -> bool:
        """Says whether only some users, groups or hosts may use it, as with a reservation's."""
        return any(self.has(f"acl_{whom}_enable") for whom in ("user", "group", "host"))

    def partition(self) -> str:
        """A reservation's queue has a name for the default partition, and its vnodes have none."""
        partition = self.attributes.get("partition", "")
        return "" if partition == "pbs-default" else partition

    def is_remote(self) -> bool:
        return "@" in self.name


class Policy:
    """With no arguments it stands for a server that cannot be asked, and adds nothing."""

    def __init__(
        self,
        of_server: Optional[Attributes] = None,
        queues: Optional[server.Listing] = None,
        schedulers: Optional[server.Listing] = None,
        definitions: Optional[server.Listing] = None,
    ) -> None:
        self.server, self.schedulers = of_server or {}, schedulers or {}
        self.queues = {name: Queue(name, found) for name, found in (queues or {}).items()}
        self.definitions, self.host = definitions or {}, self.server.get("server_host", "")
        # `offers` asks about thousands of requests.
        self._read_config = functools.lru_cache(maxsize=None)(sched_config.read)
        self._missing = functools.lru_cache(maxsize=None)(sched_config.missing)

    def queue(self, name: str = "") -> Queue:
        """Gives that queue, or the default one. Where there is neither, its name is empty."""
        name = routing.local_name(name, self.host) or self.server.get("default_queue", "")
        if name and self.queues and name not in self.queues and "@" not in name:
            raise CommandError(f"there is no queue {name}; there are {', '.join(self.queues)}")
        return self.queues.get(name) or Queue(name)

    def values(self, queue: Queue, attribute: str) -> Attributes:
        """Gives the resources under an attribute such as `default_chunk`. The queue's win."""
        prefix, both = attribute + ".", {**self.server, **queue.attributes}
        return {key[len(prefix) :]: text for key, text in both.items() if key.startswith(prefix)}

    def has_submit_hook(self) -> bool:
        """Users cannot list the hooks, but the name of the installation says it."""
        installation = self.server.get(f"resources_available.{INSTALLATION.name}", "")
        return installation.strip('"').split(",")[0].endswith(WITH_SUBMIT_HOOK)

    def group_keys(self, queue: Queue) -> List[str]:
        keys = queue.attributes.get("node_group_key") or self.server.get("node_group_key")
        return keys.split(",") if keys and self.server.get("node_group_enable") == "True" else []

    def scheduler(self, queue: Queue) -> Attributes:
        named = (k for k, each in self.schedulers.items() if each.get("partition"))
        own = [k for k in named if self.schedulers[k]["partition"] == queue.partition()]
        return self.schedulers.get(own[0] if own else "default", {})

    def suspends_for(self, queue: Queue) -> bool:
        """Says whether the scheduler makes room for the queue's jobs by suspending others."""
        scheduler = self.scheduler(queue)
        lowest = int(scheduler.get("preempt_queue_prio", 150))
        is_express = int(queue.attributes.get("Priority", 0)) >= lowest
        return is_express and scheduler.get("preempt_order", "S").strip('"').startswith("S")

    def destinations(self, queue: Queue) -> Iterator[List[Queue]]:
        """Yields each chain of queues from it to one that runs jobs, or to another server's."""
        routers = (each for each in self.queues.values() if each.routes())
        onward = {each.name: each.attributes.get("route_destinations", "") for each in routers}
        for route in routing.routes(queue.name, onward.get, self.host):
            if route[-1] in self.queues or "@" in route[-1] or len(route) == 1:
                yield [queue, *map(self.queue, route[1:])]

    def unheeded(self, queue: Queue, names: List[str]) -> List[str]:
        """Lists the resources that its scheduler ignores. Only root on that host can tell."""
        text = self._read_config(self.scheduler(queue).get("sched_priv", ""))
        return list(self._missing(text, tuple(names))) if text else []


def read() -> Policy:
    (of_server,) = dict(server.qstat("-B")).values()
    optional: Dict[str, server.Listing] = {}
    for kind in ("sched", "resource"):
        with contextlib.suppress(CommandError):  # Not every site lets users ask.
            optional[kind] = server.listing(kind)
    queues = dict(server.qstat("-Q"))
    policy = Policy(of_server, queues, optional.get("sched"), optional.get("resource"))
    if any(re.fullmatch("[RSM][0-9]+", name) for name in queues):
        for found in server.reservations().values():
            name = found.get("queue", "")
            reserved = exec_vnode.vnode_names(found.get("resv_nodes", ""))
            if name in queues:
                attributes = dict(queues[name], reserve_start=found.get("reserve_start", ""))
                policy.queues[name] = Queue(name, attributes, reserved)
    return policy
