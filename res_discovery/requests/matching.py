"""Whether a vnode satisfies a term, such as `gpu_model=^v100` or `gpu_mem=40gb`.

The submit hook, the server's hook and the commands all judge by this module.
"""

import functools
import re
from typing import Dict, FrozenSet, Iterable, List, Mapping, NamedTuple, Optional, Set, Tuple

from ..config.outline import Outline
from ..config.schema import Settings
from ..model import packed, values
from ..model.conditions import NO_VALUE, Choice, meets, read_choice
from ..model.minimums import least_gpu_memory
from ..model.resources import FACTS, MATCH, NGPUS, WHOLE_AS_STRING, ByName, Resource
from ..model.values import ARRAY, BOOLEAN, NUMBERS, STRING
from ..pbs import node_sets
from ..pbs.consumables import is_booked_on_hosts
from ..probes.gpu.naming import PROFILE, names_in
from . import spelling

# Some values of a vnode, as text, by name.
Values = Dict[str, str]
# A resource's name, and what is asked of it.
Term = Tuple[str, str]

# The longest word of `discovery_match`.
WORD_LIMIT = 1024
HOST, VNODE = "host", "vnode"
PBS_WORDS = (HOST, VNODE, "arch", "vntype")
# To ask for one of these is to ask for a card.
CARDS = ("gpu_cap", "gpu_model", "gpu_mem", "gpu_mem_min")
_OF_ALL_CARDS = ("gpu_model", "gpu_mix", "gpu_count", "gpu_sliced", "gpu_cap")
# These are the same for each card of a host, even where the cards differ.
_OF_THE_DRIVER = ("gpu_driver", "cuda_version", "cuda_min", "nvlink_domain", "gpu_mix")


class Askable(NamedTuple):
    """A resource of which a request can say more than PBS alone would understand."""

    resource: Resource
    is_ours: bool = False
    # Hosts have it only within `discovery_facts`.
    is_packed: bool = False
    # Hosts have only the first element of its array.
    is_narrowed: bool = False

    def holds_words(self) -> bool:
        return self.resource.kind in (STRING, ARRAY)


