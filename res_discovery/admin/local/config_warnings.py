"""Finds what is valid in a config, but probably not what was meant. No hook spends time on it."""

import functools
import re
from collections import defaultdict
from typing import Any, Dict, Iterator, List, Pattern, Sequence, Set, Tuple

from ...config.custom import RULES_LIMIT
from ...config.field import Term
from ...config.file import Config
from ...config.outline import outline_of
from ...config.patterns import compiled, matches_host, time_limit
from ...config.schema import KEYS, Settings
from ...model.conditions import HOSTNAME, Condition, Rule, RuleSet, meets, read_choice, requests_in
from ...model.key import ByHost, HostKey
from ...model.values import ARRAY, STRING
from ...requests import spelling
from ...system.text import safe

_COMPARING_SECONDS = 2
_ANY_HOST = re.compile(r"\^?(\.[*+]\$?|\.)?|\.?\$")
_PLAIN_START = re.compile(r"(?P<anchor>\^?)(?P<text>(([\w-]|\\\.)(?![*?{]))*)(?P<end>\$$)?")
# With one of these, whether a pattern matches depends on the text around the match.
_LOOKS_AROUND = re.compile(r"(?<!\.\*)\$|\\[bBZ]|\(\?[!=<#]")


def warnings_of(config: Config) -> List[str]:
    """Return the warnings that the file alone gives cause for."""
    warnings = list(config.top.context.warnings)
    try:
        with time_limit(_COMPARING_SECONDS, TimeoutError()):
            for key in KEYS:
                # Where all matches add up, none can hide another.
                if isinstance(key, HostKey) and not isinstance(key.default, (list, bool)):
                    warnings.extend(_covered_patterns(key, config.by_host(key)))
            overridden = outline_of(config).overridden
            for term in config.top.context.terms:
                warnings.extend(_of_term(term, config.shared, overridden))
            for name, source in config.shared.custom.items():
                if source.rules:
                    warnings.extend(_of_rules(name, source.rules))
            warnings.extend(_of_pools(config.shared.gpu.pools))
    except TimeoutError:  # `Config.for_host` reports a pattern that is too slow.
        pass
    return list(dict.fromkeys(warnings))


# The order of host patterns. The first match wins, and tools that sort keys put `^n` before `^n1`.


def _covered_patterns(key: HostKey[Any], by_host: ByHost) -> Iterator[str]:
    """Warn of each pattern whose hosts would get another value if it stood first."""
    earlier: ByHost = []
    for pattern, value in by_host:
        values = []
        for wide, its_value in earlier:
            if not covers(wide, pattern):
                continue
            values.append(its_value)
            if key.choose([*values, value]) != key.choose([value, *values]):
                hidden = f'"{wide.pattern}" hides "{pattern.pattern}"'
                yield f"{key.path}: {hidden}, as the first match wins; put the narrower one first"
                break
        # One host's name hides no other pattern, and a site may list thousands.
        if not re.fullmatch(r"\^[\w-]+\$", pattern.pattern):
            earlier.append((pattern, value))


def covers(wide: Pattern[str], narrow: Pattern[str]) -> bool:
    """Say whether `wide` surely matches every host that `narrow` does. In doubt, say no."""
    if _ANY_HOST.fullmatch(wide.pattern):
        return True
    if narrow.flags & ~wide.flags:
        return False
    choices = re.split(r"\|(?![^(]*\))", narrow.pattern)
    return all(_covers_choice(wide, choice) for choice in choices)


def _covers_choice(wide: Pattern[str], choice: str) -> bool:
    rest = choice[len(wide.pattern) :]
    if choice.startswith(wide.pattern) and not rest.startswith(("*", "?", "{")):
        return True
    start = next(_PLAIN_START.finditer(choice))
    text = start["text"].replace("\\", "")
    if start["anchor"] and start["end"]:
        return matches_host(wide, text)
    if _LOOKS_AROUND.search(wide.pattern):
        return False
    if start["anchor"]:
        return bool(wide.search(text))
    # Without an anchor, the text can stand further on in a name, where ^ does not match.
    return bool(wide.search(" " + text, 1))


def hidden_patterns(config: Config, hosts: Sequence[str]) -> List[str]:
    """Warn of each pattern that matches some of these hosts, and wins on none of them."""
    covered = [host for host in hosts if not config.excludes(host)]
    ratings = [(pattern, {"spec": rating}) for pattern, rating in config.by_host(Settings.spec)]
    warnings = list(_hidden(Settings.spec.path, ratings, covered))
    for key in (Settings.overrides, Settings.expect):
        by_name = []
        for pattern, values in config.by_host(key):
            by_name.append((pattern, config.shared.names.named(values)))
        warnings.extend(_hidden(key.path, by_name, covered))
    return warnings


def _hidden(path: str, by_host: ByHost, hosts: Sequence[str]) -> Iterator[str]:
    matched = []
    for pattern, _ in by_host:
        matched.append({host for host in hosts if matches_host(pattern, host)})
    # For each resource and host, the number of the pattern that gives the value.
    winners: Dict[str, Dict[str, int]] = defaultdict(dict)
    for number, (pattern, values) in enumerate(by_host):
        for name, value in values.items():
            winning = {host: winners[name].setdefault(host, number) for host in matched[number]}
            if number in winning.values():
                continue
            for host, earlier in sorted(winning.items()):
                first, its_values = by_host[earlier]
                if its_values[name] == value:
                    continue
                if _is_a_fallback(pattern, matched[number], first, matched[earlier]):
                    continue
                yield (
                    f'{path}: "{pattern.pattern}" gives {name} to no host, because '
                    f'"{first.pattern}" stands before it and also matches {host}. The first match '
                    "wins, so put the narrower pattern first, or remove one"
                )
                break


