"""Finds the simplest conditions that pick some hosts and not others.

A set of hosts is a whole number, with a bit for each. A wrong host costs 1, so a term that costs
more is added only if it puts at least two hosts right. That is how one mislabelled host is told
from a rule.
"""

from typing import Dict, Iterator, List, NamedTuple, Tuple

from ...requests.spelling import ALL_OF
from .traits import GPU, Trait

_MOST_TERMS, _MOST_CONDITIONS, _BEAM = 4, 12, 5
_FURTHER_TERM = 0.35
_ALL_BUT = 1.3  # A rule with only an "unless" takes in whatever is bought next.


class Term(NamedTuple):
    trait: Trait
    is_wanted: bool  # False for one under `unless`.
    hosts: int  # Those that pass it.
    cost: float
    cost_as_first: float


class Condition(NamedTuple):
    terms: Tuple[Term, ...]
    hosts: int
    cost: float

    def takes(self, term: Term) -> bool:
        """Says whether the term can stand beside those that the condition has."""
        if not (self.terms or term.is_wanted) and term.trait.subject() == GPU:
            return False  # "Not a V100" alone would take in every host that has no GPU.
        same = (k for k in self.terms if k.trait.key == term.trait.key)
        if term.is_wanted and term.trait.key not in ALL_OF:
            return not any(each.is_wanted or each.trait == term.trait for each in same)
        return all(each.trait != term.trait for each in same)

    def extended(self, term: Term) -> "Condition":
        is_first = term.is_wanted and not any(each.is_wanted for each in self.terms)
        further = _FURTHER_TERM if self.terms and term.cost > 0 else 0
        further += 0 if self.terms or term.is_wanted else _ALL_BUT
        cost = (term.cost_as_first if is_first else term.cost) + further
        return Condition((*self.terms, term), self.hosts & term.hosts, self.cost + cost)


class Cover(NamedTuple):
    conditions: List[Condition]  # Any one of them picks a host.
    hosts: int
    cost: float  # That of the wrong hosts is in it.

    def has_exceptions(self) -> bool:
        return any(not term.is_wanted for each in self.conditions for term in each.terms)


def size(hosts: int) -> int:
    return bin(hosts).count("1")


def cover(terms: List[Term], wanted: int, unwanted: int) -> Cover:
    """Adds the best condition for the wanted hosts that are left, while that pays."""
    conditions: List[Condition] = []
    picked = 0
    while wanted & ~picked and len(conditions) < _MOST_CONDITIONS:
        found = _candidates(terms, wanted & ~picked, unwanted & ~picked)
        gain, best = max(found, key=lambda pair: pair[0], default=(0, None))
        if best is None or gain <= 0:
            break
        conditions.append(best)
        picked |= best.hosts
    wrong = size(wanted & ~picked) + size(unwanted & picked)
    return Cover(conditions, picked, wrong + sum(each.cost for each in conditions))


def _candidates(terms: List[Term], wanted: int, unwanted: int) -> Iterator[Tuple[float, Condition]]:
    """Yields conditions with their gain. Only the most promising get a further term."""
    terms = [each for each in terms if each.hosts & wanted]
    beam = [Condition((), wanted | unwanted, 0)]
    for _ in range(_MOST_TERMS):
        promising: Dict[int, Tuple[float, Condition]] = {}
        for condition in beam:
            barred = condition.hosts & unwanted
            for term in terms:
                is_idle = condition.terms and term.cost > 0 and not barred & ~term.hosts
                if is_idle or not (condition.hosts & term.hosts & wanted and condition.takes(term)):
                    continue
                longer = condition.extended(term)
                right, wrong = size(longer.hosts & wanted), size(barred & term.hosts)
                yield right - wrong - longer.cost, longer
                promise = right * right / (right + wrong) - longer.cost / 2
                if promise > promising.get(longer.hosts, (-1e9,))[0]:
                    promising[longer.hosts] = (promise, longer)
        ranked = sorted(promising.values(), key=lambda pair: -pair[0])
        beam = [condition for _, condition in ranked[:_BEAM]]