class Vocabulary:
    """The site's words and ours, our numbers that jobs do not use up, and whatever is packed."""

    def __init__(
        self, outline: Outline, types: Mapping[str, str], flags: Mapping[str, str]
    ) -> None:
        """`types` and `flags` are the server's definitions, with names as they were defined."""
        settings = outline.settings
        self.outline = outline
        self.by_name: ByName[Askable] = ByName()
        self._types = ByName(dict(types))
        self._flags = ByName(dict(flags))
        for name in PBS_WORDS:
            self.by_name[name] = Askable(Resource(name, STRING))
        for name, kind in types.items():
            if kind in (STRING, ARRAY) and _is_open_to_users(self._flags.get(name, "")):
                self.by_name[name] = Askable(Resource(name, kind))
        for resource in settings.published().values():
            self._add_ours(resource, settings, is_packed=False)
        for resource in settings.packed_with_names():
            self._add_ours(resource, settings, is_packed=True)
        for name in (MATCH.name, FACTS):
            self.by_name.pop(name, None)
        self._by_id = {askable.resource.id: askable for askable in self.by_name.values()}
        # The names of the values that tell whether a host's cards differ.
        self.of_all_cards = [self._name_of(key) for key in _OF_ALL_CARDS]
        self.counters = [name for name in settings.counters() if name in self._types]

    def _add_ours(self, resource: Resource, settings: Settings, is_packed: bool) -> None:
        flags = self._flags.get(resource.name, "")
        if not _is_open_to_users(flags) or is_booked_on_hosts(flags):
            return
        if resource.kind == BOOLEAN and not is_packed:
            return
        is_a_string = not is_packed and self._types.get(resource.name) == STRING
        can_be_cut = resource.kind == ARRAY and resource.id not in WHOLE_AS_STRING
        is_narrowed = can_be_cut and (is_a_string or resource.id in settings.single_value)
        self.by_name[resource.name] = Askable(resource, True, is_packed, is_narrowed)

    def get(self, name: str) -> Optional[Askable]:
        askable: Optional[Askable] = self.by_name.get(name)
        return askable

    def with_id(self, resource_id: str) -> Optional[Askable]:
        return self._by_id.get(resource_id)

    def names(self) -> List[str]:
        return [askable.resource.name for askable in self.by_name.values()]

    def our_names(self) -> List[str]:
        return [askable.resource.name for askable in self.by_name.values() if askable.is_ours]

    def to_read(self) -> List[str]:
        """Name the values that `views` and `survey` must be given."""
        names = [
            askable.resource.name for askable in self.by_name.values() if not askable.is_packed
        ]
        others = [name for name in (*self.of_all_cards, FACTS, NGPUS) if name in self._types]
        return list(dict.fromkeys([*names, *others]))

    def is_a_card(self, name: str) -> bool:
        askable = self.get(name)
        return askable is not None and askable.resource.id in CARDS

    def counts_gpus(self, vnode: Values) -> bool:
        """Say whether jobs get the vnode's cards through `ngpus`."""
        gpu = self.outline.settings.gpu
        is_ours = NGPUS in vnode and (gpu.assign or gpu.set_ngpus)
        # The hook's count is 0 for a while if the driver fails. It never gives an Intel card.
        if is_ours and vnode.get(self._name_of("gpu_vendor")) != "intel":
            return True
        return vnode.get(NGPUS, "0") != "0"

    def inputs_of(self, names: Iterable[str]) -> List[str]:
        """Name all the values that `satisfies` can read for terms of these resources."""
        askables = [askable for askable in map(self.get, names) if askable]
        return [*(askable.resource.name for askable in askables), *self.of_all_cards]

    def satisfies(self, vnode: Values, terms: Iterable[Term]) -> bool:
        """Say whether a vnode with these values, as `views` gives them, meets every term."""
        return all(self._meets(vnode, name, text) for name, text in terms)

    def _meets(self, vnode: Values, name: str, text: str) -> bool:
        askable = self.get(name)
        if askable is None:  # The config has given it up since.
            return False
        resource = askable.resource
        offered = vnode.get(resource.name, "")
        try:
            if resource.kind in NUMBERS:
                return _has_at_least(resource, offered, text)
            if resource.kind == BOOLEAN:
                return meets(BOOLEAN, offered, text)
            if resource.name in (HOST, VNODE):
                return _is_among_the_hosts(text, offered)
        except ValueError:  # The value was set by hand, or the word was.
            return False
        choice = read_choice(text)
        if choice.is_negated:
            choice = _in_any_case(choice, offered)
        if resource.id == "gpu_model":
            return self._every_card_is(choice, offered, vnode)
        if not choice.is_negated:
            return choice.holds(offered.split(","))
        if self._may_hide_a_card(resource, vnode):
            return False
        return choice.holds(_all_words(resource.id, offered, askable.is_narrowed))

    # A job may get any of a host's GPUs, and its values say only what they all have.

    def _every_card_is(self, choice: Choice, shared: str, vnode: Values) -> bool:
        shared_names = shared.split(",")
        models = self._value(vnode, "gpu_mix")
        if not choice.is_negated and choice.holds(shared_names):
            return True
        if choice.is_negated and any(map(PROFILE.search, choice.words)):
            has_one_profile = any(map(PROFILE.search, shared_names))
            is_whole = self._value(vnode, "gpu_sliced") == "False"
            if not is_whole and not has_one_profile:
                return False
        if models in NO_VALUE:
            return choice.is_negated and choice.holds(_all_words("gpu_model", shared, True))
        return all(choice.holds([*_names(model), *shared_names]) for model in models.split(","))

    def _may_hide_a_card(self, resource: Resource, vnode: Values) -> bool:
        """Say whether some card of the host could have a word that the resource does not show."""
        if resource.id in _OF_THE_DRIVER or resource.id == "gpu_vendor":
            return False
        if resource.probe != "gpu" and not resource.rules_read_gpus:
            return False
        if self._value(vnode, "gpu_cap").startswith("compute_"):  # Its cards share no binary.
            return True
        has_no_shared_model = self._value(vnode, "gpu_model") == values.NEUTRAL[ARRAY]
        has_gpus = self._value(vnode, "gpu_count") != "0"
        return self._value(vnode, "gpu_mix") not in NO_VALUE or (has_gpus and has_no_shared_model)

    def _value(self, vnode: Values, resource_id: str) -> str:
        return vnode.get(self._name_of(resource_id), "")

    def _name_of(self, resource_id: str) -> str:
        return packed.key_of(resource_id, self.outline.settings.names)


def _is_open_to_users(flags: str) -> bool:
    """Say whether anyone may name it in a chunk. PBS does not check that for what a hook writes."""
    return "h" in flags and "r" not in flags and "i" not in flags


def _has_at_least(resource: Resource, offered: str, wanted: str) -> bool:
    if resource.id == "gpu_mem":
        size = int(str(values.parse(values.SIZE, wanted)))
        wanted = f"{least_gpu_memory(size)}b"
    return meets(resource.kind, offered, wanted)


def _in_any_case(choice: Choice, offered: str) -> Choice:
    """Add the vnode's spellings of its words. Under a NOT, the wrong one would exclude nothing."""
    lowered = {word.lower() for word in choice.words}
    alike = [word for word in offered.split(",") if word.lower() in lowered]
    return choice._replace(words={*choice.words, *lowered, *alike})


