"""Reads a request as people type it, and writes it as PBS's scheduler can judge it.

    typed                        for PBS
    gpu_model=A100               gpu_model=a100:ngpus=1
    gpu_mem=40GB:ngpus=2         gpu_mem_min=40gb:ngpus=2
    os=el8|el9:host=^n[01-04]    discovery_match=host~^n[01-04]/os~el8|el9

What no published value can express becomes a word, which the server's hook sets on the vnodes that
satisfy it. The submit hook and `match` both go by this module.
"""

import re
from typing import Callable, Dict, List, Optional, Sequence, Set, Tuple

from ..discovery.catalogue import DERIVED
from ..model import packed, values
from ..model.conditions import NO_VALUE, NOT, read_choice
from ..model.minimums import GPU_MEMORY_LIMIT_GIB, SPEC_LIMIT
from ..model.resources import MATCH, NGPUS, ByName
from ..model.values import NUMBERS
from ..pbs import node_sets
from ..pbs.select_spec import AND, add_term, join, term, unquote
from ..system.errors import JobError
from .matching import HOST, VNODE, WORD_LIMIT, Askable, Survey, Term, Vocabulary
from .reading import TOO_LONG, Reader, is_an_expression, refusal
from .select_advice import Defaults, Terms, has_gpus, parse

HAS_A_VALUE = NOT + values.NEUTRAL[values.STRING]
# The server does nothing else while it reads a request's different values, so they have a limit.
_TEXT_LIMIT = 8192
# Gives the defaults of each queue that the job can end up in. That costs time, so it is a function.
Queues = Callable[[], Sequence[Defaults]]


class Vnodes:
    """What the vnodes have. The submit hook has a kind of its own, which can take a fresh look."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey

    def words(self, name: str) -> Set[str]:
        return self.survey.words.get(name, set())

    def fresh(self) -> Optional[Survey]:
        """Return a survey of this moment, or None if nothing can be told of the vnodes."""
        return self.survey

    def recent(self) -> Optional[Survey]:
        """Do the same, but let the survey be some seconds old."""
        return self.fresh()


def unpacked(terms: Terms) -> Terms:
    """Return the terms with those of a word of `discovery_match` in its place."""
    typed: Terms = {}
    for name, text in terms.items():
        if name.lower() != MATCH.name:
            add_term(typed, name, text)
            continue
        for word in unquote(text).split(AND):
            inner = packed.split(word)
            if not inner:
                raise JobError(f"{term(name, word[:100])} is no word of the hook's; leave it out")
            for inner_name, inner_text in inner:
                add_term(typed, inner_name, inner_text)
    return typed


def as_typed(job: Terms) -> Terms:
    """Return a job's `-l` values with every word unpacked, also in its select."""
    typed = unpacked(job)
    if MATCH.name in job.get("select", "").lower():
        chunks = [chunk._replace(terms=unpacked(chunk.terms)) for chunk in parse(job["select"])]
        typed["select"] = join(chunks)
    return typed


