"""Reads a request as people type it, and writes it as PBS's scheduler can judge it.

    typed                        for PBS
    gpu_model=A100               gpu_model=a100:ngpus=1
    gpu_mem=40GB:ngpus=2         gpu_mem_min=40gb:ngpus=2
    os=el8|el9:host=^n[01-04]    discovery_match=host~^n[01-04]/os~el8|el9

What no published value can express becomes a word, which the server's hook sets on the vnodes that
satisfy it. The submit hook and `match` both go by this module.
"""

import fnmatch
import re
from typing import Callable, List, Optional, Sequence, Set

from ..config.schema import Settings
from ..discovery.catalogue import DERIVED
from ..model import packed, values
from ..model.conditions import NO_VALUE, NOT, OR, Choice, read_choice
from ..model.minimums import GPU_MEMORY_LIMIT_GIB, SPEC_LIMIT
from ..model.resources import MATCH, NGPUS, ByName
from ..model.values import BOOLEAN, GIB, NUMBERS
from ..pbs import node_sets
from ..pbs.select_spec import AND, add_term, join, term, unquote
from ..system.errors import JobError
from . import spelling
from .matching import HOST, VNODE, Askable, Survey, Term, Vocabulary
from .select_advice import Defaults, Terms, parse

WORD_LIMIT = 1024
_HAS_A_VALUE = NOT + values.NEUTRAL[values.STRING]
_OPERATORS = re.compile(r"[\^|,!*?<>&]")
# A comma within the brackets of a range parts no choices.
_COMMA = re.compile(r",(?![0-9,-]*\])")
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
    if MATCH.name in job.get("select", ""):
        chunks = [chunk._replace(terms=unpacked(chunk.terms)) for chunk in parse(job["select"])]
        typed["select"] = join(chunks)
    return typed


