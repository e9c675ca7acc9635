"""A compute capability is an NVIDIA card's version. It decides which compiler targets it runs."""

from ...model.minimums import version_pair
from ...system.hints import List, Optional, Sequence

# A target is major * 10 + minor.
KNOWN_TARGETS = (
    *(30, 32, 35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90),
    *(100, 101, 103, 107, 110, 120, 121),
)
# These share binaries with no other.
TEGRA_TARGETS = (32, 53, 62, 72, 87, 88, 101, 110)
# CUDA 13 has renamed the target of Jetson Thor, so that card answers to both names.
_OTHER_NAME = {101: 110, 110: 101}
FIRST_WITH_SUFFIX = {"": 0, "a": 90, "f": 100}


def target_of(capability: Optional[str]) -> Optional[int]:
    major, minor = version_pair(capability)
    return major * 10 + minor if major and minor < 10 else None


def _runs_binary(card: int, target: int, suffix: str) -> bool:
    if target < FIRST_WITH_SUFFIX[suffix]:
        return False
    if suffix == "a" or target in TEGRA_TARGETS or card in TEGRA_TARGETS:
        return target in (card, _OTHER_NAME.get(card))
    return card // 10 == target // 10 and card >= target


def _runs_ptx(card: int, target: int) -> bool:
    return target <= card or target == _OTHER_NAME.get(card)


def answers(cards: Sequence[int]) -> List[str]:
    """Lists the targets that all of these cards can run, with the oldest card's own first."""
    lowest = min(cards)
    # For a card newer than the table, the earlier minors of its major are taken to exist.
    unlisted = range(max(KNOWN_TARGETS[-1] + 1, lowest // 10 * 10), lowest)
    others = sorted({*unlisted, *KNOWN_TARGETS} - {lowest}, reverse=True)
    binaries, ptx = [], []
    for target in [lowest, *others]:
        for suffix in FIRST_WITH_SUFFIX:
            if all(_runs_binary(card, target, suffix) for card in cards):
                binaries.append(f"sm_{target}{suffix}")
        if all(_runs_ptx(card, target) for card in cards):
            ptx.append(f"compute_{target}")
    return binaries + ptx
