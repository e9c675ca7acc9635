"""What the cluster's resources are called, which types they have, and what they stand for.

A listing and a request have PBS's names. The commands go by ids, as the rest of the project does:
`gpu_model` is the hook's resource whatever the site calls it, `ncpus` is PBS's own, and
`custom.rack` is the site's, whether the config defines it or someone sets it by hand.
"""

import functools
import itertools
import re
from typing import Callable, Dict, List, Optional, Sequence, Set

from ...config.outline import Outline
from ...config.schema import KEPT, Settings
from ...discovery.catalogue import CATALOGUE
from ...model import values
from ...model.packed import NAMELESS
from ...model.resources import CUSTOM, MEMORY, NGPUS, POOL, STAMP, UNSAVED, ByName, Resource
from ...pbs.server import Listing
from ...requests.matching import Askable, Vocabulary
from ...system.text import whole_number

# Some values of a vnode, by name.
Values = Dict[str, str]

# A host has the sum of these over its vnodes.
AMOUNTS = ("ncpus", MEMORY, NGPUS)
# These say nothing of a host's hardware.
BOOKKEEPING = ("host", "vnode", "arch", "vmem", "hpmem", STAMP.name, UNSAVED.name)
_KINDS_OF_PBS = {
    "ncpus": values.LONG,
    "ngpus": values.LONG,
    "naccelerators": values.LONG,
    "mem": values.SIZE,
    "vmem": values.SIZE,
    "hpmem": values.SIZE,
    "hbmem": values.SIZE,
    "host": values.STRING,
    "vnode": values.STRING,
    "arch": values.STRING,
    "vntype": values.STRING,
}
# What PBS takes in a request for each type.
_FORMS = {
    values.BOOLEAN: r"true|false|t|f|y|n|1|0",
    values.LONG: r"[0-9]{1,18}",
    values.FLOAT: r"[0-9]{1,18}(\.[0-9]*)?",
    values.SIZE: r"[0-9]{1,15}[kmgtp]?[bw]?",
}
_SUGGESTS_HARDWARE = re.compile("gpu|cpu|model|type|arch", re.IGNORECASE)
_SUGGESTS_A_POOL = re.compile("gpu|mig|slice|card|accel|[a-z][0-9]|[0-9]g", re.IGNORECASE)
_MOST_POOLS_GUESSED = 12


@functools.lru_cache(maxsize=None)
def amount(text: str, kind: str = values.SIZE) -> float:
    """Read a number or a size. Any other text counts as 0."""
    try:
        return float(str(values.parse(kind, text)))
    except ValueError:
        return 0


