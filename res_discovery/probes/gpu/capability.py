"""A compute capability is an NVIDIA card's version. It decides which compiler targets it runs."""

from ...base.hints import List, Optional, Sequence
from ...model.minimums import version_pair

# A target is major * 10 + minor.
KNOWN_TARGETS = (
    *(30, 32, 35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90),
    *(100, 103, 107, 110, 120, 121),
)
# These share binaries with no other. CUDA 13 has renamed 101 to 110.
TEGRA_TARGETS = (32, 53, 62, 72, 87, 88, 101)
FIRST_WITH_SUFFIX = {"": 0, "a": 90, "f": 100}


def target_of(capability: Optional[str]) -> Optional[int]:
    major, minor = version_pair(capability)
    return major * 10 + minor if major and minor < 10 else None


def _runs_binary(card: int, target: int, suffix: str) -> bool:
    if target < FIRST_WITH_SUFFIX[suffix]:
        return False
    if suffix == "a" or target in TEGRA_TARGETS or card in TEGRA_TARGETS:
        return card == target
    return card // 10 == target // 10 and card >= target


def answers(cards: Sequence[int]) -> List[str]:
    """Lists the targets that all of these cards can run, with the oldest card's own first."""
    lowest = min(cards)
    # For a card newer than the table, the earlier minors of its major are taken to exist.
    unlisted = range(max(KNOWN_TARGETS[-1] + 1, lowest // 10 * 10), lowest)
    targets = sorted({lowest, *unlisted, *(t for t in KNOWN_TARGETS if t < lowest)}, reverse=True)
    binaries = [
        f"sm_{target}{suffix}"
        for target in targets
        for suffix in FIRST_WITH_SUFFIX
        if all(_runs_binary(card, target, suffix) for card in cards)
    ]
    return binaries + [f"compute_{target}" for target in targets]