def _is_among_the_hosts(text: str, vnode_or_host: str) -> bool:
    choice = _choice_of_hosts(text)
    names = _names_of(vnode_or_host)
    if choice.is_negated:
        names = [_without_padding(name) for name in names]
    return choice.holds(names)


def _without_padding(name: str) -> str:
    """Make `n01` and `n1` the same. Under a NOT, the wrong one would exclude nothing."""
    return re.sub(r"(?<![0-9])0+(?=[0-9])", "", name)


@functools.lru_cache(maxsize=128)
def _choice_of_hosts(text: str) -> Choice:
    choice = read_choice(text.lower())
    node_sets.count(choice.words)
    names = [name for word in choice.words for name in node_sets.expand(word)]
    if choice.is_negated:
        names = [_without_padding(name) for name in names]
    # `n1.` stands for a host that PBS knows as `n1`, whatever its domain is.
    in_any_domain = [name.split(".")[0] + "." for name in names if "." in name]
    return choice._replace(words=frozenset(names + in_any_domain))


def _names_of(vnode_or_host: str) -> List[str]:
    """Return the names that a request can call it by. `node1` also means `node1[0]`."""
    name = vnode_or_host.lower()
    host = name.split("[")[0]
    return [name, host, host.split(".")[0], host + "."]


@functools.lru_cache(maxsize=1024)
def _names(model: str) -> List[str]:
    return [model, *names_in(model)]


@functools.lru_cache(maxsize=4096)
def _all_words(resource_id: str, text: str, with_implied: bool) -> FrozenSet[str]:
    words = text.split(",")
    if with_implied and text not in NO_VALUE:
        return frozenset(words).union(spelling.implied_by(resource_id, words) or ())
    return frozenset(words)


# What the vnodes have.


@functools.lru_cache(maxsize=1024)
def _facts(text: str) -> Values:
    return packed.split_facts(text)


def with_facts(vnode: Values) -> Values:
    """Return the values with those of `discovery_facts`. Do not change the result."""
    if FACTS not in vnode:
        return vnode
    # A packed name can still have the value that the hook left behind when it last published it.
    unpacked = {**vnode, **_facts(vnode[FACTS])}
    del unpacked[FACTS]
    return unpacked


def views(vnodes: Mapping[str, Values], ours: Iterable[str]) -> Dict[str, Values]:
    """Return for each vnode all that a request is judged by. A host's natural vnode comes first.

    That one has our numbers and the packed values, and is the first to hear of a change.
    """
    our_names = set(ours)
    naturals: Dict[str, Values] = {}
    result = {}
    for name, own in vnodes.items():
        view = {**own, VNODE: name}
        for key, text in own.items():
            if values.is_indirect(text):
                view[key] = vnodes.get(text[1:], {}).get(key, "")
        host = view.setdefault(HOST, name.split("[")[0])
        if host not in naturals:
            naturals[host] = result[name] = with_facts(view)
            continue
        natural = naturals[host]
        view = {**natural, **view}
        view.update((key, text) for key, text in natural.items() if key in our_names)
        view.pop(FACTS, None)
        result[name] = view
    return result


class Survey(NamedTuple):
    """What the submit hook must know of the vnodes, in little room."""

    # Every element that some vnode has, by the resource's name.
    words: Dict[str, Set[str]] = {}
    # Each kind of GPU host: its values about GPUs, and whether it counts `ngpus`.
    cards: List[Tuple[Values, bool]] = []
    # The resources, in lower case, for which every vnode has a value.
    everywhere: Set[str] = set()


def survey(vnodes: Iterable[Values], vocabulary: Vocabulary) -> Survey:
    of_gpus = vocabulary.inputs_of(filter(vocabulary.is_a_card, vocabulary.names()))
    worded = []
    for askable in vocabulary.by_name.values():
        name = askable.resource.name
        if askable.holds_words() and name not in (HOST, VNODE):
            worded.append(name)
    texts: Dict[str, Set[str]] = {name: set() for name in worded}
    counting: Dict[Tuple[str, ...], bool] = {}
    for vnode in vnodes:
        for name in worded:
            texts[name].add(vnode.get(name, ""))
        kind = tuple(vnode.get(name, "") for name in of_gpus)
        counting[kind] = counting.get(kind, False) or vocabulary.counts_gpus(vnode)
    words = {name: set(",".join(texts[name]).split(",")) - NO_VALUE for name in worded}
    cards = [(dict(zip(of_gpus, kind)), counts) for kind, counts in sorted(counting.items())]
    everywhere = {name.lower() for name in worded if texts[name].isdisjoint(NO_VALUE)}
    return Survey(words, cards, everywhere)
