"""A lesson is what `learn` finds for one resource: rules, and the hosts that they do not fit."""

import json
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from ...base.errors import CommandError, ConfigError
from ...config import strict_json
from ...config.file import Config
from ...model import values
from ...model.faults import MEASURED
from ...model.resources import Resource
from ...probes.custom import SOURCES
from ...requests import spelling
from ...rules import site_rules
from ..pbs.nodes import Node
from . import learning, rule_inputs, traits
from .expectations import host_pattern
from .learning import Hardware, Rule
from .profiles import BLANK, grouped
from .rule_inputs import key_of

_OF_HARDWARE = {"exists", "disk_type", "capacity"}  # Among the sources of `custom`.
_TRIAL_NAME = "learnt_resource"
_LACKING = (
    "the hosts have no {} from the hook, so do not trust this draft. If the config renames that, "
    'give --config. If "publish" leaves it out, take "publish" out and install first.'
)


class Disagreement(NamedTuple):
    host: str
    resource: str
    value: Optional[str]  # As it is set by hand.
    usual: Optional[str]  # What like hardware has, and the rules give.


class Unexplained(NamedTuple):
    resource: str
    value: str
    hosts: List[str]
    rule: Rule  # It keeps the value by the hosts' names.


class Lesson(NamedTuple):
    name: str
    source: Dict[str, Any]  # An entry for `custom`. Its rules may be none.
    disagree: List[Disagreement]
    unexplained: List[Unexplained]
    warnings: List[str]


class Fleet:
    """The hosts whose hardware is on the server. `names` are the resources to learn."""

    def __init__(
        self, nodes: List[Node], config: Config, types: Dict[str, str], names: List[str]
    ) -> None:
        self.config, settings = config, config.shared
        own = [k for k, source in settings[SOURCES].items() if source.keys() & _OF_HARDWARE]
        published = {
            name: each
            for name, each in rule_inputs.published_whole(settings, types).items()
            if (each.origin in (*traits.FACTS, "gpu_mem") or name in own) and name not in names
        }
        published = {k: each for k, each in published.items() if not _is_hand_set(each, nodes)}
        facts = {node.name: rule_inputs.on_server(node, published) for node in nodes}
        facts = {host: each for host, each in facts.items() if each.keys() - MEASURED.keys()}
        if not facts:
            raise CommandError("no host has values from the hook yet; install it first")
        readable = {key_of(each): each for each in settings.all_resources().values()}
        readable.update((name, Resource(name, kind)) for name, kind in MEASURED.items())
        counts = grouped((key, host) for host in facts for key in facts[host] if key != "gpu_mem")
        known = {k: readable[k] for k, hosts in counts.items() if 2 * len(hosts) >= len(facts)}
        self.facts = {host: each for host, each in facts.items() if each.keys() >= known.keys()}
        self.nodes = {node.name: node for node in nodes if node.name in self.facts}
        self.silent = [node.name for node in nodes if node.name not in self.facts]
        self.hardware = Hardware(self.facts, known)
        lacking = " or ".join(name for name in ("gpu_model", "cpu_arch") if name not in known)
        self.warnings = [_LACKING.format(lacking)] if lacking else []

    def lesson(self, name: str, kind: str) -> Lesson:
        texts = {host: hand_set(node, name) for host, node in self.nodes.items()}
        words_of = {host: _words(kind, text) for host, text in texts.items()}
        rules, explained = learning.draft(name, kind, words_of, self.hardware)
        source = {"type": kind, "rules": rules}
        given = self._applied(source) if rules else {host: [] for host in texts}
        disagree = {
            host: Disagreement(host, name, texts[host] or None, ",".join(given[host]) or None)
            for host, words in words_of.items()
            if _differs(kind, words, given[host], explained)
        }
        others = grouped(
            (w, h) for h, words in words_of.items() for w in words if w not in explained
        )
        unexplained = [
            Unexplained(name, word, hosts, self._by_name(kind, word, hosts))
            for word, hosts in others.items()
            if len(hosts) > learning.FEW or not disagree.keys() >= set(hosts)  # Else it is a slip.
        ]
        return Lesson(
            name, source, list(disagree.values()), unexplained, self._warnings(name, source)
        )

    def _with(self, name: str, source: Dict[str, Any]) -> Config:
        tree = strict_json.loads(self.config.data)
        tree["custom"] = {**(tree.get("custom") or {}), name: source}
        return Config(json.dumps(tree).encode())

    def _applied(self, source: Dict[str, Any]) -> Dict[str, List[str]]:
        """Gives each host's words, from the rules as the hook would read and apply them."""
        read = self._with(_TRIAL_NAME, source).shared[SOURCES][_TRIAL_NAME]
        keys = {each.name: key for key, each in self.hardware.known.items()}
        names = list(read["inputs"])
        alike = grouped((tuple(each[keys[k]] for k in names), h) for h, each in self.facts.items())
        found = {}
        for inputs, hosts in alike.items():
            value = site_rules.apply(read, dict(zip(names, inputs))).value
            text = values.to_text(source["type"], value)
            found.update(dict.fromkeys(hosts, _words(source["type"], text)))
        return found

    def _by_name(self, kind: str, word: str, hosts: List[str]) -> Rule:
        pattern = host_pattern([self.nodes[host].natural().name for host in hosts], is_alone=False)
        return {"if": {"hostname": pattern}, "then": learning.as_then(kind, word)}

    def _warnings(self, name: str, source: Dict[str, Any]) -> List[str]:
        """Says what `check-config` would, as of a name that is taken or a word with a space."""
        try:
            found = self._with(name, source).warnings if source["rules"] else []
        except ConfigError as error:
            return [str(error)]
        return [each for each in found if each not in self.config.warnings]


def _is_hand_set(resource: Resource, nodes: List[Node]) -> bool:
    """Without the config, a site's own `gpu_model=A100` would pass for the hook's."""
    if resource.origin not in ("gpu_model", "cpu_arch", "gpu_cap"):
        return False
    texts = {node.natural().value(resource.name) for node in nodes} - BLANK
    return any(spelling.check(resource.origin, text.split(",")[-1]) for text in texts)


def hand_set(node: Node, name: str) -> str:
    """A site may have set it on any of the host's vnodes."""
    texts = (vnode.value(name) for vnode in node.current())
    return next((text for text in texts if text not in BLANK), "")


def _words(kind: str, text: str) -> List[str]:
    if text in BLANK:
        return []
    return list(dict.fromkeys(text.split(","))) if kind == values.ARRAY else [text]


def _differs(kind: str, words: List[str], given: List[str], explained: List[str]) -> bool:
    """Rules that give a host no word, where it has one that they do not explain, are silent."""
    judged = words if given and kind != values.ARRAY else [k for k in words if k in explained]
    return _meant(kind, judged) != _meant(kind, given)


def _meant(kind: str, words: List[str]) -> Tuple[Any, ...]:
    """The order of an array does not count, nor the unit of a size."""
    kind = values.STRING if kind == values.ARRAY else kind
    return tuple(values.clean(kind, values.parse(kind, word)) for word in sorted(words))
