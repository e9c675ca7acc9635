"""Drafts the rules that give back a resource's hand-set values, from the hosts' hardware."""

from collections import Counter, defaultdict
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from ...model.conditions import meets, requests_in
from ...model.resources import Resource
from ...model.values import ARRAY, BOOLEAN, FLOAT, LONG, STRING, parse
from . import traits
from .model import grouped
from .rule_inputs import Facts
from .rule_search import Condition, Cover, Term, cover, size
from .traits import Meaning, Trait

# Like hosts count as this many at most, so that a large kind does not drown a small one.
_MOST_VOTES = 5
_WRONG_SHARE = 0.25
_COST_OF_ONE_TERM = 1.5
# A word that is no rule's may have this many hosts, and still be a slip.
FEW = 2
Rule = Dict[str, Any]


class Kind(NamedTuple):
    """These are hosts with the same traits."""

    size: int
    bits: int


class Hardware:
    """The hosts by kind, and the kinds that have each trait."""

    def __init__(self, facts: Dict[str, Facts], known: Dict[str, Resource]) -> None:
        """`known` has each fact that a rule may read, by its key."""
        self.known = known
        alike = grouped(
            (tuple(traits.of_value(key, each[key]) for key in known), host)
            for host, each in facts.items()
        )
        self.kinds: Dict[Kind, List[str]] = {}
        start = 0
        for hosts in alike.values():
            votes = min(len(hosts), _MOST_VOTES)
            self.kinds[Kind(len(hosts), (2**votes - 1) << start)] = hosts
            start += votes
        self.everything = 2**start - 1
        samples = [(facts[hosts[0]], kind.bits) for kind, hosts in self.kinds.items()]
        self._by_element: Dict[str, Dict[str, int]] = {key: defaultdict(int) for key in known}
        for sample, bits in samples:
            for key in known:
                for element in sample[key].split(","):
                    self._by_element[key][element] |= bits
        found = {trait for kind in alike for of_a_fact in kind for trait in of_a_fact}
        ordered = sorted(found, key=lambda each: (each.key, str(each.wanted), each.cost))
        having = {
            # One host's CPU target that is another's ancestor is a little less apt.
            trait._replace(cost=trait.cost + 0.1 * len(dearer)): self._kinds_with(trait)
            for trait, *dearer in grouped(((k.key, k.wanted), k) for k in ordered).values()
        }
        # Of two that do as well, the search takes the first, which had better be the narrower.
        self.having = dict(sorted(having.items(), key=lambda pair: size(pair[1])))
        self.by_name = grouped((name, trait) for trait in self.having for name in trait.names)

    def _kinds_with(self, trait: Trait) -> int:
        kind, by_element = self.known[trait.key].kind, self._by_element[trait.key]
        request = requests_in(trait.key, kind, parse(kind, str(trait.wanted)))[0]
        if kind in (ARRAY, STRING):
            return by_element.get(request, 0)
        return sum(bits for text, bits in by_element.items() if meets(kind, text, request))


class _Word:
    """One value or element of the resource, with the kinds that mostly have it or lack it."""

    def __init__(self, name: str, text: str, counts: Dict[Kind, int], hardware: Hardware) -> None:
        self.text, self.counts, self.hardware = text, counts, hardware
        self.meaning = Meaning(name, text, hardware.by_name)
        named = 0
        for trait in self.meaning.named:
            named |= hardware.having[trait]
        tied = sum(kind.bits for kind, n in counts.items() if 2 * n == kind.size)
        most = sum(kind.bits for kind, n in counts.items() if 2 * n > kind.size)
        self.wanted, self.unwanted = most | (tied & named), hardware.everything & ~(most | tied)

    def explained(self, taken: int = 0) -> Optional[Cover]:
        """Finds its conditions, if hardware explains it. Earlier rules have the `taken` hosts."""
        wanted, unwanted = self.wanted & ~taken, self.unwanted & ~taken
        if not self._is_near(wanted):
            return None
        plain = self._plainly(wanted, unwanted)
        if plain and (unwanted or not taken or self.meaning.named):
            return plain
        terms = self._terms(wanted | unwanted, self.hardware.having)
        # One search would take the single term that covers most, however odd.
        tries = [[k for k in terms if k.trait in self.meaning.named], terms]
        tries.append([k for k in terms if k.trait.key == "gpu_model" and k.is_wanted])
        tries.append([k for k in terms if k.trait.key == "cpu_arch"])
        covers = [cover(each, wanted, unwanted) for each in tries]
        if taken and not self.meaning.is_of_people:
            covers.append(Cover([Condition((), ~taken, 0)], ~taken, 1.05 + size(unwanted)))
        best = min(covers, key=lambda each: each.cost)
        return best if self._is_near(best.hosts & ~taken) else None

    def _plainly(self, wanted: int, unwanted: int) -> Optional[Cover]:
        """Finds an exact cover that no `unless` could better, from the word's own hosts' traits.

        That spares most words the full search, whose cost grows with the number of kinds.
        """
        if self.meaning.is_negation:
            return None
        own = {trait: hosts for trait, hosts in self.hardware.having.items() if hosts & wanted}
        terms = [term for term in self._terms(wanted | unwanted, own) if term.is_wanted]
        found = cover(terms, wanted, unwanted)
        is_exact = found.hosts & (wanted | unwanted) == wanted
        limit = 0 if self.meaning.named else _COST_OF_ONE_TERM
        return found if is_exact and found.cost <= limit else None

    def _is_near(self, picked: int) -> bool:
        """Says whether those hosts are the word's, but for a few mistakes."""
        right = sum(n for kind, n in self.counts.items() if kind.bits & picked)
        total = sum(self.counts.values())
        hosts = sum(k.size for k in self.hardware.kinds if k.bits & picked) if right else 0
        wrong = hosts + total - 2 * right
        is_close = wrong <= max(FEW, total * _WRONG_SHARE)
        return 0 < right >= wrong and (is_close or bool(self.meaning.named))

    def _terms(self, judged: int, having: Dict[Trait, int]) -> List[Term]:
        meaning, terms = self.meaning, []
        is_named = meaning.named and not meaning.is_negation
        for trait, hosts in having.items():
            if hosts & judged == judged and not (meaning.is_related(trait) or meaning.is_negation):
                continue  # It is true of every host, and only by chance of the word's.
            for is_wanted, cost in meaning.costs(trait).items():
                # That a V100 is called A100 is sooner a mistake than a second meaning.
                as_first = cost + 1 if is_named and trait not in meaning.named else cost
                terms.append(Term(trait, is_wanted, hosts if is_wanted else ~hosts, cost, as_first))
        return terms


