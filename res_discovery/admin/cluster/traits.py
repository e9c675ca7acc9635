"""A trait is one thing that a rule could say of a host's hardware, such as `gpu_model` is a100.

Each has a cost, which is how unlikely a person is to mean it. A kernel's or a driver's release is
no trait, since the next host will have another.

`learn` searches over sets of hosts, and for speed such a set is a whole number with a bit for each.
"""

import functools
import re
from collections import defaultdict
from typing import Dict, FrozenSet, List, NamedTuple, Set, Tuple, Union

from ...model.conditions import MEMORY_TOLERANCE, meets, requests_in
from ...model.resources import CPUS, MEMORY, Resource
from ...model.values import ARRAY, GIB, STRING, parse
from .model import group_by, headline
from .site_resources import amount

HostBits = int

GPU, CPU, NETWORK, SYSTEM, STORAGE = "gpu", "cpu", "network", "system", "storage"


class _Fact(NamedTuple):
    subject: str
    cost: float  # That of its traits.


# What a rule may read, by id.
FACTS = {
    "gpu_model": _Fact(GPU, 1.1),
    "gpu_mem_min": _Fact(GPU, 1.2),
    "gpu_count": _Fact(GPU, 1.35),
    "gpu_vendor": _Fact(GPU, 1.4),
    "gpu_cap": _Fact(GPU, 2.3),
    "gpu_sliced": _Fact(GPU, 1.4),
    "cpu_arch": _Fact(CPU, 1.1),
    "cpu_vendor": _Fact(CPU, 1.15),
    "cpu_flag": _Fact(CPU, 1.4),
    "cpu_model": _Fact(CPU, 2.8),
    CPUS: _Fact(CPU, 1.7),
    MEMORY: _Fact(MEMORY, 1.2),
    "interconnect": _Fact(NETWORK, 1.4),
    "os": _Fact(SYSTEM, 1.2),
}
_OF_THE_SITES_OWN = _Fact(STORAGE, 1.3)
# What a resource's name or value has in it when it is about that subject.
_SUBJECTS = {
    GPU: "gpu|accel|cuda|card|vram",
    CPU: "cpu|arch|proc|core|chip",
    MEMORY: "mem|fat",
    NETWORK: r"\bib\b|net|fabric|interconnect",
    SYSTEM: r"\bos\b|distro|image",
    STORAGE: "disk|scratch|ssd|nvme",
}
_CARD = re.compile(r"[abhklmpv][0-9]{1,4}s?|t4|g[bh][0-9]00|mi[0-9]{2,3}[ax]?")
_NOT_HARDWARE = "owner|project|group|dept|account|queue|qlist|partition|rack|chassis|switch"
_VECTOR_FLAGS = ("avx", "avx2", "avx512f", "amx_tile", "sve", "sve2")
_NICKNAMES = {
    "zen": "naples",
    "zen2": "rome rom",
    "zen3": "milan mil",
    "zen4": "genoa",
    "zen5": "turin",
    "haswell": "hsw has",
    "broadwell": "bdw bro",
    "skylake_avx512": "skylake sky skl skx",
    "cascadelake": "cascade clx cas",
    "icelake": "icx",
    "sapphirerapids": "spr",
    "neoverse_v2": "grace",
    "avx512f": "avx512",
    "amx_tile": "amx",
    "infiniband": "ib",
    "amd": "epyc",
    "intel": "xeon",
}
# Each value of these includes the lower ones, so `unless` a higher one makes it exact.
_LADDERS = ("cpu_arch", "gpu_cap", "gpu_mem_min", MEMORY)
# These say nothing beside a model or a CPU target, even where a word names them.
_IMPLIED = ("gpu_count", "gpu_cap", "gpu_vendor", "cpu_vendor")
# It is below 0, so that a100_80gb gets both traits even where one would do today.
_COST_WHEN_NAMED = -0.1
_COST_OF_ANOTHER_ELEMENT = 0.3
# Like hosts count as this many at most, so that a large kind does not drown a small one.
_MOST_VOTES = 5


class Trait(NamedTuple):
    fact: str  # The id of the resource.
    wanted: Union[bool, int, str]  # As a config has it.
    cost: float
    names: FrozenSet[str]  # What a word may call it, in lower case and with no punctuation.

    def subject(self) -> str:
        return FACTS.get(self.fact, _OF_THE_SITES_OWN).subject


