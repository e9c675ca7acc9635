"""Works out which AMD cards run a program."""

from typing import FrozenSet, List, Optional, Set, Tuple

from ...system.errors import CommandError
from ..wording import abridge
from .files import AMD_LIBRARY, File
from .needs import Needs
from .pytorch import Torch

# LLVM's generic targets. A host lists only its card's own.
_GENERIC = {
    "gfx9-generic": "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c",
    "gfx9-4-generic": "gfx942 gfx950",
    "gfx10-1-generic": "gfx1010 gfx1011 gfx1012 gfx1013",
    "gfx10-3-generic": "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036",
    "gfx11-generic": "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152",
    "gfx12-generic": "gfx1200 gfx1201",
}


def add_needs(needs: Needs, files: List[File], names: List[str], torch: Optional[Torch]) -> None:
    """`names` are those of all the files, and of all the libraries that they need."""
    codes: List[Tuple[str, FrozenSet[str]]] = []
    if torch and torch.is_hip:
        codes.append((torch.name, torch.targets))
    for file in files:
        for targets in dict.fromkeys(file.bundles):
            if targets:
                codes.append((file.name, targets))
            else:
                needs.doubt(f"{file.name} has HIP code that is compressed, or names no card.")
    if codes:
        _add_cards(needs, codes)
    elif any(file.bundles for file in files) or any(AMD_LIBRARY.match(name) for name in names):
        needs.add("gpu_vendor", "amd", "it uses HIP")
        needs.doubt("Which AMD cards it is built for could not be read, so add gpu_cap.")
    else:
        return
    needs.doubt("Whether a host's AMD driver suits the program's ROCm is not checked.")


def _add_cards(needs: Needs, codes: List[Tuple[str, FrozenSet[str]]]) -> None:
    cards = set.intersection(*[_cards_for(targets) for _, targets in codes])
    parts = [f"{owner} has code for {' '.join(sorted(targets))}" for owner, targets in codes]
    evidence = abridge(parts, 4)
    if not cards:
        raise CommandError(f"no GPU runs all of the program's kernels: {evidence}")
    needs.add("gpu_cap", "|".join(sorted(cards, key=lambda card: (len(card), card))), evidence)
    if any(":" in target for _, targets in codes for target in targets):
        needs.doubt("Some of its code is for one xnack or sramecc mode, which no host publishes.")


def _cards_for(targets: FrozenSet[str]) -> Set[str]:
    cards = set()
    for target in targets:
        name = target.partition(":")[0]
        if name.endswith("-generic"):
            cards.update(_GENERIC.get(name, "").split())
        else:
            cards.add(name)
    return cards
