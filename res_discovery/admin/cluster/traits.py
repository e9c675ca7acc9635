"""A trait is one thing that a rule could say of a host's hardware, such as `gpu_model` is a100.

Each has a cost, which is how unlikely a person is to mean it. A kernel's or a driver's release is
no trait, since the next host will have another.
"""

import functools
import re
from typing import Any, Dict, FrozenSet, List, NamedTuple, Set, Tuple

from ...model.conditions import MEMORY_TOLERANCE
from ...model.resources import CPUS, MEMORY
from ...model.values import GIB
from .model import amount, headline

GPU, CPU, NETWORK, SYSTEM, STORAGE = "gpu", "cpu", "network", "system", "storage"
# For each fact, its subject and the cost of its traits.
FACTS = {
    "gpu_model": (GPU, 1.1),
    "gpu_mem_min": (GPU, 1.2),
    "gpu_count": (GPU, 1.35),
    "gpu_vendor": (GPU, 1.4),
    "gpu_cap": (GPU, 2.3),
    "gpu_sliced": (GPU, 1.4),
    "cpu_arch": (CPU, 1.1),
    "cpu_vendor": (CPU, 1.15),
    "cpu_flag": (CPU, 1.4),
    "cpu_model": (CPU, 2.8),
    CPUS: (CPU, 1.7),
    MEMORY: (MEMORY, 1.2),
    "interconnect": (NETWORK, 1.4),
    "os": (SYSTEM, 1.2),
}
_OF_THE_SITES_OWN = (STORAGE, 1.3)
# What a resource's name or value has in it when it is about that subject.
_SUBJECTS = {
    GPU: "gpu|accel|cuda|card|vram",
    CPU: "cpu|arch|proc|core|chip",
    MEMORY: "mem|fat",
    NETWORK: r"\bib\b|net|fabric|interconnect",
    SYSTEM: r"\bos\b|distro|image",
    STORAGE: "disk|scratch|ssd|nvme",
}
_NOT_HARDWARE = "owner|project|group|dept|account|queue|qlist|partition|rack|chassis|switch"
_VECTOR_FLAGS = ("avx", "avx2", "avx512f", "amx_tile", "sve", "sve2")
_NICKNAMES = {
    **{"zen": "naples", "zen2": "rome rom", "zen3": "milan mil", "zen4": "genoa", "zen5": "turin"},
    **{"skylake_avx512": "skylake sky skl skx", "cascadelake": "cascade clx cas", "icelake": "icx"},
    **{"sapphirerapids": "spr", "broadwell": "bdw bro", "haswell": "hsw has"},
    **{"neoverse_v2": "grace", "avx512f": "avx512", "amx_tile": "amx", "infiniband": "ib"},
    **{"amd": "epyc", "intel": "xeon"},
}
# Each value of these includes the lower ones, so `unless` a higher one makes it exact.
_LADDERS = ("cpu_arch", "gpu_cap", "gpu_mem_min", MEMORY)
# These say nothing beside a model or a CPU target, even where a word names them.
_IMPLIED = ("gpu_count", "gpu_cap", "gpu_vendor", "cpu_vendor")
_NAMED = -0.1  # Below 0, so that a100_80gb gets both traits even where one would do today.


class Trait(NamedTuple):
    key: str
    wanted: Any  # As a config has it.
    cost: float
    names: FrozenSet[str]  # What a word may call it, in lower case and with no punctuation.

    def is_any_gpu(self) -> bool:
        return (self.key, self.wanted) == ("gpu_count", 1)

    def subject(self) -> str:
        return FACTS.get(self.key, _OF_THE_SITES_OWN)[0]


@functools.lru_cache(maxsize=None)
def of_value(key: str, text: str) -> Tuple[Trait, ...]:
    """Gives the traits that describe a host with this value best."""
    cost, elements = FACTS.get(key, _OF_THE_SITES_OWN)[1], text.split(",")
    if text in ("None", "False", "0", "0b"):
        return ()
    if text == "True":
        return (Trait(key, True, cost, frozenset(_tokens(key))),)
    if key in ("gpu_count", CPUS):
        any_gpu = [Trait(key, 1, 1.12, frozenset(["gpu", "gpus"]))] if key != CPUS else []
        count, noun = int(amount(text)), "gpu" if any_gpu else "core"
        names = frozenset(f"{count} x{count} {count}x {count}{noun} {count}{noun}s".split())
        return (*any_gpu, Trait(key, count, cost, names))[: 1 if count == 1 else 2]
    if key == "gpu_mem_min" or re.fullmatch("[0-9]+([kmgt]?b)?", text):
        size = amount(elements[-1]) / GIB
        return (_of_size(key, _nominal(size) if key == MEMORY else max(int(size), 1), cost),)
    if key == "cpu_flag":
        elements = [flag for flag in elements if flag in _VECTOR_FLAGS]
    usual = elements[-1:] if key == "gpu_model" else [headline(key, text)]
    if key in ("cpu_flag", "interconnect") or key not in FACTS:
        usual = elements
    return tuple(Trait(key, k, cost + 0.3 * (k not in usual), _names(key, k)) for k in elements)