_ANY_GPU = Trait("gpu_count", 1, 1.12, frozenset(["gpu", "gpus"]))


@functools.lru_cache(maxsize=None)
def _traits_of(fact: str, text: str) -> Tuple[Trait, ...]:
    """Return the traits that describe a host with this value best."""
    cost = FACTS.get(fact, _OF_THE_SITES_OWN).cost
    if text in ("None", "False", "0", "0b"):
        return ()
    if text == "True":
        return (Trait(fact, True, cost, frozenset(_tokens(fact))),)
    if fact == CPUS:
        return (_of_count(fact, int(amount(text)), "core", cost),)
    if fact == "gpu_count":
        count = int(amount(text))
        return (_ANY_GPU,) if count == 1 else (_ANY_GPU, _of_count(fact, count, "gpu", cost))
    elements = text.split(",")
    if fact == "gpu_mem_min" or re.fullmatch("[0-9]+([kmgt]?b)?", text):
        return (_of_size(fact, amount(elements[-1]) / GIB, cost),)

    if fact == "cpu_flag":
        elements = [flag for flag in elements if flag in _VECTOR_FLAGS]
    if fact in ("cpu_flag", "interconnect") or fact not in FACTS:
        likeliest = elements
    elif fact == "gpu_model":
        likeliest = elements[-1:]
    else:
        likeliest = [headline(fact, text)]
    traits = []
    for element in elements:
        surcharge = 0 if element in likeliest else _COST_OF_ANOTHER_ELEMENT
        traits.append(Trait(fact, element, cost + surcharge, _names(fact, element)))
    return tuple(traits)


def _of_count(fact: str, count: int, noun: str, cost: float) -> Trait:
    names = f"{count} x{count} {count}x {count}{noun} {count}{noun}s"
    return Trait(fact, count, cost, frozenset(names.split()))


def _of_size(fact: str, exact_gib: float, cost: float) -> Trait:
    gib = _as_sold(exact_gib) if fact == MEMORY else max(int(exact_gib), 1)
    names = f"{gib} {gib}g {gib}gb mem{gib} mem{gib}g mem{gib}gb {gib / 1024:g}t {gib / 1024:g}tb"
    return Trait(fact, f"{gib}gb", cost, frozenset(names.split()))


def _as_sold(gib: float) -> int:
    """Return the size that a host was sold with, such as 256 where the kernel has 251."""
    for power in range(16):
        for quarters in (4, 5, 6, 7):
            size: int = quarters * 2**power
            if size * MEMORY_TOLERANCE <= gib <= size:
                return size
    return max(int(gib), 1)


def _names(fact: str, word: str) -> FrozenSet[str]:
    tokens = _tokens(word)
    names = {"".join(tokens), *_NICKNAMES.get(word, "").split()}
    if fact == "gpu_cap" and len(tokens) == 2:  # Sites use cc80 for sm_80 and for compute_80.
        names.add("cc" + tokens[1])
    has_a_series = fact == "gpu_model" and tokens[0].isalpha()
    if has_a_series and len(tokens) == 2:  # They use a6000 for rtx_a6000.
        names.add(tokens[1])
    if has_a_series or fact == "cpu_model":  # And 6248, gold6248, 2680v4 or 2080ti.
        names.update(run for run in _runs(tokens) if re.search("[0-9]{4}", run))
    return frozenset(names)


def _runs(tokens: List[str]) -> Set[str]:
    """Join each stretch of adjacent tokens."""
    runs = set()
    for end in range(len(tokens) + 1):
        for start in range(end):
            runs.add("".join(tokens[start:end]))
    return runs


def _tokens(text: str) -> List[str]:
    return re.findall("[a-z0-9]+", text.lower()) or [""]


def size(hosts: HostBits) -> int:
    return bin(hosts).count("1")


class Kind(NamedTuple):
    """Hosts that have the same traits."""

    size: int
    bits: HostBits


