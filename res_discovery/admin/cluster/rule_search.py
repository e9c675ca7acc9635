"""Finds the simplest rules that give back a resource's hand-set values from the hosts' hardware.

For each word it looks for conditions that pick the hosts with that word, and no others. A wrong
host costs 1, so a term that costs more is added only if it puts at least two hosts right. That is
how one mislabelled host is told from a rule.
"""

from collections import Counter, defaultdict
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

from ...model.values import ARRAY, BOOLEAN, FLOAT, LONG, parse
from ...requests.spelling import ALL_OF
from ..wording import one_or_list
from .traits import GPU, Hardware, HostBits, Kind, Meaning, Trait, size

# A rule, or a part of one, as the config has it.
Written = Dict[str, Any]

# A word that no rule gives may be on this many hosts, and still be a likely typo.
FEW_HOSTS = 2
_MOST_TERMS = 4
_MOST_CONDITIONS = 12
_BEAM_WIDTH = 5
_SHARE_OF_MISTAKES = 0.25
_COST_OF_ONE_TERM = 1.5
_COST_OF_A_FURTHER_TERM = 0.35
# A rule with only an "unless" takes in whatever is bought next.
_COST_OF_ALL_BUT = 1.3
_COST_OF_ALL_THE_REST = 1.05


def find_rules(
    name: str, kind: str, words_by_host: Dict[str, List[str]], hardware: Hardware
) -> Tuple[List[Written], List[str]]:
    """Return rules for the resource of that name and type, and the words that they explain."""
    counts: Dict[str, Dict[Kind, int]] = defaultdict(Counter)
    for host_kind, hosts in hardware.kinds.items():
        for host in hosts:
            for text in words_by_host[host]:
                counts[text][host_kind] += 1
    words = []
    for text, by_kind in counts.items():
        is_usual_somewhere = any(
            2 * hosts >= host_kind.size for host_kind, hosts in by_kind.items()
        )
        if is_usual_somewhere and (kind == ARRAY or "," not in text):
            words.append(_Word(name, text, by_kind, hardware))

    if kind == ARRAY:
        covers = _covers_of(words)
    else:
        covers = _covers_in_order(words)
        hosts_explained = sum(word.host_count for word in covers)
        hosts_with_a_value = sum(map(len, words_by_host.values()))
        # Where most values are no hardware's, the rest fit by chance.
        if 2 * hosts_explained < hosts_with_a_value:
            covers = {word: covers[word] for word in words if word in covers and word.meaning.named}
    return _written_rules(kind, covers, hardware), [word.text for word in covers]


def as_then(kind: str, word: str) -> Any:
    """Return the word as a rule's `then` has it."""
    if kind == ARRAY:
        return [word]
    if kind in (BOOLEAN, LONG, FLOAT):
        return parse(kind, word)
    return word


# The search for conditions that pick some hosts and not others.


class _Term(NamedTuple):
    trait: Trait
    is_wanted: bool  # False for one under `unless`.
    hosts: HostBits  # Those that pass it.
    cost: float
    cost_as_first: float


class _Condition(NamedTuple):
    terms: Tuple[_Term, ...]
    hosts: HostBits
    cost: float

    def can_take(self, term: _Term) -> bool:
        """Say whether the term can stand beside those that the condition has."""
        if not self.terms and not term.is_wanted and term.trait.subject() == GPU:
            return False  # "Not a V100" alone would take in every host that has no GPU.
        for present in self.terms:
            if present.trait == term.trait:
                return False
            asks_twice = present.trait.fact == term.trait.fact and present.is_wanted
            if asks_twice and term.is_wanted and term.trait.fact not in ALL_OF:
                return False
        return True

    def extended(self, term: _Term) -> "_Condition":
        is_first = term.is_wanted and not any(present.is_wanted for present in self.terms)
        cost = term.cost_as_first if is_first else term.cost
        if self.terms and term.cost > 0:
            cost += _COST_OF_A_FURTHER_TERM
        if not self.terms and not term.is_wanted:
            cost += _COST_OF_ALL_BUT
        return _Condition((*self.terms, term), self.hosts & term.hosts, self.cost + cost)


class _Cover(NamedTuple):
    conditions: List[_Condition]  # Any one of them picks a host.
    hosts: HostBits
    cost: float  # That of the wrong hosts is in it.

    def has_exceptions(self) -> bool:
        terms = [term for condition in self.conditions for term in condition.terms]
        return not all(term.is_wanted for term in terms)


