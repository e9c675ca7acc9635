"""A routing queue runs no job: it passes each on to the first destination that takes it."""

from typing import Callable, Iterator, List, Optional, Sequence


def local_name(destination: str, server: str) -> str:
    """Takes the `@server` off a queue's name, unless that is another server than this one."""
    queue, _, address = destination.strip().partition("@")
    one, other = (name.lower().partition(":")[0] + "." for name in (address, server))
    is_here = not address or not server or one.startswith(other) or other.startswith(one)
    return queue if is_here else destination.strip()


def routes(
    queue: str, onward: Callable[[str], Optional[str]], server: str, passed: Sequence[str] = ()
) -> Iterator[List[str]]:
    """Yields each chain of queues that a job can take from this one, in the order that PBS tries.

    `onward` gives a queue's `route_destinations`, or None if it does not route. A queue of another
    server ends a chain, and keeps its `@server`.
    """
    queue = local_name(queue, server)
    destinations = None if "@" in queue else onward(queue)
    if destinations is None:
        yield [queue]
    elif queue not in passed:
        for name in destinations.split(","):
            yield from ([queue, *rest] for rest in routes(name, onward, server, [*passed, queue]))
