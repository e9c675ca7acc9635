"""Finds the host patterns that the order of the config's keys has put out of effect.

The first pattern that matches wins, and tools that sort keys put `^node` before `^node1`.
"""

from collections import defaultdict
from typing import Dict, Iterator, List, Pattern, Sequence, Set

from ..discovery.settings import OVERRIDES
from ..health.keys import EXPECT
from ..model.key import Rules
from ..model.patterns import covers, matches_host
from ..probes.spec import RATING
from .file import Config


def hidden_patterns(config: Config, hosts: Sequence[str]) -> List[str]:
    """Describes each pattern that matches some hosts, wins on none, and would change a value."""
    covered = [host for host in hosts if not config.excludes(host)]
    ratings = [(pattern, {"spec": rating}) for pattern, rating in config.rules[RATING.setting]]
    return [
        *_hidden(RATING.path, ratings, covered),
        *_hidden(OVERRIDES.path, config.rules[OVERRIDES.setting], covered),
        *_hidden(EXPECT.path, config.rules[EXPECT.setting], covered),
    ]


def _hidden(path: str, rules: Rules, hosts: Sequence[str]) -> Iterator[str]:
    matched = [{host for host in hosts if matches_host(pattern, host)} for pattern, _ in rules]
    # For each resource and host, the number of the rule that gives the value.
    winners: Dict[str, Dict[str, int]] = defaultdict(dict)
    for number, (pattern, values) in enumerate(rules):
        for name, value in values.items():
            winning = {host: winners[name].setdefault(host, number) for host in matched[number]}
            if number in winning.values():
                continue
            for host, earlier in sorted(winning.items()):
                first, its_values = rules[earlier]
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
    """A wider pattern after narrower ones is in the right order, and waits for new hosts."""
    if its_hosts == earlier_hosts:
        return covers(later, earlier) and not covers(earlier, later)
    return its_hosts > earlier_hosts