class SiteResources:
    def __init__(
        self,
        settings: Settings,
        definitions: Listing,
        on_hosts: Set[str],
        offered: Callable[[str], Set[str]],
        packed: Set[str],
    ) -> None:
        """`definitions` is empty where the server cannot be asked.

        `on_hosts` has each name that some vnode has a value for, and `offered` gives those values.
        `packed` has the keys of `discovery_facts`.
        """
        settings = _as_the_hosts_show(settings, packed)
        on_hosts = {name for name in on_hosts if not name.startswith(NAMELESS)}
        self.settings = settings
        self.packed = packed
        self.definitions = ByName(definitions)
        self.on_hosts = on_hosts
        self._offered = offered
        # The names of the counters of GPUs beside `ngpus`.
        self.pools = list(settings.gpu.pools)
        self._ids = {name: resource.id for name, resource in settings.names.by_name.items()}
        self._ids.update((name, name) for name in (*AMOUNTS, *BOOKKEEPING))
        self._names = {resource_id: name for name, resource_id in self._ids.items()}
        self._ids.update((NAMELESS + resource_id, resource_id) for resource_id in CATALOGUE)
        self._made_by_rules = {
            name for name, resource in settings.published().items() if resource.rule_words
        }
        # For want of a definition: the types that the hook and PBS would give, or else a guess.
        self._kinds = dict(_KINDS_OF_PBS)
        for resource_id, resource in CATALOGUE.items():
            if resource_id in self._names:
                self._kinds[self._names[resource_id]] = resource.kind
        self._spellings: ByName[str] = ByName()
        for name in (*self.pools, *definitions, *self._kinds, *on_hosts):
            self._spellings[name] = name
        # In lower case, every name that exists here.
        self.known = set(self._spellings)

    # Names and ids.

    def id_of(self, name: str) -> str:
        return self._ids.get(name) or CUSTOM + name

    def name_of(self, resource_id: str) -> str:
        """Return PBS's name for it. That is empty if the site has taken the name for its own."""
        if resource_id.startswith((CUSTOM, POOL)):
            return resource_id.partition(".")[2]
        return self._names.get(resource_id, "")

    def key_of(self, resource_id: str) -> str:
        """Return its name, or else what `discovery_facts` calls it, as in `hook.gpu_model`."""
        return self.name_of(resource_id) or NAMELESS + resource_id

    def spelling(self, name: str) -> str:
        """Return the name as the hosts spell it, since PBS ignores its case."""
        if name in self.on_hosts:
            return name
        return str(self._spellings.get(name, name))

    def sort_key(self, resource_id: str) -> str:
        """Order resources for printing. Scripts count on the order of the CSV's columns."""
        if not resource_id.startswith((CUSTOM, POOL)):
            return resource_id
        name = self.name_of(resource_id)
        return f"site:{name}" if name in CATALOGUE else name

    # Types and flags.

    def defined_kind(self, name: str) -> Optional[str]:
        if name not in self.definitions:
            return None
        return self.definitions[name].get("type", "")

    def flags(self, name: str) -> Optional[str]:
        """Return the flags of its definition, or None if no definition is at hand."""
        if name not in self.definitions:
            return None
        return self.definitions[name].get("flag", "")

    def kind(self, name: str) -> str:
        """Return its type. Without a definition, that is the one that all its values fit."""
        defined = self.defined_kind(name)
        if defined is not None:
            return defined
        if name in self.pools:
            return values.LONG
        if name not in self._kinds and self._offered(name):
            self._kinds[name] = guess_kind(self._offered(name))
        return self._kinds.get(name, values.STRING)

    def note_request(self, name: str, text: str) -> None:
        """Let the first request for a name that is not known here tell its type."""
        if name in self._spellings:
            return
        self._spellings[name] = name
        is_boolean = text.lower() in ("true", "false")
        self._kinds[name] = values.BOOLEAN if is_boolean else guess_kind({text})

    def holds_words(self, name: str) -> bool:
        return self.kind(name) in (values.STRING, values.ARRAY)

    def holds_numbers(self, name: str) -> bool:
        return self.kind(name) in values.NUMBERS

    def number(self, name: str, text: str) -> float:
        return amount(text, self.kind(name))

    def accepts(self, name: str, text: str) -> bool:
        """Say whether PBS would take a request for that value."""
        form = _FORMS.get(self.kind(name), ".+")
        return bool(re.fullmatch(form, text, re.IGNORECASE))

    def vocabulary(self, outline: Outline) -> Vocabulary:
        """Return the submit hook's vocabulary. What a user cannot read is told from the values."""
        types = {name: self.kind(name) for name in self._spellings.values()}
        flags = {}
        for name in list(types):
            defined = self.flags(name)
            if defined is not None:
                flags[name] = defined
            elif name in (*AMOUNTS, *self.pools):
                flags[name] = "nh"
            elif name in self.on_hosts or not self.definitions:
                flags[name] = "h"
        if self.definitions and NGPUS not in self.on_hosts and NGPUS not in self.definitions:
            del types[NGPUS]
        vocabulary = Vocabulary(outline._replace(settings=self.settings), types, flags)
        vocabulary.counters += [name for name in self.pools if name not in vocabulary.counters]
        for name in self.packed & self.on_hosts:
            if self.is_sites_own(name):  # A config that is not at hand has renamed it.
                vocabulary.by_name[name] = Askable(Resource(name, types[name]), is_packed=True)
        return vocabulary

    # What they stand for.

    def is_built_in(self, name: str) -> bool:
        """Say whether it is a resource of the catalogue."""
        return self.id_of(name) in CATALOGUE

    def is_sites_own(self, name: str) -> bool:
        return self.id_of(name).startswith((CUSTOM, POOL))

    def names_hardware(self, name: str) -> bool:
        """Say whether it is the site's own word for hardware, as a rack or an owner is not.

        A user cannot read the config, so a name such as gpu_type counts even without rules.
        """
        if name in self._made_by_rules:
            return True
        if name in self.pools or not self.is_sites_own(name):
            return False
        return bool(_SUGGESTS_HARDWARE.search(name))

    def names_gpus(self, name: str) -> bool:
        """Say whether it is the site's own word for a host's GPUs."""
        resource = self.settings.names.by_name.get(name)
        if resource and resource.rules_read_gpus:
            return True
        return self.names_hardware(name) and "gpu" in name.lower()


