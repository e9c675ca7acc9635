"""The periodic hook's part in expressions: which words are needed, and which vnodes get them."""

import contextlib
import re
import time
from typing import Any, Dict, List, NamedTuple, Optional, Set, Tuple

from ..model import packed
from ..model.conditions import NO_VALUE
from ..model.resources import MATCH
from ..pbs.select_spec import group_in
from ..requests.matching import WORD_LIMIT, Values, Vocabulary
from .words import TOTAL_LIMIT, Need, Notes

# The submit hook notes a word before the server has the job.
_ARRIVAL_SECONDS = 20
# A word that no job needs stays for so long, since the next job often asks for the same.
LINGER_SECONDS = 600
# All jobs are searched for words for at most this share of the time.
_SEARCH_SHARE = 0.02
_IN_A_SELECT = re.compile(rf"(?i)\b{MATCH.name}=[\"']?([^:+\"']+)")


class Words(NamedTuple):
    """What the periodic hook remembers of the words."""

    # Each word on the vnodes, with the time since when nothing has needed it, or else 0.
    idle_since: Dict[str, float] = {}
    # For each word and user, a job that needs it. While that job lives, no search is needed.
    witnesses: Dict[Tuple[str, str], str] = {}
    next_search: float = 0.0


def live_words(pbs: Any, notes: Notes, last: Optional[Words], on_vnodes: Set[str]) -> Words:
    """Return the words that the vnodes should have. `last` is None if the record has been lost."""
    now = time.time()
    needs = notes.read()
    known = last or Words()
    idle_since = {**dict.fromkeys(on_vnodes, now), **known.idle_since}
    words = known._replace(idle_since=_with_needs(idle_since, set(needs), now))

    old = [need for need, noted in needs.items() if now - noted > _ARRIVAL_SECONDS]
    is_in_doubt = not all(_still_needs(pbs, words.witnesses.get(need), need.word) for need in old)
    # A word is dropped only after a search, since a job can have one that was never noted.
    if not (last is None or is_in_doubt or _to_drop(words, now)) or now < words.next_search:
        return words

    witnesses = _search(pbs)
    next_search = now + (time.time() - now) / _SEARCH_SHARE
    for need, noted in notes.read().items():
        if need not in witnesses and now - noted > _ARRIVAL_SECONDS:
            notes.remove(need)
    for need in witnesses.keys() - needs.keys():
        with contextlib.suppress(OSError):  # Without its note, the word is found by each search.
            notes.write(need)
    idle_since = _with_needs(words.idle_since, {*notes.read(), *witnesses}, now)
    words = Words(
        idle_since, {(need.word, need.user): witnesses[need] for need in witnesses}, next_search
    )
    for word in _to_drop(words, now):
        del idle_since[word]
    return words


def _with_needs(idle_since: Dict[str, float], needs: Set[Need], now: float) -> Dict[str, float]:
    words = {word: since or now for word, since in idle_since.items()}
    words.update((need.word, 0.0) for need in needs)
    return words


def _to_drop(words: Words, now: float) -> List[str]:
    """List the words that have been idle for long enough, or whose room is needed."""
    idle = sorted((since, word) for word, since in words.idle_since.items() if since)
    too_many = len(words.idle_since) - TOTAL_LIMIT
    return [
        word
        for rank, (since, word) in enumerate(idle)
        if rank < too_many or now - since > LINGER_SECONDS
    ]


def _still_needs(pbs: Any, witness: Optional[str], word: str) -> bool:
    if witness is None:
        return False
    if not witness[0].isdigit():
        return witness in (pbs.event().resv_list or {})
    job = pbs.server().job(witness)
    return job is not None and not _has_ended(pbs, job) and word in _words_in(job.schedselect)


def _words_in(select: Any) -> List[str]:
    found = _IN_A_SELECT.findall(str(select))
    return [word for word in found if len(word) <= WORD_LIMIT and packed.split(word)]


def _has_ended(pbs: Any, job: Any) -> bool:
    return job.job_state in (pbs.JOB_STATE_FINISHED, pbs.JOB_STATE_MOVED, pbs.JOB_STATE_EXPIRED)


def _search(pbs: Any) -> Dict[Need, str]:
    """Find a job or reservation for each need. This is a copy of the server, so nobody waits."""
    requests = []
    for name, reservation in (pbs.event().resv_list or {}).items():
        requests.append((name, reservation.Reserve_Owner, reservation.Resource_List["select"]))
    for job in pbs.server().jobs():
        if not _has_ended(pbs, job):  # A job that runs can be requeued.
            requests.append((job.id, job.Job_Owner, job.schedselect))
    witnesses = {}
    for name, owner, select in requests:
        for word in _words_in(select):
            witnesses[Need(word, str(owner).partition("@")[0])] = str(name)
    return witnesses


def words_of(text: str) -> Set[str]:
    return set(text.split(",")) - NO_VALUE


def wanted(
    views: Dict[str, Values], words: List[str], vocabulary: Vocabulary
) -> Dict[str, Set[str]]:
    """Return for each vnode the words that it satisfies."""
    by_vnode: Dict[str, Set[str]] = {name: set() for name in views}
    # Most vnodes are alike in what a word reads, and many words read the same.
    kinds: Dict[Tuple[str, ...], List[List[str]]] = {}
    for word in words:
        terms = packed.split(word)
        if not terms:
            continue
        read = tuple(vocabulary.inputs_of(name for name, _ in terms))
        if read not in kinds:
            kinds[read] = _alike(views, read)
        for names in kinds[read]:
            if vocabulary.satisfies(views[names[0]], terms):
                for name in names:
                    by_vnode[name].add(word)
    return by_vnode


def _alike(views: Dict[str, Values], read: Tuple[str, ...]) -> List[List[str]]:
    """Group the vnodes that have the same values of these resources."""
    groups: Dict[Tuple[Optional[str], ...], List[str]] = {}
    for name, view in views.items():
        groups.setdefault(tuple(map(view.get, read)), []).append(name)
    return list(groups.values())


def default_groups(server: Any) -> List[str]:
    """Name what the default `place` of the server or of some queue groups by."""
    places = [owner.resources_default["place"] for owner in (server, *server.queues())]
    return sorted({group_in(str(place)) for place in places} - {""})