class Translator:
    def __init__(self, vocabulary: Vocabulary, vnodes: Vnodes) -> None:
        self.vocabulary = vocabulary
        self.vnodes = vnodes
        config = vocabulary.config
        self.overridden = config.overridden()
        self.is_a_trial = config.shared.log_only
        self.is_rolling_out = self.is_a_trial or bool(config.by_host(Settings.is_included))
        self.leaves_hosts_out = bool(config.by_host(Settings.is_excluded))

    def concerns(self, terms: Terms) -> bool:
        """Say whether any term could need translating. Those of most jobs cannot."""
        return any(name in self.vocabulary.by_name or name == MATCH.name for name in terms)

    def is_an_expression(self, name: str, text: str) -> bool:
        askable = self.vocabulary.get(name)
        return askable is not None and askable.holds_words() and _is_an_expression(name, text)

    # What the request means.

    def meaning(
        self, chunks: List[Terms], group: str, has_a_select: bool, queues: Queues
    ) -> List[Terms]:
        """Return each chunk with every term in its one spelling, and with what the job implies.

        `group` is what `place=group=` names. Raises JobError, with the spelling that would work.
        """
        chunks = [self._understood(unpacked(terms)) for terms in chunks]
        self._add_gpus(chunks, has_a_select, queues)
        self._add_location(chunks, group)
        return chunks

    def _understood(self, terms: Terms) -> Terms:
        understood: Terms = {}
        for name, text in terms.items():
            askable = self.vocabulary.get(name)
            if askable is None:
                understood[name] = text
                continue
            # Outside a select, PBS takes `a=1:a=2` for one value.
            parts = re.split(f"{AND}|:{re.escape(name)}=", unquote(text), flags=re.IGNORECASE)
            for part in dict.fromkeys(self._understand(askable, part) for part in parts):
                add_term(understood, askable.resource.name, part)
        return understood

    def _understand(self, askable: Askable, text: str) -> str:
        name = askable.resource.name
        if not askable.holds_words():
            return self._number_or_truth(askable, text)
        if not _is_an_expression(name, text):
            return self._word(askable, text)
        if text in self.vnodes.words(name):
            return text
        choice = self._choice(askable, text)
        words = dict.fromkeys(self._word(askable, word) for word in choice.words)
        return str(choice._replace(words=sorted(words)))

    def _number_or_truth(self, askable: Askable, text: str) -> str:
        resource = askable.resource
        try:
            value = values.parse(resource.kind, text)
        except ValueError as error:
            advice = " A number means at least." if resource.kind in NUMBERS else ""
            raise _refusal(resource.name, text, f"{error}.{advice}") from None
        if resource.kind == BOOLEAN:
            return str(value)
        if resource.id == "gpu_mem" and 0 < float(str(value)) <= GPU_MEMORY_LIMIT_GIB:
            return f"{value}gb"  # No card has so few bytes.
        if resource.kind == values.SIZE and value and float(str(value)) % GIB == 0:
            return f"{int(str(value)) // GIB}gb"
        return values.to_text(resource.kind, value) if value else text

    def _choice(self, askable: Askable, text: str) -> Choice:
        name = askable.resource.name
        choice = read_choice(_COMMA.sub(OR, text))
        words = [word.strip() for word in choice.words]
        choice = choice._replace(words=words)
        if not all(words):
            raise _refusal(
                name, text, f"a choice is missing; write such as {name}=a|b or {name}=^a"
            )
        if any(re.search(r"[\^!*?<>&]", word) for word in words):
            raise _refusal(name, text, self._how_to_write(name, text, words))
        has_a_comma = bool(_COMMA.search(text))
        if has_a_comma and askable.resource.id in spelling.ALL_OF and not choice.is_negated:
            each = ":".join(term(name, word) for word in words)
            advice = f"write {each} for all of them, or {name}={choice} for any"
            raise _refusal(name, text, f"a comma could mean AND or OR; {advice}")
        if name in (HOST, VNODE):
            try:
                for word in words:
                    node_sets.expand(word)
            except ValueError as error:
                raise _refusal(name, text, str(error)) from None
        return choice

    def _how_to_write(self, name: str, text: str, words: List[str]) -> str:
        bare = [word.lstrip("^!") for word in words]
        if any(re.search("[*?]", word) for word in bare):
            offered = sorted(self.vnodes.words(name))
            meant = [match for word in bare for match in fnmatch.filter(offered, word)]
            example = OR.join(meant[:10]) or ("n[01-04]" if name in (HOST, VNODE) else "a|b")
            negation = NOT if text.startswith(("^", "!")) else ""
            return f"there are no wildcards; write {name}={negation}{example}"
        if any(re.search("[<>&^!]", word) for word in bare):
            return f"write {name}=a|b for any of them, or {name}=^a|b for none"
        return f"write {name}={NOT}{OR.join(bare)} for none of them"

    def _word(self, askable: Askable, word: str) -> str:
        """Return the word as the hosts spell it."""
        resource = askable.resource
        name = resource.name
        if name in (HOST, VNODE) or word in NO_VALUE or word in self.vnodes.words(name):
            return word
        overrides = self.overridden.get(resource.id, [])
        if word in overrides:
            return word
        mistake = spelling.of_resource(resource, word) if askable.is_ours else None
        meant = spelling.only_meaning(resource, word) if mistake else None
        if askable.is_narrowed and meant and meant.startswith("compute_"):
            meant = None
        meant = meant or spelling.same_but_for_case(word, self.vnodes.words(name))
        if not mistake and not meant:
            return word
        now = self.vnodes.fresh()
        if now is None or word in now.words.get(name, ()):  # A site can set any word by hand.
            return word
        if meant:
            return meant
        may_be_set_by_hand = self.is_rolling_out or None in overrides
        if resource.rule_words and self.leaves_hosts_out:
            may_be_set_by_hand = True
        if may_be_set_by_hand or mistake is None:
            return word
        if askable.is_narrowed:
            mistake = spelling.of_one_value(resource.id, mistake)
        raise JobError(f"{term(name, word[:100])} can never match: {mistake}")

    def _add_gpus(self, chunks: List[Terms], has_a_select: bool, queues: Queues) -> None:
        """Give a GPU to each chunk that asks for a card, if nothing says how many the job gets."""
        counters = self.vocabulary.counters
        if NGPUS not in counters or self.is_a_trial:
            return
        if any(counter in ByName(terms) for terms in chunks for counter in counters):
            return
        wanting = [terms for terms in chunks if self._asks_for_a_counted_card(terms)]
        if not wanting:
            return
        defaults = [ByName(queue.for_chunks(has_a_select)) for queue in queues()]
        if defaults and all(any(name in given for name in counters) for given in defaults):
            return
        for terms in wanting:
            terms[NGPUS] = "1"

    def _asks_for_a_counted_card(self, terms: Terms) -> bool:
        card = [(name, text) for name, text in each_term(terms) if self.vocabulary.is_a_card(name)]
        card = [(name, text) for name, text in card if not _asks_for_nothing(text)]
        if not card:
            return False
        if any(self._counting(card, self.vnodes.survey)):
            return True
        now = self.vnodes.fresh() or Survey()
        counting = self._counting(card, now) or self._counting(card, self.vnodes.survey)
        # The job may be waiting for a card that no host has yet.
        return any(counting or [counts for _, counts in (*now.cards, *self.vnodes.survey.cards)])

    def _counting(self, card: List[Term], survey: Survey) -> List[bool]:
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
            terms.setdefault(name, _HAS_A_VALUE)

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

    def _as_published(
        self, askable: Askable, wanted: str, has_a_select: bool, queues: Queues
    ) -> Optional[Term]:
        """Return the term of a published value that says the same, if there is one."""
        resource = askable.resource
        name = resource.name
        if resource.kind not in NUMBERS:
            is_literal = not _is_an_expression(name, wanted) or wanted in self.vnodes.words(name)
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
        is_left_alone = None in self.overridden.get(source, []) or minimum_id in self.overridden
        if self.is_rolling_out or self.leaves_hosts_out or is_left_alone:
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
                raise _refusal(name, text, f"{cause}; ask for one value, or use another queue")
        return {}


def each_term(terms: Terms) -> List[Term]:
    """List the terms, with one for each value of a resource that is named more than once."""
    return [(name, part) for name, text in terms.items() for part in text.split(AND)]


def _is_an_expression(name: str, text: str) -> bool:
    if name.lower() in (HOST, VNODE) and node_sets.RANGE.search(text):
        return True
    return AND in text or bool(_OPERATORS.search(text))


def _asks_for_nothing(text: str) -> bool:
    return text in NO_VALUE or bool(re.fullmatch(r"0+(\.0*)?[a-zA-Z]{0,2}", text))


def _word_for(terms: List[Term]) -> str:
    word = packed.join(sorted(set(terms)))
    if len(word) > WORD_LIMIT:
        limit = f"the limit of {WORD_LIMIT} characters"
        raise JobError(f"a chunk's choices are past {limit}; for hosts, write n[01-99]")
    if not re.fullmatch(r"[\w.%~/|^\[\]-]+", word, re.ASCII):
        raise JobError(f"{word[:100]} has a character that no choice can have; ask for one value")
    return word


def _refusal(name: str, text: str, cause: str) -> JobError:
    return JobError(f"cannot take {term(name, text[:100])}: {cause}")