def _as_the_hosts_show(settings: Settings, packed: Set[str]) -> Settings:
    """Tell from the keys of `discovery_facts` what is trimmed, as a user cannot read the config."""
    if not packed or settings.publish is not None:
        return settings
    taken = [name for name in CATALOGUE if NAMELESS + name in packed]
    publish = []
    for resource_id in CATALOGUE:
        if resource_id not in taken and settings.names.name_of(resource_id) not in packed:
            publish.append(resource_id)
    values_of_keys = {**settings.values, Settings.publish.path: publish}
    return Settings({**values_of_keys, KEPT: [*settings.kept, *taken]})


def guess_kind(texts: Set[str]) -> str:
    """Return the narrowest type that has all these values, as PBS prints them."""
    if texts <= {"True", "False"}:
        return values.BOOLEAN
    for kind in (values.LONG, values.FLOAT, values.SIZE):
        if all(re.fullmatch(_FORMS[kind], text) for text in texts):
            return kind
    return values.STRING


def guess_pools(hosts: List[Values], resources: SiteResources) -> List[str]:
    """Tell the GPU pools from the values of the natural vnodes, as a user cannot read the config.

    They are the numbers that make up `gpu_count` together with `ngpus`.
    """
    gpu_count = resources.name_of("gpu_count")

    def gpus_in_pools(host: Values) -> int:
        if NGPUS not in host:
            return 0
        return max(_count(host, gpu_count) - _count(host, NGPUS), 0)

    def could_be_a_pool(name: str) -> bool:
        if not resources.is_sites_own(name):
            return False
        return all(_count(host, name) <= gpus_in_pools(host) for host in hosts)

    def looks_like_a_pool(name: str) -> bool:
        # The hook gives every host a number for each pool, and sites name pools after their GPUs.
        if not all(name in host for host in pooled):
            return False
        # A pool's count is 0 on each host without GPUs, as a rack's number is not.
        hosts_with_0 = [host for host in hosts if host.get(name) == "0"]
        return bool(_SUGGESTS_A_POOL.search(name)) or len(hosts_with_0) > 1

    pooled = [host for host in hosts if gpus_in_pools(host)]
    counts: Set[str] = set()
    for host in pooled:
        counts.update(name for name, text in host.items() if text.isdigit() and text != "0")
    names = [name for name in sorted(counts) if could_be_a_pool(name)][:_MOST_POOLS_GUESSED]
    if resources.definitions:  # This also finds them while some GPU is counted nowhere.
        return [name for name in names if "n" in (resources.flags(name) or "")]

    names = [name for name in names if looks_like_a_pool(name)]
    # Each distinct kind of host, as the sum to explain and the numbers to explain it with.
    sums = {(gpus_in_pools(host), tuple(_count(host, name) for name in names)) for host in pooled}

    def sums_explained(is_chosen: Sequence[bool]) -> int:
        return sum(total == sum(itertools.compress(parts, is_chosen)) for total, parts in sums)

    best = max(itertools.product((False, True), repeat=len(names)), key=sums_explained)
    return list(itertools.compress(names, best))


def _count(host: Values, name: str) -> int:
    return whole_number(host.get(name, "")) or 0