def _cover(terms: List[_Term], wanted: HostBits, unwanted: HostBits) -> _Cover:
    """Add the best condition for the wanted hosts that are left, while that pays."""
    conditions: List[_Condition] = []
    picked = 0
    while wanted & ~picked and len(conditions) < _MOST_CONDITIONS:
        candidates = _candidates(terms, wanted & ~picked, unwanted & ~picked)
        gain, best = max(candidates, key=lambda pair: pair[0], default=(0, None))
        if best is None or gain <= 0:
            break
        conditions.append(best)
        picked |= best.hosts
    wrong = size(wanted & ~picked) + size(unwanted & picked)
    return _Cover(conditions, picked, wrong + sum(condition.cost for condition in conditions))


def _candidates(
    terms: List[_Term], wanted: HostBits, unwanted: HostBits
) -> Iterator[Tuple[float, _Condition]]:
    """Yield conditions with their gain. Only the most promising get a further term."""
    terms = [term for term in terms if term.hosts & wanted]
    beam = [_Condition((), wanted | unwanted, 0)]
    for _ in range(_MOST_TERMS):
        # For each set of hosts, the most promising condition that picks it.
        promising: Dict[HostBits, Tuple[float, _Condition]] = {}
        for condition in beam:
            for longer in _extensions(condition, terms, wanted, unwanted):
                right = size(longer.hosts & wanted)
                wrong = size(longer.hosts & unwanted)
                yield right - wrong - longer.cost, longer
                promise = right * right / (right + wrong) - longer.cost / 2
                if longer.hosts not in promising or promise > promising[longer.hosts][0]:
                    promising[longer.hosts] = (promise, longer)
        ranked = sorted(promising.values(), key=lambda pair: -pair[0])
        beam = [condition for _, condition in ranked[:_BEAM_WIDTH]]


def _extensions(
    condition: _Condition, terms: List[_Term], wanted: HostBits, unwanted: HostBits
) -> Iterator[_Condition]:
    wrongly_picked = condition.hosts & unwanted
    for term in terms:
        drops_a_wrong_host = wrongly_picked & ~term.hosts
        if condition.terms and term.cost > 0 and not drops_a_wrong_host:
            continue
        if condition.hosts & term.hosts & wanted and condition.can_take(term):
            yield condition.extended(term)


# From the words of a resource to their conditions.


class _Word:
    """One value or element of the resource, with the hosts whose kinds mostly have or lack it."""

    def __init__(self, name: str, text: str, counts: Dict[Kind, int], hardware: Hardware) -> None:
        """`counts` says how many hosts of each kind have the word."""
        self.text = text
        self.counts = counts
        self.host_count = sum(counts.values())
        self.hardware = hardware
        self.meaning = Meaning(name, text, hardware)
        named = 0
        for trait in self.meaning.named:
            named |= hardware.hosts_with[trait]
        half_have_it = sum(kind.bits for kind, hosts in counts.items() if 2 * hosts == kind.size)
        most_have_it = sum(kind.bits for kind, hosts in counts.items() if 2 * hosts > kind.size)
        self.wanted = most_have_it | (half_have_it & named)
        self.unwanted = hardware.all_hosts & ~(most_have_it | half_have_it)

    def explain(self, taken: HostBits) -> Optional[_Cover]:
        """Find its conditions, if hardware explains it. Earlier rules have the `taken` hosts."""
        wanted = self.wanted & ~taken
        unwanted = self.unwanted & ~taken
        if not self._is_nearly(wanted):
            return None
        plain = self._plain_cover(wanted, unwanted)
        could_take_the_rest = taken and not unwanted and not self.meaning.named
        if plain and not could_take_the_rest:
            return plain

        terms = self._terms(wanted | unwanted, self.hardware.hosts_with)
        # One search would take the single term that covers most, however odd.
        selections = [
            [term for term in terms if term.trait in self.meaning.named],
            terms,
            [term for term in terms if term.trait.fact == "gpu_model" and term.is_wanted],
            [term for term in terms if term.trait.fact == "cpu_arch"],
        ]
        covers = [_cover(selection, wanted, unwanted) for selection in selections]
        if taken and not self.meaning.is_not_hardware and not self.meaning.names_an_unseen_card:
            the_rest = _Condition((), ~taken, 0)
            covers.append(_Cover([the_rest], ~taken, _COST_OF_ALL_THE_REST + size(unwanted)))
        best = min(covers, key=lambda cover: cover.cost)
        return best if self._is_nearly(best.hosts & ~taken) else None

    def _plain_cover(self, wanted: HostBits, unwanted: HostBits) -> Optional[_Cover]:
        """Find an exact cover that no `unless` could better, from the word's own hosts' traits.

        That spares most words the full search, whose cost grows with the number of kinds.
        """
        if self.meaning.is_negation:
            return None
        own = {trait: hosts for trait, hosts in self.hardware.hosts_with.items() if hosts & wanted}
        terms = [term for term in self._terms(wanted | unwanted, own) if term.is_wanted]
        cover = _cover(terms, wanted, unwanted)
        is_exact = cover.hosts & (wanted | unwanted) == wanted
        most_cost = 0 if self.meaning.named else _COST_OF_ONE_TERM
        return cover if is_exact and cover.cost <= most_cost else None

    def _is_nearly(self, picked: HostBits) -> bool:
        """Say whether those hosts are the word's, but for a few mistakes."""
        right = sum(hosts for kind, hosts in self.counts.items() if kind.bits & picked)
        if not right:
            return False
        picked_count = sum(kind.size for kind in self.hardware.kinds if kind.bits & picked)
        wrong = (picked_count - right) + (self.host_count - right)
        if wrong > right:
            return False
        is_close = wrong <= max(FEW_HOSTS, self.host_count * _SHARE_OF_MISTAKES)
        return is_close or bool(self.meaning.named)

    def _terms(self, judged: HostBits, hosts_with: Dict[Trait, HostBits]) -> List[_Term]:
        meaning = self.meaning
        names_its_hardware = meaning.named and not meaning.is_negation
        terms = []
        for trait, hosts in hosts_with.items():
            is_true_of_all = hosts & judged == judged
            if is_true_of_all and not meaning.is_related(trait) and not meaning.is_negation:
                continue  # It is true of the word's hosts only by chance.
            for is_wanted, cost in meaning.costs(trait).items():
                cost_as_first = cost
                # That a V100 is called A100 is sooner a mistake than a second meaning.
                if names_its_hardware and trait not in meaning.named:
                    cost_as_first += 1
                passing = hosts if is_wanted else ~hosts
                terms.append(_Term(trait, is_wanted, passing, cost, cost_as_first))
        return terms


