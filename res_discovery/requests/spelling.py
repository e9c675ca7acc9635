"""A mistake is a requested value that no host can ever publish, such as `gpu_cap=sm70`."""

import math
import re
from typing import Callable, Dict, Iterable, List, NamedTuple, Optional, Set

from ..model import minimums, values
from ..model.resources import COMPUTE_MODES, Resource
from ..model.values import SIZE, parse
from ..probes import cpu_targets
from ..probes.cgroups import CGROUP_CONTROLLERS
from ..probes.cpu import VENDORS
from ..probes.gpu import capability, vendors
from ..probes.gpu.models import PROFILE, names_in, with_profile
from ..probes.network import ETHERNET_GBITS, FABRICS, INFINIBAND_GBITS
from ..probes.singularity import PROGRAMS
from ..system.text import safe

# The form that a host would publish: the value itself if it is right, None if there is no telling.
Speller = Callable[[str], Optional[str]]
OPERATOR = re.compile(r"[\^!*?<>~&]")
# Where someone lists several of these, all are wanted. Of any other resource, one will do.
ALL_OF = ("cpu_flag", "cgroups", "interconnect", "container_runtime")
_WORDS_SHOWN = 30
# A host of a family that archspec does not know publishes what `uname -m` says.
_OTHER_MACHINES = re.compile(r"s390x?|loongarch64|mips\w*|armv[5-8]\w*l|i[345]86|riscv32")


class Mistake(NamedTuple):
    advice: str
    fix: Optional[str]

    def __str__(self) -> str:
        return (f"did you mean {self.fix}? " if self.fix else "") + self.advice


def _gpu_cap(value: str) -> Optional[str]:
    prefixes = "|".join(vendors.TARGET_PREFIXES)
    exact = re.fullmatch(f"({prefixes})[_-]?([0-9a-f]{{3,4}})", value.lower())
    if exact:
        return "".join(exact.groups())
    form = r"(sm|compute|cuda|cc)?[_ -]?([1-9][0-9]?)(?:[._]?([0-9]))?([af]?)"
    nvidia = re.fullmatch(form, value.lower())
    if not nvidia:
        return None
    kind, major, minor, suffix = nvidia.groups()
    target = int(major + (minor or ""))
    target *= 10 if target < 20 and not minor else 1
    suffix = suffix if target >= capability.FIRST_WITH_SUFFIX[suffix] else ""
    or_newer = kind in ("compute", "cuda")  # CESNET's cuda60 is "6.0 or newer".
    return f"compute_{target}" if or_newer and not suffix else f"sm_{target}{suffix}"


def _gpu_mem_min(value: str) -> Optional[str]:
    size = values.parse(values.SIZE, value + "gb" if value[-1].isdigit() else value)
    gib = max(math.ceil(float(str(size)) / values.GIB), 1)
    return f"{gib}gb" if gib <= minimums.GPU_MEMORY_LIMIT_GIB else None


def _version(oldest: str) -> Speller:
    def spell(value: str) -> Optional[str]:
        found = minimums.version_pair(re.sub(r"^[A-Za-z_-]+", "", value).replace("_", "."))
        return "{}.{}".format(*max(found, minimums.version_pair(oldest))) if found[0] else None

    return spell


def _spec_min(value: str) -> Optional[str]:
    rating = max(math.ceil(float(value)), 1)
    return str(rating) if rating <= minimums.SPEC_LIMIT else None


def _gpu_model(value: str) -> Optional[str]:
    is_a_capability = _gpu_cap(value) and not value.isdigit()
    names = [] if is_a_capability else names_in(value)
    return next(iter(names[-1:] if names and PROFILE.search(names[-1]) else names), None)


def _cpu_arch(value: str) -> Optional[str]:
    name = value.lower().replace("-", "_")
    return name if _OTHER_MACHINES.fullmatch(name) or name in cpu_targets.targets() else None


class _Form(NamedTuple):
    spell: Speller
    advice: str = ""


