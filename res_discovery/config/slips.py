"""A slip is a condition or a rule that is valid, but can never have the effect that was meant."""

import functools
from typing import Any, Dict, Iterator, List, Set, Tuple

from ..model import patterns
from ..model.conditions import meets, requests_in
from ..model.field import Term
from ..model.resources import Resource
from ..model.site_rules import Condition
from ..model.values import ARRAY, STRING
from ..probes.rules_config import HOSTNAME, RULES_LIMIT
from ..requests import implied, spelling
from ..system.text import safe


def of_terms(
    terms: List[Term], known: Dict[str, Resource], overridden: Dict[str, List[Any]]
) -> Iterator[str]:
    """Warns of each term that no host can meet. An override can give a resource any word."""
    for as_read, wanted, path in terms:
        resource = known.get(as_read.name, as_read)  # With the words that its rules give.
        if not wanted or resource.kind not in (STRING, ARRAY):
            continue
        if spelling.OPERATOR.search(str(wanted)) or "|" in str(wanted):
            yield f'{path}: it has no operators; for OR give a list of conditions, for NOT "unless"'
            continue
        requests = requests_in(resource.name, resource.kind, wanted)
        written = [*overridden.get(resource.name, ()), *(resource.rule_words or ())]
        given = [safe(each) for each in written if isinstance(each, str)]
        words = [each for each in requests if each not in given]
        mistakes = [(word, spelling.of_resource(resource, word)) for word in words]
        for word, mistake in mistakes:
            if mistake:
                yield f"{path}: no host can have {word}; {mistake}".rstrip("; ")
        if not any(each for _, each in mistakes) and implied.by(resource.origin, words) is None:
            remedy = "a list means all of them; for any one, give a list of conditions"
            yield f"{path}: no host can have {' and '.join(words)}, and {remedy}"


def of_rules(name: str, source: Dict[str, Any], known: Dict[str, Resource]) -> Iterator[str]:
    """Warns of each rule that can never apply, because of its `unless` or of an earlier rule."""
    rules = source.get("rules", [])
    origins = {k: known[k].origin if k in known else "" for k in source.get("inputs", ())}

    def implies(narrow: List[Condition], wide: List[Condition]) -> bool:
        kinds = source["inputs"]
        return all(any(_implies(one, other, kinds, origins) for other in wide) for one in narrow)

    for number, rule in enumerate(rules):
        path = f"custom.{name}.rules[{number}]"
        if implies(rule["if"], rule["unless"]):
            yield f'{path}: it never applies, as its "unless" holds wherever its "if" does'
        elif source["type"] != ARRAY:
            earlier = _rivals(rule, rules[:number], source["inputs"], origins)
            stands = [n for n in earlier if implies(rules[n]["unless"], rule["unless"])]
            if implies(rule["if"], [each for n in stands for each in rules[n]["if"]]):
                first = next(
                    n for n in stands if any(implies([k], rules[n]["if"]) for k in rule["if"])
                )
                yield (
                    f"{path}: rules[{first}] hides it, as the first rule that applies wins; "
                    "put the narrower one first"
                )


def _rivals(
    rule: Dict[str, Any], earlier: List[Any], kinds: Dict[str, str], origins: Dict[str, str]
) -> List[int]:
    """Numbers the earlier rules that could hide this one, as they ask for no other word."""
    words: Set[str] = set()
    for condition in rule["if"]:
        for name in condition.keys() - {HOSTNAME}:
            words |= _implied_by(origins[name], tuple(condition[name]))
    of_words = [name for name, kind in kinds.items() if kind in (STRING, ARRAY)]
    found = []
    for number, other in enumerate(earlier):
        for condition in other["if"]:
            if all(words.issuperset(condition.get(name, ())) for name in of_words):
                found.append(number)
                break
    return found


def of_pools(pools: Dict[str, Any], known: Dict[str, Resource]) -> Iterator[str]:
    """Warns of a pool that takes every GPU, or all those of another pool."""
    plain = [
        (k, rule["if"][0])
        for k, pool in pools.items()
        for rule in pool["rules"]
        if not rule["unless"]
    ]
    kinds = {name: kind for pool in pools.values() for name, kind in pool["inputs"].items()}
    origins = {name: known[name].origin if name in known else "" for name in kinds}
    for name, wide in plain:
        if not wide:
            yield f"gpu.pools.{name}: its condition is empty, so it takes every GPU from ngpus"
        for other in (
            k for k, narrow in plain if k != name and _implies(narrow, wide, kinds, origins)
        ):
            yield f"gpu.pools.{name}: it also takes the GPUs of {other}, so no job would get those"


@functools.lru_cache(maxsize=RULES_LIMIT)
def _implied_by(origin: str, words: Tuple[str, ...]) -> Set[str]:
    return implied.by(origin, list(words)) or set(words)


def _implies(
    one: Condition, other: Condition, kinds: Dict[str, str], origins: Dict[str, str]
) -> bool:
    """Says whether every host that meets `one` surely meets `other`."""
    if not other.keys() <= one.keys():
        return False
    for name, requests in other.items():
        if name == HOSTNAME:
            wide, narrow = (patterns.compiled(each[name][0]) for each in (other, one))
            if not patterns.covers(wide, narrow):
                return False
            continue
        least = _implied_by(origins[name], tuple(one[name]))
        if kinds[name] in (STRING, ARRAY):
            if not least.issuperset(requests):
                return False
        elif not all(any(meets(kinds[name], k, request) for k in least) for request in requests):
            return False
    return True
