"""A placement set is a group of vnodes with one value, such as a rack, that a job must fit in."""

from typing import List

from ...pbs.policy import Queue
from ...pbs.select_spec import Chunk
from .model import grouped
from .placement import Pool
from .request import Request, Submission


def of_queue(pool: Pool, queue: Queue) -> Pool:
    """A queue that has nodes uses only those. The others share the nodes that no queue has."""
    if queue.reserved:
        reserved = set(queue.reserved)
        return pool.where(lambda vnode: vnode.name in reserved)
    if not queue.name:
        return pool
    tie = queue.name if queue.name in pool.columns.queues else ""
    return pool.tied_to(tie, queue.partition() if queue.attributes else None)


def group_keys(request: Request, submission: Submission) -> List[str]:
    named = request.place.group
    keys = [named] if named else submission.policy.group_keys(request.queue)
    return [submission.columns.spelt(key.strip()) for key in keys]


def groups(pool: Pool, request: Request, submission: Submission) -> List[Pool]:
    """Lists the sets of which one must hold the job. An unconfined job gets the whole pool."""
    keys, scheduler = group_keys(request, submission), submission.policy.scheduler(request.queue)
    if not keys:
        return [pool]
    rest_is_a_group = scheduler.get("only_explicit_psets") != "True"
    found = [group for key in keys for group in _by(pool, key, rest_is_a_group)]
    if scheduler.get("do_not_span_psets") == "True":
        return found
    return found if any(_seems_to_fit(each, request, submission) for each in found) else [pool]


def _by(pool: Pool, key: str, rest_is_a_group: bool) -> List[Pool]:
    texts = pool.columns.texts(key)
    members = grouped((element, row) for row in pool.rows for element in texts[row].split(","))
    return [pool.only(rows) for name, rows in members.items() if name or rest_is_a_group]


def _seems_to_fit(group: Pool, request: Request, submission: Submission) -> bool:
    """Makes the scheduler's rough test, which adds the group up as one host, even if down."""
    columns, chunks = group.columns, request.chunks
    is_scattered = request.place.arrangement in ("scatter", "vscatter")
    if is_scattered and len(group.rows) < sum(chunk.copies for chunk in chunks):
        return False

    def has(chunk: Chunk) -> bool:
        needs = columns.needs(chunk)
        words = (group.having(k, text).rows for k, text in chunk.terms.items() if k not in needs)
        return all(words) and all(group.total(group.rows, k) >= needs[k] for k in needs)

    totals = submission.totals(chunks)
    return all(group.total(group.rows, k) >= totals[k] for k in totals) and all(map(has, chunks))
