"""What the server, its queues and its schedulers add to a job, and ask of it."""

import contextlib
from typing import Dict, Iterator, List, NamedTuple, Optional

from ...base.errors import CommandError
from . import sched_config, server

Attributes = Dict[str, str]


class Queue(NamedTuple):
    name: str
    attributes: Attributes = {}

    def has(self, attribute: str) -> bool:
        return self.attributes.get(attribute) == "True"

    def lacks(self, attribute: str) -> bool:
        return self.attributes.get(attribute) == "False"

    def routes(self) -> bool:
        return self.attributes.get("queue_type", "").lower().startswith("route")

    def is_restricted(self) -> bool:
        """To some users, groups or hosts, as a reservation's is."""
        return any(self.has(f"acl_{whom}_enable") for whom in ("user", "group", "host"))

    def partition(self) -> str:
        return self.attributes.get("partition", "")


class Policy:
    """With no arguments, that of a server that cannot be asked: it adds nothing."""

    def __init__(
        self,
        of_server: Optional[Attributes] = None,
        queues: Optional[server.Listing] = None,
        schedulers: Optional[server.Listing] = None,
        definitions: Optional[server.Listing] = None,
    ) -> None:
        self.server, self.schedulers = of_server or {}, schedulers or {}
        self.queues = {name: Queue(name, found) for name, found in (queues or {}).items()}
        self.definitions = definitions or {}

    def queue(self, name: str = "") -> Queue:
        """That queue, or the default one. Where there is neither, its name is empty."""
        name = name.partition("@")[0] or self.server.get("default_queue", "")
        if name and self.queues and name not in self.queues:
            raise CommandError(f"there is no queue {name}; there are {', '.join(self.queues)}")
        return self.queues.get(name) or Queue(name)

    def values(self, queue: Queue, attribute: str) -> Attributes:
        """Such as those of `default_chunk`. The queue's win over the server's."""
        prefix, both = attribute + ".", {**self.server, **queue.attributes}
        return {key[len(prefix) :]: text for key, text in both.items() if key.startswith(prefix)}

    def group_keys(self, queue: Queue) -> List[str]:
        keys = queue.attributes.get("node_group_key") or self.server.get("node_group_key")
        return keys.split(",") if keys and self.server.get("node_group_enable") == "True" else []

    def scheduler(self, queue: Queue) -> Attributes:
        named = (k for k, each in self.schedulers.items() if each.get("partition"))
        own = [k for k in named if self.schedulers[k]["partition"] == queue.partition()]
        return self.schedulers.get(own[0] if own else "default", {})

    def destinations(
        self, queue: Queue, passed: Optional[List[str]] = None
    ) -> Iterator[List[Queue]]:
        """Each way from it to an execution queue, in the order in which they are tried."""
        if not queue.routes():
            yield [queue]
            return
        passed = [*(passed or []), queue.name]
        for word in queue.attributes.get("route_destinations", "").split(","):
            name = word.strip().partition("@")[0]
            if name in self.queues and name not in passed:
                yield from ([queue, *way] for way in self.destinations(self.queues[name], passed))

    def unheeded(self, queue: Queue, names: List[str]) -> List[str]:
        """Those that its scheduler ignores. Only root on the scheduler's host can tell."""
        text = sched_config.read(self.scheduler(queue).get("sched_priv", ""))
        return sched_config.missing(text, names) if text else []


def read() -> Policy:
    (of_server,) = dict(server.qstat("-B")).values()
    optional: Dict[str, server.Listing] = {}
    for kind in ("sched", "resource"):
        with contextlib.suppress(CommandError):  # Not every site lets users ask.
            optional[kind] = server.listing(kind)
    queues = dict(server.qstat("-Q"))
    return Policy(of_server, queues, optional.get("sched"), optional.get("resource"))