def draft(
    name: str, kind: str, words_of: Dict[str, List[str]], hardware: Hardware
) -> Tuple[List[Rule], List[str]]:
    """Gives the rules, and the words that they explain. `words_of` has each host's words."""
    kinds = hardware.kinds.items()
    pairs = ((word, each) for each, hosts in kinds for host in hosts for word in words_of[host])
    counts = {word: Counter(of_hosts) for word, of_hosts in grouped(pairs).items()}
    words = [
        _Word(name, text, found, hardware)
        for text, found in counts.items()
        if any(2 * n >= k.size for k, n in found.items()) and (kind == ARRAY or "," not in text)
    ]
    if kind == ARRAY:
        covers = {word.text: word.explained() for word in words}
        found = {text: each for text, each in covers.items() if each}
    else:
        found = _in_order(words)
        # Where most values are no hardware's, the rest fit by chance.
        if 2 * sum(sum(counts[k].values()) for k in found) < sum(map(len, words_of.values())):
            found = {k.text: found[k.text] for k in words if k.text in found and k.meaning.named}
    return _rules(kind, found, hardware.known), list(found)


def _in_order(words: List[_Word]) -> Dict[str, Cover]:
    """The first rule that applies wins, so a word that would need `unless` waits for others."""
    found: Dict[str, Cover] = {}
    taken = 0
    while True:
        covers = ((word.text, word.explained(taken)) for word in words if word.text not in found)
        ready = [(text, each) for text, each in covers if each]
        if not ready:
            return found
        plain = [pair for pair in ready if not pair[1].has_exceptions()]
        chosen = plain or [min(ready, key=lambda pair: pair[1].cost)]
        for text, each in sorted(chosen, key=lambda pair: size(pair[1].hosts & ~taken)):
            found[text] = each
        for _, each in chosen:
            taken |= each.hosts


def _rules(kind: str, covers: Dict[str, Cover], known: Dict[str, Resource]) -> List[Rule]:
    rules: List[Rule] = []
    for word, each in covers.items():
        written = [_written(condition, known) for condition in each.conditions]
        for same in grouped((str(unless), (wanted, unless)) for wanted, unless in written).values():
            sides = {"if": [wanted for wanted, _ in same if wanted], "unless": same[0][1]}
            rule = {k: side[0] if len(side) == 1 else side for k, side in sides.items() if side}
            twin = next(
                (k for k in rules if kind == ARRAY and k == {**rule, "then": k["then"]}), None
            )
            if twin:
                twin["then"].append(word)
            else:
                rules.append({**rule, "then": as_then(kind, word)})
    return rules


def as_then(kind: str, word: str) -> Any:
    if kind == ARRAY:
        return [word]
    return parse(kind, word) if kind in (BOOLEAN, LONG, FLOAT) else word


def _written(condition: Condition, known: Dict[str, Resource]) -> Tuple[Rule, List[Rule]]:
    """Gives the condition's `if`, and the list for its `unless`."""
    terms = sorted(condition.terms, key=lambda each: each.trait.cost)
    pairs = [(each.is_wanted, known[each.trait.key].name, each.trait.wanted) for each in terms]
    wanted = grouped((name, value) for is_wanted, name, value in pairs if is_wanted)
    unless = [{name: value} for is_wanted, name, value in pairs if not is_wanted]
    return {k: each[0] if len(each) == 1 else each for k, each in wanted.items()}, unless
