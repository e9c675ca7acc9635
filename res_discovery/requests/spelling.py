"""Which words hosts can publish for each of our resources.

From that, `check` tells a request that can never match, such as `gpu_cap=sm70`, and what was meant.
`implied_by` tells which words a host has together: one with `zen4` also has `zen3`.
"""

import functools
import math
import re
from typing import Callable, Dict, Iterable, List, NamedTuple, Optional, Set

from ..model import minimums, values
from ..model.resources import COMPUTE_MODES, Resource
from ..probes import microarchitecture
from ..probes.cgroups import CGROUP_CONTROLLERS
from ..probes.containers import PROGRAMS
from ..probes.cpu import VENDORS
from ..probes.gpu import naming, vendors
from ..probes.gpu.naming import PROFILE, names_in, with_profile
from ..probes.network import ETHERNET_GBITS, FABRICS, INFINIBAND_GBITS
from ..system.text import safe

# Where someone lists several of these, all are wanted. Of any other resource, one will do.
ALL_OF = ("cpu_flag", "cgroups", "interconnect", "container_runtime")
_NO_VALUE = values.NEUTRAL[values.STRING]
_WORDS_SHOWN = 30
_MOST_PARTS = 20
_LONGEST_WORD = 300
# A host of a family that archspec does not know publishes what `uname -m` says.
_OTHER_MACHINES = re.compile(r"s390x?|loongarch64|mips\w*|armv[5-8]\w*l|i[345]86|riscv32")

# What GCC's -march calls some of archspec's targets.
_COMPILERS_NAMES = {
    "icelake_server": "icelake",
    "icelake_client": "icelake",
    "core_avx2": "haswell",
}

# Gives a value as a host would publish it: unchanged if it is right, None if there is no telling.
Speller = Callable[[str], Optional[str]]


class Mistake(NamedTuple):
    """Why a requested value can never match, and the value that was probably meant."""

    advice: str
    fix: Optional[str]

    def __str__(self) -> str:
        if self.fix:
            return f"did you mean {self.fix}? {self.advice}"
        return self.advice


class _Form(NamedTuple):
    """How one resource's words are spelt."""

    spell: Speller
    advice: str = ""
    # Whether `spell` only ever gives what the value says, and makes no guess.
    is_exact: bool = True

    def spelt(self, value: str) -> Optional[str]:
        if not value:
            return None
        try:
            return self.spell(value[:_LONGEST_WORD])
        except (ValueError, OverflowError):
            return None


# The form of each resource's words.


def _gpu_cap(value: str) -> Optional[str]:
    prefixes = "|".join(vendors.TARGET_PREFIXES)
    exact = re.fullmatch(f"({prefixes})[_-]?([0-9a-f]{{3,4}})", value.lower())
    if exact:
        return "".join(exact.groups())
    return _nvidia_target(value.lower())


def _nvidia_target(value: str) -> Optional[str]:
    match = re.fullmatch(r"(sm|compute|cuda|cc)?[_ -]?([1-9][0-9]?)(?:[._]?([0-9]))?([af]?)", value)
    if not match:
        return None
    prefix, major, minor, suffix = match.groups()
    target = int(major + (minor or ""))
    if target < 20 and not minor:  # It is a major version alone.
        target *= 10
    if target < naming.FIRST_WITH_SUFFIX[suffix]:
        suffix = ""
    if prefix in ("compute", "cuda") and not suffix:  # CESNET's cuda60 is "6.0 or newer".
        return f"compute_{target}"
    return f"sm_{target}{suffix}"


def _gpu_mem_min(value: str) -> Optional[str]:
    if value[-1].isdigit():
        value += "gb"
    gib = max(math.ceil(_bytes(value) / values.GIB), 1)
    return f"{gib}gb" if gib <= minimums.GPU_MEMORY_LIMIT_GIB else None


def _bytes(size: str) -> int:
    return int(str(values.parse(values.SIZE, size)))


def _gpu_model(value: str) -> Optional[str]:
    if _gpu_cap(value) and not value.isdigit():
        return None  # It is a capability.
    names = names_in(value)
    if not names:
        return None
    is_a_slice = PROFILE.search(names[-1])
    return names[-1] if is_a_slice else names[0]


def _version(oldest: str) -> Speller:
    """Return a speller of `major.minor` that raises an earlier version to `oldest`."""

    def spell(value: str) -> Optional[str]:
        numbers = re.sub(r"^[A-Za-z_-]+", "", value).replace("_", ".")
        version = minimums.version_pair(numbers)
        if version[0] == 0:
            return None
        major, minor = max(version, minimums.version_pair(oldest))
        return f"{major}.{minor}"

    return spell


def _spec_min(value: str) -> Optional[str]:
    rating = max(math.ceil(float(value)), 1)
    return str(rating) if rating <= minimums.SPEC_LIMIT else None


