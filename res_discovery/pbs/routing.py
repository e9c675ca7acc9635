"""A routing queue runs no job: it passes each on to the first destination that takes it."""

from typing import Callable, Iterator, List, Optional, Sequence


def local_name(destination: str, server: str) -> str:
    """Take the `@server` off a queue's name, unless that is another server than this one."""
    destination = destination.strip()
    queue, _, address = destination.partition("@")
    if address and server and not _is_same_host(address, server):
        return destination
    return queue


def _is_same_host(one: str, other: str) -> bool:
    """Compare two addresses without their ports. Either may lack its domain."""
    one = one.lower().partition(":")[0] + "."
    other = other.lower().partition(":")[0] + "."
    return one.startswith(other) or other.startswith(one)


def is_remote(queue: str) -> bool:
    """Say whether a name from `local_name` is that of another server's queue."""
    return "@" in queue


def routes(
    queue: str, onward: Callable[[str], Optional[str]], server: str, passed: Sequence[str] = ()
) -> Iterator[List[str]]:
    """Yield each chain of queues that a job can take from this one, in the order that PBS tries.

    `onward` gives a queue's `route_destinations`, or None if it does not route. A queue of another
    server ends a chain, and keeps its `@server`. A chain that leads in a circle is left out.
    """
    queue = local_name(queue, server)
    destinations = None if is_remote(queue) else onward(queue)
    if destinations is None:
        yield [queue]
    elif queue not in passed:
        for destination in destinations.split(","):
            for rest in routes(destination, onward, server, [*passed, queue]):
                yield [queue, *rest]