class Translator:
    def __init__(self, vocabulary: Vocabulary, vnodes: Vnodes) -> None:
        self.vocabulary = vocabulary
        self.vnodes = vnodes
        self.reader = Reader(vocabulary.outline, vnodes.words, vnodes.fresh)
        self.is_a_trial = vocabulary.outline.settings.log_only

    def concerns(self, terms: Terms) -> bool:
        """Say whether any term could need translating. Those of most jobs cannot."""
        return any(name in self.vocabulary.by_name or name.lower() == MATCH.name for name in terms)

    def is_an_expression(self, name: str, text: str) -> bool:
        askable = self.vocabulary.get(name)
        return askable is not None and askable.holds_words() and is_an_expression(name, text)

    # What the request means.

    def meaning(
        self, chunks: List[Terms], group: str, has_a_select: bool, queues: Queues
    ) -> List[Terms]:
        """Return each chunk with every term in its one spelling, and with what the job implies.

        `group` is what `place=group=` names. Raises JobError, with the spelling that would work.
        """
        chunks = self._understood([self.unpacked(terms) for terms in chunks])
        self._add_gpus(chunks, has_a_select, queues)
        self._add_location(chunks, group)
        return chunks

    def unpacked(self, terms: Terms) -> Terms:
        """Unpack a word. Anyone can type one, so it must hold only what could have been packed."""
        for name, text in terms.items():
            if name.lower() != MATCH.name:
                continue
            for inner_name in unpacked({name: text}):
                if self.vocabulary.get(inner_name) is None:
                    cause = f"{inner_name[:100]} is not a resource that can be asked for in it"
                    raise refusal(name, text, f"{cause}; submit the job anew without it")
        return unpacked(terms)

    def _understood(self, chunks: List[Terms]) -> List[Terms]:
        different = {item for terms in chunks for item in terms.items() if self._takes_time(*item)}
        if sum(len(text) for _, text in different) > _TEXT_LIMIT:
            raise JobError(f"the request's values are past the limit of {_TEXT_LIMIT} characters")
        spellings: Dict[Term, List[str]] = {}
        return [self._spelt(terms, spellings) for terms in chunks]

    def _takes_time(self, name: str, text: str) -> bool:
        if name.lower() in (HOST, VNODE):  # A select can list thousands of them.
            return is_an_expression(name, text)
        return name in self.vocabulary.by_name

    def _spelt(self, terms: Terms, spellings: Dict[Term, List[str]]) -> Terms:
        spelt: Terms = {}
        for name, text in terms.items():
            askable = self.vocabulary.get(name)
            if askable is None:
                spelt[name] = text
                continue
            if (name, text) not in spellings:
                spellings[name, text] = self.reader.read(askable, text)
            for part in spellings[name, text]:
                add_term(spelt, askable.resource.name, part)
        return spelt

    def _add_gpus(self, chunks: List[Terms], has_a_select: bool, queues: Queues) -> None:
        """Give a GPU to each chunk that asks for a card, if nothing says how many the job gets."""
        counters = self.vocabulary.counters
        if NGPUS not in counters or self.is_a_trial:
            return
        if any(counter in ByName(terms) for terms in chunks for counter in counters):
            return
        cards = [self._card_in(terms) for terms in chunks]
        counted = {card for card in set(cards) if card and self._is_counted(card)}
        if not counted or self._defaults_give_a_number(has_a_select, queues):
            return
        for terms, card in zip(chunks, cards):
            if card in counted:
                terms[NGPUS] = "1"

    def _card_in(self, terms: Terms) -> Tuple[Term, ...]:
        card = [(name, text) for name, text in each_term(terms) if self.vocabulary.is_a_card(name)]
        return tuple((name, text) for name, text in card if not _asks_for_nothing(text))

    def _defaults_give_a_number(self, has_a_select: bool, queues: Queues) -> bool:
        counters = self.vocabulary.counters
        defaults = [ByName(queue.for_chunks(has_a_select)) for queue in queues()]
        if not all(any(name in given for name in counters) for given in defaults):
            return False
        # Routing would leave a job with no number in the first queue, which may give it none.
        return len({has_gpus(given, False, counters) for given in defaults}) == 1

    def _is_counted(self, card: Sequence[Term]) -> bool:
        if any(self._counting(card, self.vnodes.survey)):
            return True
        now = self.vnodes.recent() or Survey()
        counting = self._counting(card, now) or self._counting(card, self.vnodes.survey)
        # The job may be waiting for a card that no host has yet.
        return any(counting or [counts for _, counts in (*now.cards, *self.vnodes.survey.cards)])

    def _counting(self, card: Sequence[Term], survey: Survey) -> List[bool]:
        """Say for each kind of host with such a card whether it counts `ngpus`."""
        return [counts for host, counts in survey.cards if self.vocabulary.satisfies(host, card)]

    def _add_location(self, chunks: List[Terms], group: str) -> None:
        """Keep the job off hosts with no value for its group. PBS takes them all for one group."""
        askable = self.vocabulary.get(group)
        if askable is None or not askable.resource.is_place or self.is_a_trial:
            return
        name = askable.resource.name
        if askable.is_packed:
            raise JobError(f"place=group={name} cannot work, as this site does not publish {name}")
        for terms in chunks:
            terms.setdefault(name, HAS_A_VALUE)

    # How PBS must be asked.

    def for_pbs(self, terms: Terms, has_a_select: bool, queues: Queues) -> Terms:
        """Return a chunk of `meaning` in terms that the scheduler can judge. Raises JobError."""
        plain: Terms = {}
        rest: List[Term] = []
        for name, text in terms.items():
            askable = self.vocabulary.get(name)
            if askable is None:
                plain[name] = text
                continue
            for wanted in text.split(AND):
                published = self._as_published(askable, wanted, has_a_select, queues)
                if published and plain.get(published[0], published[1]) == published[1]:
                    plain[published[0]] = published[1]
                else:
                    rest.append((name, wanted))
        for name in [name for name in terms if name not in plain]:
            plain.update(self._against_defaults(name, terms[name], has_a_select, queues))
        if rest:
            plain[MATCH.name] = _word_for(rest)
        return plain

    def check_defaults(self, terms: Terms, has_a_select: bool, queues: Queues) -> None:
        """Raise JobError if a queue's default would contradict the word of a translated chunk."""
        for name, text in unpacked(terms).items():
            if name not in terms and name in self.vocabulary.by_name:
                self._against_defaults(name, text, has_a_select, queues)

    def _as_published(
        self, askable: Askable, wanted: str, has_a_select: bool, queues: Queues
    ) -> Optional[Term]:
        """Return the term of a published value that says the same, if there is one."""
        resource = askable.resource
        name = resource.name
        if resource.kind not in NUMBERS:
            is_literal = not is_an_expression(name, wanted) or wanted in self.vnodes.words(name)
            return (name, wanted) if is_literal and not askable.is_packed else None
        if self.is_a_trial or _asks_for_nothing(wanted):
            return name, wanted
        # One chunk uses a number up only once, and the queue must see it to hold it to its limit.
        could_stay = not askable.is_packed and not has_a_select
        if could_stay and any(name in ByName(queue.limits) for queue in queues()):
            return name, wanted
        return self._as_a_minimum(askable, wanted)

    def _as_a_minimum(self, askable: Askable, wanted: str) -> Optional[Term]:
        source = askable.resource.id
        most = {"gpu_mem": GPU_MEMORY_LIMIT_GIB, "spec": SPEC_LIMIT}.get(source, 0)
        whole = re.fullmatch("([0-9]+)gb" if source == "gpu_mem" else "([0-9]+)", wanted)
        if not whole or int(whole.group(1)) > most:
            return None
        (minimum_id,) = [key for key, (origin, _) in DERIVED.items() if origin == source]
        minimum = self.vocabulary.with_id(minimum_id)
        if minimum is None or minimum.is_packed or minimum.is_narrowed:
            return None
        # A host that the hook leaves alone can have the number by hand, and has no minimums.
        outline = self.vocabulary.outline
        overridden = outline.overridden
        is_left_alone = None in overridden.get(source, []) or minimum_id in overridden
        if outline.is_rolling_out or outline.leaves_hosts_out or is_left_alone:
            return None
        return minimum.resource.name, wanted

    def _against_defaults(self, name: str, text: str, has_a_select: bool, queues: Queues) -> Terms:
        """PBS gives a chunk the default of each resource that it no longer names. Head that off."""
        askable = self.vocabulary.by_name[name]
        for queue in queues():
            default = ByName(queue.for_chunks(has_a_select)).get(name)
            if default is None:
                continue
            if askable.resource.kind in NUMBERS:
                return {name: values.NEUTRAL[askable.resource.kind]}
            if not self.vocabulary.satisfies({name: default}, each_term({name: text})):
                cause = f"PBS would add the queue's default, {term(name, default)}"
                raise refusal(name, text, f"{cause}; ask for one value, or use another queue")
        return {}


def each_term(terms: Terms) -> List[Term]:
    """List the terms, with one for each value of a resource that is named more than once."""
    return [(name, part) for name, text in terms.items() for part in text.split(AND)]


def _asks_for_nothing(text: str) -> bool:
    return text in NO_VALUE or bool(re.fullmatch(r"0+(\.0*)?[a-zA-Z]{0,2}", text))


def _word_for(terms: List[Term]) -> str:
    word = packed.join(sorted(set(terms)))
    if len(word) > WORD_LIMIT:
        raise JobError(f"a chunk's choices are past {TOO_LONG}")
    hosts = [read_choice(text).words for name, text in terms if name in (HOST, VNODE)]
    try:
        node_sets.count(host for choice in hosts for host in choice)
    except ValueError as error:
        raise JobError(f"a chunk's choices of hosts cannot be taken: {error}") from None
    if not re.fullmatch(r"[\w.%~/|^\[\]-]+", word, re.ASCII):
        raise JobError(f"{word[:100]} has a character that no choice can have; ask for one value")
    return word