def _cpu_arch(value: str) -> Optional[str]:
    name = value.lower().replace("-", "_").replace("znver1", "zen").replace("znver", "zen")
    name = _COMPILERS_NAMES.get(name, name)
    if _OTHER_MACHINES.fullmatch(name) or name in microarchitecture.targets():
        return name
    return None


def _cpu_flag(value: str) -> Optional[str]:
    if bare(value) == "avx512":  # The kernel has no such flag. Every CPU with AVX-512 has this one.
        return "avx512f"
    return safe(value.lower().replace(".", "_"))


def _one_of(words: Iterable[str], likeness: float = 0.7) -> _Form:
    """Return the form of a fixed list of words. `likeness` is how near a likely typo must be."""
    known = list(words)
    shown = ", ".join(known[:_WORDS_SHOWN])
    if len(known) > _WORDS_SHOWN:
        shown += f", and {len(known) - _WORDS_SHOWN} more"
    advice = f"It takes one of: {shown}."
    return _Form(lambda value: _nearest(value, known, likeness), advice, is_exact=False)


def _nearest(value: str, known: List[str], likeness: float) -> Optional[str]:
    if value in known:
        return value
    import difflib  # A request that is spelt rightly is spared this import.

    numbers = re.findall("[0-9]+", value)
    by_lower_case: Dict[str, str] = {}
    for word in known:
        if re.findall("[0-9]+", word) == numbers:  # Another number is another request, not a typo.
            by_lower_case.setdefault(word.lower(), word)
    close = difflib.get_close_matches(value.lower(), list(by_lower_case), 1, likeness)
    return by_lower_case[close[0]] if close else None


_ANY_SAFE_TEXT = _Form(safe, is_exact=False)
_RATES = [f"ib_{n}g" for n in INFINIBAND_GBITS] + [f"eth_{n}g" for n in ETHERNET_GBITS]
_FORMS: Dict[str, _Form] = {
    "gpu_cap": _Form(_gpu_cap, "It takes a target such as sm_70, compute_70 or gfx90a."),
    "gpu_mem_min": _Form(_gpu_mem_min, "It takes whole gigabytes, such as 40gb."),
    "gpu_model": _Form(
        _gpu_model,
        "It takes a name such as a100, rtx_4090 or 1g.10gb. A capability goes in gpu_cap.",
    ),
    "gpu_vendor": _one_of(vendor.name for vendor in vendors.VENDORS),
    "cuda_version": _Form(_version("1.0"), "It takes one exact version; cuda_min is a minimum."),
    "cuda_min": _Form(_version(f"{minimums.OLDEST_CUDA_MAJOR}.0"), "It takes 10.0 or later."),
    "glibc_min": _Form(_version(f"2.{minimums.OLDEST_GLIBC_MINOR}"), "It takes 2.17 or later."),
    "spec_min": _Form(_spec_min, f"It takes a whole number from 1 to {minimums.SPEC_LIMIT}."),
    "cgroups": _one_of((*CGROUP_CONTROLLERS, "v1", "v2")),
    "container_runtime": _one_of(PROGRAMS),
    "interconnect": _one_of((*FABRICS, *_RATES)),
    "cpu_flag": _Form(_cpu_flag),
    "cpu_vendor": _Form(lambda value: VENDORS.get(value) or safe(value.lower())),
    "cpu_arch": _Form(_cpu_arch, "It takes one of archspec's names, such as zen3 or x86_64_v3."),
    "cpu_model": _Form(lambda value: safe(value.lower().replace("-", "_"))),
    "gpu_cmode": _one_of(COMPUTE_MODES),
}


# Checking a request.


def check(resource_id: str, value: str) -> Optional[Mistake]:
    """Say what is wrong with a request for a word of the catalogue, if anything is."""
    return _check(resource_id, value, _FORMS.get(resource_id, _ANY_SAFE_TEXT))


def of_resource(resource: Resource, value: str) -> Optional[Mistake]:
    """Do the same for any resource of ours, also one whose words a site's rules give."""
    if resource.rule_words is None:
        return check(resource.id, value)
    # Only their case can be a typo, since V100 is not H100.
    return _check(resource.id, value, _one_of(resource.rule_words, likeness=1))


def _check(resource_id: str, value: str, form: _Form) -> Optional[Mistake]:
    if value == _NO_VALUE and resource_id != "gpu_cmode":
        return None
    spelt = form.spelt(value)
    if spelt == value:
        return None
    if resource_id == "gpu_cap" and spelt and _is_a_bare_number(value):
        or_newer = spelt.replace("sm_", "compute_")
        return Mistake(
            f"Write {spelt} to run such a binary, or {or_newer} for that or newer.", None
        )
    return Mistake(form.advice, spelt)


