"""Works out which NVIDIA cards and drivers run a program."""

import re
from typing import FrozenSet, List, NamedTuple, Optional, Set, Tuple

from ...model.minimums import OLDEST_CUDA_MAJOR
from ...system.errors import CommandError
from ..wording import abridge
from .cards import ALL_CARDS, KNOWN_CARDS, Cards, cards_for, fewest_targets, in_order
from .fatbin import NO_VERSION, Fatbin, Version
from .files import NVIDIA_LIBRARY, File
from .needs import Needs
from .pytorch import Torch

# These libraries have CUDA's major version in their names. The others count for themselves.
_VERSIONED = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc)\.so\.([0-9]{1,2})(?:\.([0-9]))?\b")
# The oldest card that each major version's own libraries support.
_OLDEST_CARDS = {10: 30, 11: 35, 12: 50, 13: 75}


class Code(NamedTuple):
    """Kernels that a card must be able to run, from a binary or from PTX."""

    owner: str
    targets: FrozenSet[str]
    binary_cards: Cards
    ptx_cards: Cards
    toolkit: Version


def add_needs(needs: Needs, files: List[File], names: List[str], torch: Optional[Torch]) -> None:
    """`names` are those of all the files, and of all the libraries that they need."""
    codes = []
    for file in files:
        codes += _codes_in(file, needs)
    if torch and torch.targets and not torch.is_hip:
        binaries = frozenset(target for target in torch.targets if target.startswith("sm_"))
        ptx_cards = cards_for(torch.targets - binaries)
        codes.append(Code(torch.name, torch.targets, cards_for(binaries), ptx_cards, torch.cuda))
    vendor_names = [name for name in names if NVIDIA_LIBRARY.match(name) or name == "libcuda.so.1"]
    has_fatbins = any(file.fatbins or file.relocatable for file in files)
    if not (codes or vendor_names or has_fatbins):
        return
    runtime, why = _runtime(files, names, codes)
    if codes:
        driver, why = _add_cards(needs, list(dict.fromkeys(codes)), runtime, why)
    else:
        driver = runtime
        _add_any_card(needs, runtime)
    if runtime == NO_VERSION:
        needs.doubt("It does not say which CUDA it was built with, so add cuda_min.")
    if driver != NO_VERSION:
        major, minor = max(driver, (OLDEST_CUDA_MAJOR, 0))
        needs.add("cuda_min", f"{major}.{minor}", why)
    if codes and not torch and any(not name.startswith("libcudart") for name in vendor_names):
        needs.doubt("NVIDIA's own libraries are taken to support the same cards.")


def _codes_in(file: File, needs: Needs) -> List[Code]:
    codes = []
    relinked = _relinked(file)
    # An object file has not been through the device linker.
    for fatbin in dict.fromkeys(file.fatbins or file.relocatable):
        if _is_stub(fatbin, file):
            continue
        targets = fatbin.binaries | fatbin.ptx
        if not targets:
            needs.doubt(f"{file.name} has CUDA code that is neither binary nor PTX.")
            continue
        ptx_cards = cards_for(fatbin.ptx)
        toolkit = fatbin.toolkit
        if fatbin.is_linked and file.relocatable and not fatbin.ptx:
            ptx_cards = relinked.ptx_cards
            targets |= relinked.targets
            toolkit = max(toolkit, relinked.toolkit)
        codes.append(Code(file.name, targets, cards_for(fatbin.binaries), ptx_cards, toolkit))
    return codes


def _relinked(file: File) -> Code:
    """With -rdc, the driver can link the program anew if each part has PTX for the card."""
    cards = ALL_CARDS
    targets: Set[str] = set()
    toolkit = NO_VERSION
    for part in set(file.relocatable):
        cards &= cards_for(part.ptx)
        targets |= part.ptx
        toolkit = max(toolkit, part.toolkit)
    return Code(file.name, frozenset(targets), frozenset(), cards, toolkit)


def _is_stub(fatbin: Fatbin, file: File) -> bool:
    """nvcc links an empty fatbin into each program. It has no PTX, and no card needs to run it."""
    if fatbin.is_linked and fatbin.is_opaque:
        return not file.relocatable
    return fatbin.is_empty


def _runtime(files: List[File], names: List[str], codes: List[Code]) -> Tuple[Version, str]:
    """Return the driver that the program's binaries and runtime need, and the reason."""
    versions = [(code.toolkit, f"{code.owner} is built with") for code in codes]
    for file in files:
        # Even a stub tells the version of a static runtime.
        versions += [(fatbin.toolkit, f"{file.name} is built with") for fatbin in file.fatbins]
    for name in names:
        library = _VERSIONED.match(name)
        if library:
            version = (int(library[1]), int(library[2] or 0))
            versions.append((version, f"{library[0]} is part of"))
    (major, minor), subject = max(versions, key=lambda pair: pair[0], default=(NO_VERSION, ""))
    if major >= 11:  # Since then, any driver of the same major version will do.
        return (major, 0), f"{subject} CUDA {major}"
    return (major, minor), f"{subject} CUDA {major}.{minor}"


def _add_cards(needs: Needs, codes: List[Code], driver: Version, why: str) -> Tuple[Version, str]:
    """Add gpu_cap. Return the driver that those cards need, and the reason."""
    cards = ALL_CARDS
    binary_cards = ALL_CARDS
    named: Set[str] = set()
    for code in codes:
        cards &= code.binary_cards | code.ptx_cards
        binary_cards &= code.binary_cards
        named |= code.targets
    jit_driver, jit_why = driver, why
    for code in codes:
        if cards - code.binary_cards and code.toolkit > jit_driver:
            jit_driver = code.toolkit
            jit_why = f"the driver must compile PTX that is as new as this, in {code.owner}"
    if jit_driver > driver and binary_cards and not (cards - binary_cards) & KNOWN_CARDS:
        # The PTX serves only cards of the future, which are not worth a newer driver on all.
        cards = binary_cards
    elif jit_driver > driver:
        if binary_cards:
            targets = "|".join(fewest_targets(binary_cards, named))
            major, minor = driver
            jit_why += f"; cuda_min={major}.{minor} will do with gpu_cap={targets}"
        driver, why = jit_driver, jit_why
    parts = [f"{code.owner} has code for {' '.join(in_order(code.targets))}" for code in codes]
    evidence = abridge(list(dict.fromkeys(parts)), 4)
    chosen = fewest_targets(cards, named)
    if not chosen:
        raise CommandError(f"no GPU runs all of the program's kernels: {evidence}")
    needs.add("gpu_cap", "|".join(chosen), evidence)
    if any((code.binary_cards | code.ptx_cards) & KNOWN_CARDS - cards for code in codes):
        needs.doubt("Other cards run some of its kernels, which may be all that it uses on them.")
    return driver, why


def _add_any_card(needs: Needs, runtime: Version) -> None:
    major = runtime[0]
    oldest = _OLDEST_CARDS.get(min(major, max(_OLDEST_CARDS)))
    if oldest:
        needs.add("gpu_cap", f"compute_{oldest}", f"CUDA {major} supports no older card")
    else:
        needs.add("gpu_vendor", "nvidia", "it uses CUDA")
    needs.doubt("No kernels of its own were found. Those that it loads may need a newer card.")