def _nominal(gib: float) -> int:
    """Gives the size that a host was sold with, such as 256 where the kernel has 251."""
    sold = (quarters * 2**n for n in range(16) for quarters in (4, 5, 6, 7))
    size = next((size for size in sold if size >= gib), 0)
    return size if 0 < size * MEMORY_TOLERANCE <= gib else max(int(gib), 1)


def _of_size(key: str, gib: int, cost: float) -> Trait:
    names = f"{gib} {gib}g {gib}gb mem{gib} mem{gib}g mem{gib}gb {gib / 1024:g}t {gib / 1024:g}tb"
    return Trait(key, f"{gib}gb", cost, frozenset(names.split()))


def _names(key: str, word: str) -> FrozenSet[str]:
    tokens = _tokens(word)
    names = {"".join(tokens), *_NICKNAMES.get(word, "").split()}
    if key == "gpu_cap" and len(tokens) == 2:  # Sites use cc80 for sm_80 and for compute_80.
        names.add("cc" + tokens[-1])
    if key == "gpu_model" and len(tokens) == 2 and tokens[0].isalpha():  # a6000 for rtx_a6000
        names.add(tokens[1])
    if key == "cpu_model" or (key == "gpu_model" and tokens[0].isalpha()):
        names.update(_model_numbers(tokens))
    return frozenset(names)


def _model_numbers(tokens: List[str]) -> List[str]:
    """Lists the parts of a model's name that have its number: 6248, gold6248, 2680v4 or 2080ti."""
    return [run for run in _runs(tokens) if re.search("[0-9]{4}", run)]


def _runs(tokens: List[str]) -> Set[str]:
    """Joins each stretch of adjacent tokens."""
    ends = range(len(tokens) + 1)
    return {"".join(tokens[start:end]) for end in ends for start in range(end)}


def _tokens(text: str) -> List[str]:
    return re.findall("[a-z0-9]+", text.lower()) or [""]


class Meaning:
    """What a resource's name and one of its values suggest that the value stands for."""

    def __init__(self, name: str, word: str, by_name: Dict[str, List[Trait]]) -> None:
        """`by_name` has the cluster's traits under each of their names."""
        tokens = _tokens(name if word == "True" else word)[:8]
        runs = _runs(tokens).union(re.findall("[0-9]{4}[a-z]*", " ".join(tokens)))
        self.named: Set[Trait] = {trait for run in runs for trait in by_name.get(run, ())}
        self.is_negation = tokens[0] in ("no", "non", "not")
        said = " ".join(_tokens(f"{name} {word}"))
        self.subjects = {subject for subject, signs in _SUBJECTS.items() if re.search(signs, said)}
        self.subjects -= {MEMORY} if GPU in self.subjects else set()
        self.is_of_people = bool(re.search(_NOT_HARDWARE, name.lower()))

    def is_related(self, trait: Trait) -> bool:
        return trait in self.named or trait.subject() in self.subjects

    def costs(self, trait: Trait) -> Dict[bool, float]:
        """Gives the trait's cost under `if` (True) and under `unless`, where it may stand there."""
        if trait in self.named:
            return {not self.is_negation: trait.cost / 12 if trait.key in _IMPLIED else _NAMED}
        if self.is_of_people or (trait.subject() == SYSTEM and SYSTEM not in self.subjects):
            return {}
        cost = trait.cost + (-0.3 if self.is_related(trait) else 1 if self.subjects else 0)
        if self.is_negation and not trait.is_any_gpu():
            cost += 0.2  # "Anything but a V100" starts from any GPU.
        is_next_rung = trait.key in _LADDERS and any(k.key == trait.key for k in self.named)
        return {True: cost, False: 0.1 if is_next_rung else cost + 0.1}