class Hardware:
    """The hosts by kind, and the hosts that have each trait."""

    def __init__(self, facts: Dict[str, Dict[str, str]], readable: Dict[str, Resource]) -> None:
        """`facts` has each host's texts by id, and `readable` the resources that rules may read."""
        self.readable = readable
        by_traits = group_by(
            facts, lambda host: tuple(_traits_of(fact, facts[host][fact]) for fact in readable)
        )
        self.kinds: Dict[Kind, List[str]] = {}
        bits_used = 0
        for hosts in by_traits.values():
            votes = min(len(hosts), _MOST_VOTES)
            self.kinds[Kind(len(hosts), (2**votes - 1) << bits_used)] = hosts
            bits_used += votes
        self.all_hosts: HostBits = 2**bits_used - 1

        self._by_element: Dict[str, Dict[str, HostBits]] = defaultdict(lambda: defaultdict(int))
        traits: Set[Trait] = set()
        for kind, hosts in self.kinds.items():
            for fact in readable:
                text = facts[hosts[0]][fact]
                traits.update(_traits_of(fact, text))
                for element in text.split(","):
                    self._by_element[fact][element] |= kind.bits

        hosts_with = {trait: self._hosts_with(trait) for trait in _one_of_each(traits)}
        # Of two that do as well, the search takes the first, which had better be the narrower.
        self.hosts_with = dict(sorted(hosts_with.items(), key=lambda pair: size(pair[1])))
        self.traits_named: Dict[str, List[Trait]] = {}
        for trait in self.hosts_with:
            for name in trait.names:
                self.traits_named.setdefault(name, []).append(trait)

    def _hosts_with(self, trait: Trait) -> HostBits:
        kind = self.readable[trait.fact].kind
        by_element = self._by_element[trait.fact]
        request = requests_in(trait.fact, kind, parse(kind, str(trait.wanted)))[0]
        if kind in (ARRAY, STRING):
            return by_element.get(request, 0)
        return sum(bits for text, bits in by_element.items() if meets(kind, text, request))


def _one_of_each(traits: Set[Trait]) -> List[Trait]:
    """Merge the traits that differ only in their cost."""
    ordered = sorted(traits, key=lambda trait: (trait.fact, str(trait.wanted), trait.cost))
    merged = []
    for cheapest, *dearer in group_by(ordered, lambda trait: (trait.fact, trait.wanted)).values():
        # One host's CPU target that is another's ancestor is a little less apt.
        merged.append(cheapest._replace(cost=cheapest.cost + 0.1 * len(dearer)))
    return merged


class Meaning:
    """What a resource's name and one of its values suggest that the value stands for."""

    def __init__(self, name: str, word: str, hardware: Hardware) -> None:
        tokens = _tokens(name if word == "True" else word)[:8]
        model_numbers = re.findall("[0-9]{4}[a-z]*", " ".join(tokens))
        # The traits that the word itself names.
        self.named: Set[Trait] = set()
        for run in _runs(tokens).union(model_numbers):
            self.named.update(hardware.traits_named.get(run, ()))
        self.is_negation = tokens[0] in ("no", "non", "not")
        text = " ".join(_tokens(f"{name} {word}"))
        self.subjects = {subject for subject, signs in _SUBJECTS.items() if re.search(signs, text)}
        if GPU in self.subjects:  # It is then the GPU's memory.
            self.subjects.discard(MEMORY)
        self.is_not_hardware = bool(re.search(_NOT_HARDWARE, name.lower()))
        # As on a host with mixed cards. By any other fact, other cards would get that name too.
        names_a_card = GPU in self.subjects and any(map(_CARD.fullmatch, tokens))
        self.names_an_unseen_card = names_a_card and not self.named and not self.is_negation

    def is_related(self, trait: Trait) -> bool:
        return trait in self.named or trait.subject() in self.subjects

    def costs(self, trait: Trait) -> Dict[bool, float]:
        """Return the trait's cost under `if` (True) and `unless` (False), where it may stand."""
        if trait in self.named:
            cost = trait.cost / 12 if trait.fact in _IMPLIED else _COST_WHEN_NAMED
            return {not self.is_negation: cost}
        if self.names_an_unseen_card:
            return {True: trait.cost} if trait.fact == "gpu_model" else {}
        if self.is_not_hardware or (trait.subject() == SYSTEM and SYSTEM not in self.subjects):
            return {}
        cost = trait.cost
        if self.is_related(trait):
            cost -= 0.3
        elif self.subjects:
            cost += 1
        is_any_gpu = trait.fact == _ANY_GPU.fact and trait.wanted == _ANY_GPU.wanted
        if self.is_negation and not is_any_gpu:  # "Anything but a V100" starts from any GPU.
            cost += 0.2
        if trait.fact in _LADDERS and any(named.fact == trait.fact for named in self.named):
            return {True: cost, False: 0.1}
        return {True: cost, False: cost + 0.1}
