"""Turns GPU records into resources, with the names that people use for models and for targets.

PBS chooses which GPU a job gets, so a host advertises only what all of its GPUs satisfy.
"""

import re

from ...model.gpus import Gpu
from ...model.minimums import version_pair
from ...model.values import MIB, Value
from ...system.hints import Dict, Iterable, List, Optional, Sequence
from .. import Settings
from .vendors import TARGET_PREFIXES, VENDORS

_BRANDS = {word for vendor in VENDORS for word in (vendor.name, *vendor.brands)}
_FILLER = re.compile(r"\((r|tm)\)|data center gpu|generation")
# A vGPU: the card, letters for its memory or its form, and the profile.
_VIRTUAL = re.compile(r"([a-z]+[0-9]+)(?:dx|x[lms]|[cdlpx])(?:_[0-9]+)?_[0-9]+[abcq](?:me|4)?")
# A vGPU of an RTX card lacks the space in its card's name, and its profile may have no letter.
_VIRTUAL_RTX = re.compile(r"rtx(a?[0-9]+)p?(_ada)?_[0-9]+[abcq]?")
# A MIG profile has the slice's share of the card's engines, and its memory.
PROFILE = re.compile(r"[0-9]+g\.[0-9]+gb")
# After the model number, these make another card, not a variant of the same one.
_DISTINCTIONS = {"ti", "super", "d", "xt", "xtx", "gre", "sff", "ada"}

# A compute capability is an NVIDIA card's version. As a compiler target, it is major * 10 + minor.
KNOWN_TARGETS = (
    *(30, 32, 35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90),
    *(100, 101, 103, 107, 110, 120, 121),
)
# These share binaries with no other.
_TEGRA_TARGETS = (32, 53, 62, 72, 87, 88, 101, 110)
# CUDA 13 has renamed the target of Jetson Thor, so that card answers to both names.
_OTHER_NAME = {101: 110, 110: 101}
# The oldest target that exists with each suffix, as in sm_90a.
FIRST_WITH_SUFFIX = {"": 0, "a": 90, "f": 100}


def resources(cards: Sequence[Gpu]) -> Dict[str, Value]:
    gpus = [gpu for gpu in cards if gpu.slices_mib != []]  # MIG with no slices runs nothing.
    if not gpus:
        return {}
    sizes = []
    for gpu in gpus:
        sizes += gpu.slices_mib or [gpu.memory_mib or 0]
    shared_names = _shared_names(gpus)
    return {
        "gpu_cap": _shared_targets(gpus),
        "gpu_mem": min(sizes) * MIB,
        "gpu_vendor": _shared(gpu.vendor for gpu in gpus),
        "gpu_model": shared_names,
        "gpu_mix": _mix(gpus, shared_names),
        "gpu_count": len(sizes),
        "gpu_sliced": any(gpu.slices_mib for gpu in gpus),
        "gpu_driver": _shared(gpu.driver for gpu in gpus),
        "nvlink_domain": _shared(gpu.nvlink_domain for gpu in gpus),
        "cuda_version": _shared(gpu.cuda for gpu in gpus),
    }


def _shared(values: Iterable[Optional[str]]) -> Optional[str]:
    """Return the value that all have, or None if they differ."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _shared_names(gpus: List[Gpu]) -> List[str]:
    kinds = {(part.name, "".join(part.profiles)) for gpu in gpus for part in gpu.parts()}
    first, *others = sorted(with_profile(model_names(name), profile) for name, profile in kinds)
    return [name for name in first if all(name in names for names in others)]


def _mix(gpus: List[Gpu], shared_names: List[str]) -> List[str]:
    """List the models, the smallest first, if they differ in their short name or their size.

    The server sees no single card, so this is how it learns which pools would part them.
    """
    full_names = []
    for gpu in sorted(gpus, key=lambda gpu: (gpu.memory_mib or 0, gpu.name or "")):
        names = model_names(gpu.name)
        if names and names[0] not in full_names:
            full_names.append(names[0])
    sizes_differ = len({gpu.memory_mib or 0 for gpu in gpus}) > 1
    if not shared_names or (sizes_differ and len(full_names) > 1):
        return full_names
    return []


# Models.


def model_names(name: Optional[str]) -> List[str]:
    """Return a card's full name and then the short ones, such as `a100_sxm4_80gb` and `a100`."""
    plain = _FILLER.sub(" ", (name or "")[:200].lower())
    full_name = "_".join(_words(plain))
    names = [full_name]
    for alternative in plain.split("/"):  # One PCI id can stand for two cards.
        short = _shorten(_words(alternative))
        names.append("_".join(short))
        if len(short) == 2 and re.fullmatch(r"[a-z]+\d+[a-z]*", short[1]):
            names.append(short[1])  # An RTX A6000 is "an A6000".
    virtual = _VIRTUAL.fullmatch(full_name)
    if virtual:
        names.append(virtual[1])
    virtual_rtx = _VIRTUAL_RTX.fullmatch(full_name)
    if virtual_rtx:
        number, ada = virtual_rtx.groups("")
        names += model_names(f"rtx {number}{ada}")
    return list(dict.fromkeys(filter(None, names)))


