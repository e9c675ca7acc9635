"""The submit hook's step that translates a request, and notes the words that it then needs."""

import re
from typing import List, Optional, Set

from ...discovery.catalogue import DERIVED
from ...model.resources import MATCH, ByName
from ...pbs import select_spec
from ...requests import select_advice
from ...requests.select_advice import Defaults, Terms
from ...requests.translation import Translator
from .event import Event
from .rewriting import Rewrite


class Translation:
    """Translates one request. `stored` has the `-l` values of the job that a qalter changes."""

    def __init__(self, event: Event, translator: Translator, stored: Terms) -> None:
        self.event = event
        self.translator = translator
        self.stored = stored
        self.asked = event.asked()
        self.words: Set[str] = set()
        self._queues: Optional[List[Defaults]] = None

    def queues(self) -> List[Defaults]:
        if self._queues is None:
            self._queues = self.event.destinations({**self.stored, **self.asked})
        return self._queues

    def group(self) -> str:
        place = self.asked.get("place") or self.stored.get("place", "")
        group = re.search(r"group=([\w-]+)", place)
        return group.group(1) if group else ""

    def _for_pbs(self, chunks: List[Terms], has_a_select: bool) -> List[Terms]:
        meant = self.translator.meaning(chunks, self.group(), has_a_select, self.queues)
        written = [self.translator.for_pbs(terms, has_a_select, self.queues) for terms in meant]
        self.words.update(terms[MATCH.name] for terms in written if MATCH.name in terms)
        return written

    def of_select(self, select: str) -> Optional[Rewrite]:
        chunks = select_advice.parse(select)
        written = self._for_pbs([chunk.terms for chunk in chunks], has_a_select=True)
        chunks = [chunk._replace(terms=terms) for chunk, terms in zip(chunks, written)]
        if chunks == select_advice.parse(self.asked.get("select")):
            return None  # Its owner's own text stays.
        return Rewrite({"select": select_spec.join(chunks)})

    def of_plain_job(self, earlier: Terms) -> Optional[Rewrite]:
        """Translate a job with no select. `earlier` is what it asked for before a qalter."""
        replaced = ByName(self.asked)
        for name in self.asked:
            replaced.update(dict.fromkeys(minimums_of(name, self.translator), ""))
        kept = {name: text for name, text in earlier.items() if name not in replaced}
        (written,) = self._for_pbs([{**kept, **self.asked}], has_a_select=False)
        added = {name: text for name, text in written.items() if self.asked.get(name) != text}
        removed = [name for name in {**earlier, **self.asked} if name not in ByName(written)]
        if self.event.is_qalter and self.event.had_a_word() and MATCH.name not in written:
            removed.append(MATCH.name)
        return Rewrite(added, removed) if added or removed else None


def minimums_of(name: str, translator: Translator) -> List[str]:
    """Name in lower case the array that a request for this number may have become."""
    vocabulary = translator.vocabulary
    askable = vocabulary.get(name)
    if askable is None or askable.holds_words():
        return []
    ids = [key for key, (source, _) in DERIVED.items() if source == askable.resource.id]
    return [each.resource.name.lower() for each in map(vocabulary.with_id, ids) if each]
