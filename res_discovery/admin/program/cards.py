"""Converts between compiler targets and the NVIDIA cards that run them. A card is 86 for 8.6."""

import functools
import re
from typing import Dict, FrozenSet, Iterable, List, Set, Tuple

from ...probes.gpu.naming import KNOWN_TARGETS, answers

Cards = FrozenSet[int]

# Cards that do not exist count too: they are what tells `sm_90a` from `sm_90`.
ALL_CARDS = frozenset(range(KNOWN_TARGETS[0], 310))
KNOWN_CARDS = frozenset(KNOWN_TARGETS)


@functools.lru_cache(maxsize=None)
def _cards_by_target() -> Dict[str, Set[int]]:
    """Ask what each card's host would publish, so that the two can never disagree."""
    cards: Dict[str, Set[int]] = {}
    for card in ALL_CARDS:
        for target in answers([card]):
            cards.setdefault(target, set()).add(card)
    return cards


@functools.lru_cache(maxsize=1024)
def cards_for(targets: FrozenSet[str]) -> Cards:
    """Return the cards that run any of the targets."""
    cards: Set[int] = set()
    for target in targets:
        if target.endswith(("a", "f")):
            # Such PTX runs only where the binary of that name does.
            target = target.replace("compute_", "sm_")
        elif target.startswith("compute_") and _number(target) < KNOWN_TARGETS[0]:
            return ALL_CARDS
        cards.update(_cards_by_target().get(target, ()))
    return frozenset(cards)


def fewest_targets(cards: Cards, named: Iterable[str]) -> List[str]:
    """Choose targets that only these cards run, from those that the program has `named` if it can.

    Their owner knows those. Others are needed where two source files' targets overlap in part.
    """
    candidates = in_order(named)
    targets = _widest(cards, candidates)
    if cards_for(frozenset(targets)) == cards:
        return targets
    for number in KNOWN_TARGETS:
        candidates += [f"sm_{number}", f"compute_{number}", f"sm_{number}a"]
    return _widest(cards, candidates)


def _widest(cards: Cards, candidates: List[str]) -> List[str]:
    """Keep the targets that only these cards run, but none that another one covers."""
    chosen: Dict[Cards, str] = {}
    for target in candidates:
        runners = frozenset(_cards_by_target().get(target, ()))
        if runners and runners <= cards:
            chosen.setdefault(runners, target)
    widest = []
    for runners, target in chosen.items():
        if not any(runners < others for others in chosen):
            widest.append(target)
    return in_order(widest)


def in_order(targets: Iterable[str]) -> List[str]:
    return sorted(set(targets), key=_rank)


def _rank(target: str) -> Tuple[bool, int, str]:
    return target.startswith("compute_"), _number(target), target


def _number(target: str) -> int:
    return int(re.sub("[^0-9]", "", target) or 0)