def _covers_of(words: List[_Word], taken: HostBits = 0) -> Dict[_Word, _Cover]:
    covers = {word: word.explain(taken) for word in words}
    return {word: cover for word, cover in covers.items() if cover}


def _covers_in_order(words: List[_Word]) -> Dict[_Word, _Cover]:
    """Explain the words of a single value, where the first rule that applies wins.

    A word that would need an `unless` waits until others have taken their hosts.
    """
    ordered: Dict[_Word, _Cover] = {}
    taken = 0
    while True:
        ready = _covers_of([word for word in words if word not in ordered], taken)
        if not ready:
            return ordered
        chosen = [word for word in ready if not ready[word].has_exceptions()]
        if not chosen:
            chosen = [min(ready, key=lambda word: ready[word].cost)]
        chosen.sort(key=lambda word: size(ready[word].hosts & ~taken))
        for word in chosen:
            ordered[word] = ready[word]
            taken |= ready[word].hosts


# From conditions to the config.


def _written_rules(kind: str, covers: Dict[_Word, _Cover], hardware: Hardware) -> List[Written]:
    rules: List[Written] = []
    for word, cover in covers.items():
        for conditions in _written_conditions(cover, hardware):
            # The words of an array that have the same conditions share a rule.
            alike = [rule for rule in rules if rule == {**conditions, "then": rule["then"]}]
            if alike and kind == ARRAY:
                alike[0]["then"].append(word.text)
            else:
                rules.append({**conditions, "then": as_then(kind, word.text)})
    return rules


def _written_conditions(cover: _Cover, hardware: Hardware) -> Iterator[Written]:
    """Yield the `if` and `unless` of each rule. Conditions with one `unless` share a rule."""
    alternatives: Dict[Tuple[Tuple[str, Any], ...], List[Written]] = {}
    for condition in cover.conditions:
        wanted = defaultdict(list)
        exceptions = []
        for term in sorted(condition.terms, key=lambda term: term.trait.cost):
            name = hardware.readable[term.trait.fact].name
            if term.is_wanted:
                wanted[name].append(term.trait.wanted)
            else:
                exceptions.append((name, term.trait.wanted))
        of_this_rule = alternatives.setdefault(tuple(exceptions), [])
        if wanted:
            of_this_rule.append({name: one_or_list(values) for name, values in wanted.items()})
    for unless, when in alternatives.items():
        rule: Written = {}
        if when:
            rule["if"] = one_or_list(when)
        if unless:
            rule["unless"] = one_or_list([{name: value} for name, value in unless])
        yield rule