def _one_of(words: Iterable[str], likeness: float = 0.7) -> _Form:
    known = list(words)

    def spell(value: str) -> Optional[str]:
        import difflib

        if value in known:
            return value
        # Another number is another request, not a slip.
        alike = [w for w in known if re.findall("[0-9]+", w) == re.findall("[0-9]+", value)]
        close = difflib.get_close_matches(value.lower(), list(map(str.lower, alike)), 1, likeness)
        return next((word for word in alike if [word.lower()] == close), None)

    more = f", and {len(known) - _WORDS_SHOWN} more" if known[_WORDS_SHOWN:] else ""
    return _Form(spell, f"It takes one of: {', '.join(known[:_WORDS_SHOWN])}{more}.")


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
    "cpu_flag": _Form(lambda value: safe(value.lower().replace(".", "_"))),
    "cpu_vendor": _Form(lambda value: VENDORS.get(value) or safe(value.lower())),
    "cpu_arch": _Form(_cpu_arch, "It takes one of archspec's names, such as zen3 or x86_64_v3."),
    "cpu_model": _Form(lambda value: safe(value.lower().replace("-", "_"))),
    "gpu_cmode": _one_of(COMPUTE_MODES),
}


def of_resource(resource: Resource, value: str) -> Optional[Mistake]:
    """Says what is wrong with a request for a word, be it ours or one that a site's rules give."""
    words = resource.rule_words  # Only their case can be a slip, since V100 is not H100.
    return check(resource.id, value, None if words is None else _one_of(words, likeness=1))


def check(name: str, value: str, form: Optional[_Form] = None) -> Optional[Mistake]:
    """Says what is wrong with a request for a word of ours. `name` is the catalogue's name."""
    if value == values.NEUTRAL[values.STRING] and name != "gpu_cmode":
        return None
    form, lack = form or _FORMS.get(name, _Form(safe)), lacking(value)
    if not lack:
        fix = _spelt(form, value)
        return None if fix == value else Mistake(form.advice, fix)
    is_a_list = not OPERATOR.search(value)
    if is_a_list and name == "cpu_flag":
        lack += " Ask for a cpu_arch that has them all."
    fix = _covering_target(value) if is_a_list and name == "gpu_cap" else None
    return Mistake(f"{lack} {form.advice}".strip(), fix)


def _covering_target(value: str) -> Optional[str]:
    """Finds the one target in a list that reaches every NVIDIA card that the others reach."""
    first, *others = (respelt("gpu_cap", part) for part in parts("gpu_cap", value))
    cards = (set(capability.answers([card])) for card in capability.KNOWN_TARGETS)
    loses_a_card = any(first not in card and card.intersection(others) for card in cards)
    are_nvidias = all(re.fullmatch("(sm|compute)_[0-9]+[af]?", k) for k in (first, *others))
    return first if are_nvidias and not loses_a_card else None


def lacking(value: str) -> str:
    """Names the operator that a value seems to use and that PBS lacks, if there is one."""
    if re.search(r"[\^!]", value):
        return "PBS has no NOT. Ask for the value that you want."
    if re.search("[,|&]", value):
        return "PBS matches one value, with no AND or OR."
    return "PBS has no wildcards or comparisons." if OPERATOR.search(value) else ""


def parts(name: str, value: str) -> List[str]:
    """Splits a list of values, with the one that most hosts have first."""
    found = [part.strip() for part in re.split("[,|]", value)[:20] if part.strip()] or [""]

    def breadth(part: str) -> float:
        or_newer = re.fullmatch("compute_([0-9]+)", respelt(name, part))
        return int(or_newer.group(1)) if or_newer else math.inf

    return sorted(found, key=breadth) if name == "gpu_cap" else found


def respelt(name: str, value: str) -> str:
    """Gives the value as a host would publish it, or else unchanged."""
    return (_spelt(_FORMS[name], value) if name in _FORMS else None) or value


def of_one_value(name: str, mistake: Mistake) -> Mistake:
    """Rewords a mistake for an array of which hosts publish only the first element."""
    if name == "gpu_cap" and not (mistake.fix or "").startswith("compute_"):
        return Mistake("Here it takes a card's own target, such as sm_70.", mistake.fix)
    return Mistake("Here it takes a host's most exact value; see `res-discovery offers`.", None)


def _spelt(form: _Form, value: str) -> Optional[str]:
    try:
        return form.spell(value[:300]) if value else None
    except (ValueError, OverflowError):
        return None


# An array lists every request that a host meets, so one word implies others: zen4 implies zen3.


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


def implied_by(origin: str, words: List[str]) -> Optional[Set[str]]:
    """Gives what every host with all these words has. None means that no host has them all."""
    is_odd = not words or any(k == "None" or check(origin, k) for k in words)
    if is_odd or origin not in _VALUES:
        return set(words)
    values = [set(value) for value in _VALUES[origin](words)]
    if not set(words) <= set().union(*values):  # It is newer than our tables.
        return set(words)
    possible = [value for value in values if value.issuperset(words)]
    return set.intersection(*possible) if possible else None
