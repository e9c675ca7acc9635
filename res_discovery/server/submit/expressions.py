"""The submit hook's step that translates a request, and finds the words that it then needs."""

from typing import List, Optional, Set

from ...discovery.catalogue import DERIVED
from ...model.resources import MATCH, ByName
from ...pbs.select_spec import Chunk, group_in
from ...requests import select_advice
from ...requests.select_advice import Defaults, Terms
from ...requests.translation import HAS_A_VALUE, Translator
from .event import Event
from .rewriting import Rewrite, Rewriter, StoredJob
from .vnodes import KnownVnodes


class Translation:
    """Translates one request. It changes nothing, but says what must change."""

    def __init__(
        self, event: Event, translator: Translator, rewriter: Rewriter, vnodes: KnownVnodes
    ) -> None:
        self.event = event
        self.translator = translator
        self.rewriter = rewriter
        self.vnodes = vnodes
        self.asked = event.asked()
        self.chunks = select_advice.parse(self.asked.get("select"))
        # The `-l` values of the job that a qalter changes.
        self.stored: Terms = {}
        self.words: Set[str] = set()
        self._queues: Optional[List[Defaults]] = None

    def rewrite(self) -> Optional[Rewrite]:
        if self.event.is_qalter:
            return self._of_a_qalter()
        if "nodes" in self.asked:
            return None  # Whatever needs translating has been moved into a select.
        if not self._names_anything() and not self._may_get_a_default_group():
            return None
        self.vnodes.begin(self.event.pbs)
        if "select" in self.asked:
            return self._of_select(self.chunks)
        return self._of_plain_job({})

    def _names_anything(self) -> bool:
        if any(self.translator.concerns(chunk.terms) for chunk in self.chunks):
            return True
        return self.translator.concerns(self.asked) or "group=" in self.asked.get("place", "")

    def _may_get_a_default_group(self) -> bool:
        if "place" in self.asked or not _are_several(self.chunks):
            return False
        self.vnodes.begin(self.event.pbs)
        return any(map(self._is_a_published_place, self.vnodes.default_groups))

    def _of_a_qalter(self) -> Optional[Rewrite]:
        unset = dict.fromkeys(self.event.unset(), "")
        changes_the_placing = "select" in self.asked or "place" in self.asked
        if not changes_the_placing and not self.translator.concerns({**unset, **self.asked}):
            return None
        self.vnodes.begin(self.event.pbs)
        self.stored = self.event.before_qalter(self.translator)
        if "select" in self.asked:
            rewrite = self._of_select(self.chunks) or Rewrite({})
            if self.event.had_a_word():  # Its terms have been moved into the select.
                return Rewrite(rewrite.added, [MATCH.name])
            return rewrite
        if "nodes" in self.asked:
            return None
        job = stored_job(self.stored, self.event, self.rewriter)
        if job.is_plain:
            return self._of_plain_job(job.outside)
        if unset or group_in(self.asked.get("place", "")) or self._former_group():
            return self._of_stored_select(job)
        return None

    def queues(self) -> List[Defaults]:
        if self._queues is None:
            self._queues = self.event.destinations({**self.stored, **self.asked})
        return self._queues

    # `place=group=`.

    def _group(self) -> str:
        """Name the location for which each of the job's hosts must have a value."""
        place = self.asked.get("place") or self.stored.get("place", "")
        group = group_in(place)
        if not place and self._may_get_a_default_group():
            group = self._default_group()
        # A reservation gets its hosts at once, so it need not fear one that comes later.
        if group and self.event.is_reservation and self.vnodes.all_have(group):
            return ""
        return group

    def _default_group(self) -> str:
        groups = {group_in(queue.copied.get("place", "")) for queue in self.queues()}
        places = list(filter(self._is_a_published_place, groups))
        return places[0] if len(places) == 1 else ""

    def _is_a_published_place(self, name: str) -> bool:
        askable = self.translator.vocabulary.get(name)
        return askable is not None and askable.resource.is_place and not askable.is_packed

    def _former_group(self) -> str:
        """Name the group that a qalter ends."""
        former = group_in(self.stored.get("place", ""))
        if "place" in self.asked and group_in(self.asked["place"]) != former:
            return former
        return ""

    # The chunks.

    def _for_pbs(self, chunks: List[Terms], has_a_select: bool) -> List[Terms]:
        meant = self.translator.meaning(chunks, self._group(), has_a_select, self.queues)
        written = [self.translator.for_pbs(terms, has_a_select, self.queues) for terms in meant]
        self.words.update(terms[MATCH.name] for terms in written if MATCH.name in terms)
        return written

    def _translated(self, chunks: List[Chunk]) -> List[Chunk]:
        written = self._for_pbs([chunk.terms for chunk in chunks], has_a_select=True)
        return [chunk._replace(terms=terms) for chunk, terms in zip(chunks, written)]

    def _of_select(self, chunks: List[Chunk]) -> Optional[Rewrite]:
        translated = self._translated(chunks)
        if translated == chunks:
            return None  # Its owner's own text stays.
        return Rewrite({"select": select_advice.write(translated)})

    def _of_stored_select(self, job: StoredJob) -> Optional[Rewrite]:
        """Write the job's select anew, for a qalter that changes its group or unsets a term."""
        stored = select_advice.parse(job.select)
        unset = self.event.unset()
        kept = [chunk._replace(terms=self._without(unset, chunk.terms)) for chunk in stored]
        translated = self._translated(kept)
        if translated == stored:
            return None
        return Rewrite({"select": select_advice.write(translated)})

    def _of_plain_job(self, earlier: Terms) -> Optional[Rewrite]:
        """Translate a job with no select. `earlier` is what it asked for before a qalter."""
        kept = self._without([*self.asked, *self.event.unset()], earlier)
        (written,) = self._for_pbs([{**kept, **self.asked}], has_a_select=False)
        # PBS does not take its own resources back as text, so those that stay are not set again.
        vocabulary = self.translator.vocabulary
        standing = {name: text for name, text in kept.items() if vocabulary.get(name) is None}
        standing.update(self.asked)
        added = {name: text for name, text in written.items() if standing.get(name) != text}
        removed = [name for name in {**earlier, **self.asked} if name not in ByName(written)]
        if self.event.is_qalter and self.event.had_a_word() and MATCH.name not in written:
            removed.append(MATCH.name)
        return Rewrite(added, removed) if added or removed else None

    def _without(self, named: List[str], earlier: Terms) -> Terms:
        """Drop the terms that stand for these resources, or for a group that the qalter ends."""
        gone = {name.lower() for name in named}.union(minimums_of(named, self.translator))
        kept = {}
        for name, text in earlier.items():
            was_for_the_group = (name, text) == (self._former_group(), HAS_A_VALUE)
            if name.lower() not in gone and not was_for_the_group:
                kept[name] = text
        return kept


def _are_several(chunks: List[Chunk]) -> bool:
    return sum(chunk.copies for chunk in chunks) > 1


def stored_job(stored: Terms, event: Event, rewriter: Rewriter) -> StoredJob:
    return rewriter.stored(stored, event.present_defaults(), event.submit_arguments())


def minimums_of(names: List[str], translator: Translator) -> List[str]:
    """Name in lower case the arrays that requests for these numbers may have become."""
    vocabulary = translator.vocabulary
    numbers = []
    for askable in map(vocabulary.get, names):
        if askable and not askable.holds_words():
            numbers.append(askable.resource.id)
    ids = [key for key, (source, _) in DERIVED.items() if source in numbers]
    return [array.resource.name.lower() for array in map(vocabulary.with_id, ids) if array]