def _words(text: str) -> List[str]:
    return [word for word in re.findall(r"[a-z0-9]+", text) if word not in _BRANDS]


def _shorten(words: List[str]) -> List[str]:
    """Keep the words up to the model number, and the distinctions that follow it."""
    short = []
    has_number = False
    for word in words:
        if has_number and word not in _DISTINCTIONS:
            break
        short.append(word)
        has_number = has_number or not word.isalpha()
    return short


def profile_in(name: Optional[str]) -> str:
    """Find `3g.71gb` in a name such as `NVIDIA H200 MIG 1c.3g.71gb`, for `Gpu.profiles`."""
    profile = PROFILE.search(name or "")
    return profile[0] if profile else ""


def with_profile(names: List[str], profile: str) -> List[str]:
    """Add a slice's names to its card's: `1g.10gb` and `a100_1g.10gb`."""
    if not profile:
        return names
    if not names:
        return [profile]
    return [*names, profile, f"{names[-1]}_{profile}"]


def names_in(word: str) -> List[str]:
    """Return the names of a card or slice that somebody has called by this word."""
    plain = re.sub(r"([0-9]g)[._]([0-9]+)gb?", r"\1.\2gb", word.lower())
    profile = PROFILE.search(plain)
    if not profile:
        return model_names(word)
    card = plain[: profile.start()].replace("mig", "")
    return with_profile(model_names(card), profile[0])


def is_excluded(settings: Settings, address: str, name: Optional[str]) -> bool:
    """Say whether a pattern of `gpu.exclude` matches the card."""
    for pattern in settings.gpu.exclude:
        labels = [name or "", *model_names(name)]
        # Only a pattern with a colon is tried on addresses, or the A2 would be the card on bus a2.
        if ":" in pattern:
            labels += [address, "0000" + address]  # nvidia-smi prints a longer domain than sysfs.
        if any(re.search(pattern, label, re.IGNORECASE) for label in labels):
            return True
    return False


# Compiler targets.


def _shared_targets(gpus: List[Gpu]) -> List[str]:
    versions = [version_pair(gpu.capability) for gpu in gpus]
    if all(major and minor < 10 for major, minor in versions):
        return answers([major * 10 + minor for major, minor in versions])
    # Another vendor's card runs only its own target.
    target = _shared(gpu.capability for gpu in gpus)
    return [target] if target and target.startswith(TARGET_PREFIXES) else []


def answers(cards: Sequence[int]) -> List[str]:
    """List the targets that all of these NVIDIA cards can run, with the oldest one's own first."""
    lowest = min(cards)
    # For a card newer than the table, the earlier minors of its major are taken to exist.
    unlisted = range(max(KNOWN_TARGETS[-1] + 1, lowest // 10 * 10), lowest)
    others = sorted({*unlisted, *KNOWN_TARGETS} - {lowest}, reverse=True)
    binaries = []
    ptx = []
    for target in [lowest, *others]:
        for suffix in FIRST_WITH_SUFFIX:
            if all(_runs_binary(card, target, suffix) for card in cards):
                binaries.append(f"sm_{target}{suffix}")
        if all(_runs_ptx(card, target) for card in cards):
            ptx.append(f"compute_{target}")
    return binaries + ptx


def _runs_binary(card: int, target: int, suffix: str) -> bool:
    if target < FIRST_WITH_SUFFIX[suffix]:
        return False
    if suffix == "a" or target in _TEGRA_TARGETS or card in _TEGRA_TARGETS:
        return target in (card, _OTHER_NAME.get(card))
    return card // 10 == target // 10 and card >= target


def _runs_ptx(card: int, target: int) -> bool:
    return target <= card or target == _OTHER_NAME.get(card)