def _is_a_bare_number(value: str) -> bool:
    return bool(re.fullmatch("[0-9._]+", value))


def only_meaning(resource: Resource, value: str) -> Optional[str]:
    """Return the one word that a misspelt value can mean. A guess at a typo is not that."""
    mistake = of_resource(resource, value)
    if mistake is None or mistake.fix is None or resource.id == "cuda_version":
        return None
    if resource.rule_words is None and _FORMS.get(resource.id, _ANY_SAFE_TEXT).is_exact:
        return mistake.fix
    return same_but_for_case(value, [mistake.fix])


def same_but_for_case(value: str, words: Iterable[str]) -> Optional[str]:
    """Return the word that differs from the value only in case and punctuation, if one does."""
    wanted = bare(value)
    alike = [word for word in words if bare(word) == wanted]
    return alike[0] if len(alike) == 1 else None


@functools.lru_cache(maxsize=2**14)
def bare(text: str) -> str:
    """Drop the case, and any punctuation that does not part two numbers."""
    with_underscores = re.sub(r"[^a-z0-9+]+", "_", text.lower())
    return re.sub(r"(?<![0-9])_|_(?![0-9])", "", with_underscores)


def fuller_forms(resource_id: str, value: str, words: Set[str]) -> List[str]:
    """List the words of which the value is only a part, and no name of anything else.

    Such are `a100_40gb` for `a100_sxm4_40gb`, `debian` for `debian12`, and `epyc` for a CPU.
    """
    has_a_number = bool(re.search("[0-9]", value))
    if resource_id == "os" and not has_a_number:
        return sorted(word for word in words if word.rstrip("0123456789") == value)
    parts = value.split("_")
    is_a_family = resource_id == "cpu_model" and not has_a_number
    is_a_variant = resource_id == "gpu_model" and parts[0] in words and not PROFILE.search(value)
    if not is_a_family and not is_a_variant:
        return []
    return sorted(word for word in words if set(parts) <= set(word.split("_")))


def respelt(resource_id: str, value: str) -> str:
    """Return the value as a host would publish it, or else unchanged."""
    if resource_id not in _FORMS:
        return value
    return _FORMS[resource_id].spelt(value) or value


def of_one_value(resource_id: str, mistake: Mistake) -> Mistake:
    """Reword a mistake for an array of which hosts publish only the first element."""
    if resource_id == "gpu_cap" and not (mistake.fix or "").startswith("compute_"):
        return Mistake("Here it takes a card's own target, such as sm_70.", mistake.fix)
    return Mistake("Here it takes a host's most exact value; see `res-discovery offers`.", None)


# Which words come together. An array lists every request that a host meets.


def implied_by(resource_id: str, words: List[str]) -> Optional[Set[str]]:
    """Return what every host with all these words has. None means that no host has them all."""
    wanted = set(words)
    if not words or any(word == _NO_VALUE or check(resource_id, word) for word in words):
        return wanted
    arrays = [set(array) for array in _possible_arrays(resource_id, words)]
    if not wanted <= set().union(*arrays):  # We have no table for it, or it is newer than that.
        return wanted
    with_all = [array for array in arrays if wanted <= array]
    if not with_all:
        return None
    return set.intersection(*with_all)


def _possible_arrays(resource_id: str, words: List[str]) -> List[List[str]]:
    """Return the values that a host with some of these words might have."""
    if resource_id == "cpu_arch":
        return [
            [target, *microarchitecture.ancestors(target)] for target in microarchitecture.targets()
        ]
    if resource_id == "gpu_cap":
        return _nvidia_cards()
    if resource_id == "gpu_model":
        return _cards_and_slices(words)
    if resource_id == "gpu_mem_min":
        return [minimums.gpu_memories(_bytes(word)) for word in words]
    if resource_id == "cuda_min":
        return [minimums.cuda_versions(word) for word in words]
    if resource_id == "glibc_min":
        return [minimums.glibc_versions(word) for word in words]
    if resource_id == "spec_min":
        return [minimums.ratings(float(word)) for word in words]
    return []


def _nvidia_cards() -> List[List[str]]:
    """Return the `gpu_cap` of each known card."""
    return [naming.answers([card]) for card in naming.KNOWN_TARGETS]


def _cards_and_slices(words: List[str]) -> List[List[str]]:
    """Return the `gpu_model` of each word, and of each card's slice with a profile among them."""
    named = [[word, *names_in(word)] for word in words]
    profiles: List[str] = []
    for names in named:
        profiles += filter(PROFILE.fullmatch, names)
    slices = []
    for names in named:
        is_a_whole_card = not PROFILE.search(names[-1])
        if is_a_whole_card:
            slices += [with_profile(names, profile) for profile in profiles]
    return named + slices
