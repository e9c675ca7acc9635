"""An array lists every request that a host meets, so one word implies others: zen4 implies zen3."""

from typing import Callable, Dict, Iterable, List, Optional, Set

from ..model import minimums
from ..model.values import SIZE, parse
from ..probes import cpu_targets
from ..probes.gpu import capability
from ..probes.gpu.models import PROFILE, names_in, with_profile
from . import spelling


def _lineage(target: str) -> List[str]:
    return [target, *cpu_targets.ancestors(target)]


def _each(value_for: Callable[[str], List[str]]) -> Callable[[List[str]], Iterable[List[str]]]:
    return lambda words: map(value_for, words)


def _models(words: List[str]) -> Iterable[List[str]]:
    """Any card may be cut into slices of a profile that stands among the words."""
    cards = [[word, *names_in(word)] for word in words]
    profiles = [k for names in cards for k in names if PROFILE.fullmatch(k)]
    whole = [names for names in cards if not PROFILE.search(names[-1])]
    return [*cards, *(with_profile(names, profile) for names in whole for profile in profiles)]


# For each resource, the values that a host with these words might have.
_VALUES: Dict[str, Callable[[List[str]], Iterable[List[str]]]] = {
    "cpu_arch": lambda _: map(_lineage, cpu_targets.targets()),
    "gpu_cap": lambda _: (capability.answers([card]) for card in capability.KNOWN_TARGETS),
    "gpu_model": _models,
    "gpu_mem_min": _each(lambda word: minimums.gpu_memories(int(str(parse(SIZE, word))))),
    "cuda_min": _each(minimums.cuda_versions),
    "glibc_min": _each(minimums.glibc_versions),
    "spec_min": _each(lambda word: minimums.ratings(float(word))),
}


def by(origin: str, words: List[str]) -> Optional[Set[str]]:
    """Gives what every host with all these words has. None means that no host has them all."""
    is_odd = not words or any(k == "None" or spelling.check(origin, k) for k in words)
    if is_odd or origin not in _VALUES:
        return set(words)
    values = [set(value) for value in _VALUES[origin](words)]
    if not set(words) <= set().union(*values):  # It is newer than our tables.
        return set(words)
    possible = [value for value in values if value.issuperset(words)]
    return set.intersection(*possible) if possible else None
