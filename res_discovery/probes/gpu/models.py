"""Turns a card's marketing name into the names that people use for it."""

import re

from ...system.hints import List, Optional
from .vendors import VENDORS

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


def model_names(name: Optional[str]) -> List[str]:
    """Returns the full name and then the short ones, such as `a100_sxm4_80gb` and `a100`."""
    plain = _FILLER.sub(" ", (name or "")[:200].lower())
    full_name = "_".join(_words(plain))
    names = [full_name]
    for alternative in plain.split("/"):  # One PCI id can stand for two cards.
        short = _shorten(_words(alternative))
        names.append("_".join(short))
        if len(short) == 2 and re.fullmatch(r"[a-z]+\d+[a-z]*", short[1]):
            names.append(short[1])  # An RTX A6000 is "an A6000".
    virtual = _VIRTUAL.fullmatch(full_name)
    names += [virtual.group(1)] if virtual else []
    rtx = _VIRTUAL_RTX.fullmatch(full_name)
    names += model_names(f"rtx {rtx.group(1)}{rtx.group(2) or ''}") if rtx else []
    return list(dict.fromkeys(filter(None, names)))


def profile_in(name: Optional[str]) -> str:
    """Finds `3g.71gb` in a MIG device's name, such as `NVIDIA H200 MIG 1c.3g.71gb`."""
    found = PROFILE.search(name or "")
    return found.group() if found else ""


def with_profile(names: List[str], profile: str) -> List[str]:
    """Adds a slice's names to its card's: `1g.10gb` and `a100_1g.10gb`."""
    return [*names, profile, *(f"{card}_{profile}" for card in names[-1:])] if profile else names


def names_in(word: str) -> List[str]:
    """Gives the names of a card or slice that somebody has called by this word."""
    plain = re.sub(r"([0-9]g)[._]([0-9]+)gb?", r"\1.\2gb", word.lower())
    found = PROFILE.search(plain)
    if not found:
        return model_names(word)
    return with_profile(model_names(plain[: found.start()].replace("mig", "")), found.group())


def _words(text: str) -> List[str]:
    return [word for word in re.findall(r"[a-z0-9]+", text) if word not in _BRANDS]


def _shorten(words: List[str]) -> List[str]:
    end = next((i + 1 for i, word in enumerate(words) if not word.isalpha()), len(words))
    while end < len(words) and words[end] in _DISTINCTIONS:
        end += 1
    return words[:end]


def is_excluded(patterns: List[str], address: str, name: Optional[str]) -> bool:
    names = [name or "", *model_names(name)]
    addresses = [address, "0000" + address]  # nvidia-smi prints a longer domain than sysfs does.
    # Only a pattern with a colon is tried on addresses, or the A2 would be the card on bus a2.
    return any(
        re.search(pattern, label, re.IGNORECASE)
        for pattern in patterns
        for label in (names + addresses if ":" in pattern else names)
    )