def _is_a_fallback(
    later: Pattern[str], its_hosts: Set[str], earlier: Pattern[str], earlier_hosts: Set[str]
) -> bool:
    """Say whether `later` is a wider pattern after a narrower one, which waits for new hosts."""
    if its_hosts == earlier_hosts:
        return covers(later, earlier) and not covers(earlier, later)
    return its_hosts > earlier_hosts


# Conditions and rules that can never have the effect that was meant.


def _of_term(term: Term, settings: Settings, overridden: Dict[str, List[Any]]) -> Iterator[str]:
    """Warn of a term that no host can meet."""
    resource = settings.names.by_id[term.resource.id]  # This one has the words of its rules.
    path = term.field.path
    if not term.wanted or resource.kind not in (STRING, ARRAY):
        return
    if re.search(r"[!*?<>~&]", str(term.wanted)):
        yield f"{path}: it has no such operator; write a|b for any of them, or ^a|b for none"
        return
    # The config itself can give a resource any word.
    written = [*overridden.get(resource.id, ()), *(resource.rule_words or ())]
    given = [safe(word) for word in written if isinstance(word, str)]
    requests = requests_in(resource.id, resource.kind, term.wanted)
    named = [word for request in requests for word in read_choice(request).words]
    has_a_mistake = False
    for word in [word for word in named if word not in given]:
        mistake = spelling.of_resource(resource, word)
        if mistake:
            has_a_mistake = True
            yield f"{path}: no host can have {word}; {mistake}".rstrip("; ")
    words = [word for word in requests if word in named and word not in given]
    if not has_a_mistake and spelling.implied_by(resource.id, words) is None:
        remedy = "a list means all of them; for any one, write a|b"
        yield f"{path}: no host can have {' and '.join(words)}, and {remedy}"


def _of_rules(name: str, rule_set: RuleSet) -> Iterator[str]:
    """Warn of each rule that can never apply, because of its `unless` or of an earlier rule."""
    rules, kinds = rule_set.rules, rule_set.inputs
    for number, rule in enumerate(rules):
        path = f"custom.{name}.rules[{number}]"
        if _all_imply(rule.when, rule.unless, kinds):
            yield f'{path}: it never applies, as its "unless" holds wherever its "if" does'
            continue
        if rule_set.kind == ARRAY:  # Every rule that applies adds to it.
            continue
        rivals = _rivals(rule, rules[:number], kinds)
        taken = [condition for rival in rivals for condition in rules[rival].when]
        if not _all_imply(rule.when, taken, kinds):
            continue
        for rival in rivals:
            if any(_all_imply([condition], rules[rival].when, kinds) for condition in rule.when):
                remedy = "as the first rule that applies wins; put the narrower one first"
                yield f"{path}: rules[{rival}] hides it, {remedy}"
                break


def _rivals(rule: Rule, earlier: List[Rule], kinds: Dict[str, str]) -> List[int]:
    """Number the earlier rules that ask for no other word, and exclude no other host."""
    words: Set[str] = set()
    for condition in rule.when:
        for resource_id in condition.keys() - {HOSTNAME}:
            words |= _implied_by(resource_id, tuple(condition[resource_id]))
    with_words = [resource_id for resource_id, kind in kinds.items() if kind in (STRING, ARRAY)]
    rivals = []
    for number, other in enumerate(earlier):
        for condition in other.when:
            if all(words.issuperset(condition.get(name, ())) for name in with_words):
                if _all_imply(other.unless, rule.unless, kinds):
                    rivals.append(number)
                break
    return rivals


def _of_pools(pools: Dict[str, RuleSet]) -> Iterator[str]:
    """Warn of a pool that takes every GPU, or all those of another pool."""
    conditions, kinds = [], {}
    for name, pool in pools.items():
        kinds.update(pool.inputs)
        conditions += [(name, rule.when[0]) for rule in pool.rules if not rule.unless]
    for name, wide in conditions:
        path = f"gpu.pools.{name}"
        if not wide:
            yield f"{path}: its condition is empty, so it takes every GPU from ngpus"
        for other, narrow in conditions:
            if other != name and _implies(narrow, wide, kinds):
                yield f"{path}: it also takes the GPUs of {other}, so no job would get those"


@functools.lru_cache(maxsize=RULES_LIMIT)
def _implied_by(resource_id: str, words: Tuple[str, ...]) -> Set[str]:
    return spelling.implied_by(resource_id, list(words)) or set(words)


def _all_imply(narrow: List[Condition], wide: List[Condition], kinds: Dict[str, str]) -> bool:
    """Say whether a host that meets any of `narrow` surely meets one of `wide`."""
    return all(any(_implies(one, other, kinds) for other in wide) for one in narrow)


def _implies(one: Condition, other: Condition, kinds: Dict[str, str]) -> bool:
    """Say whether every host that meets `one` surely meets `other`."""
    if not other.keys() <= one.keys():
        return False
    for name, requests in other.items():
        if name == HOSTNAME:
            if not covers(compiled(requests[0]), compiled(one[name][0])):
                return False
            continue
        assured = _implied_by(name, tuple(one[name]))
        if kinds[name] in (STRING, ARRAY):
            if not assured.issuperset(requests):
                return False
            continue
        for request in requests:
            if not any(meets(kinds[name], value, request) for value in assured):
                return False
    return True
