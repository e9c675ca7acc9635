"""A lesson is what `learn` finds for one resource: rules, and the hosts that they do not fit."""

import json
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from ...config import custom, field, writing
from ...config.field import Field
from ...config.file import Config
from ...config.warnings import warnings_of
from ...model import conditions, values
from ...model.conditions import HOSTNAME
from ...model.resources import MEASURED, Resource
from ...pbs.nodes import Node
from ...requests import spelling
from ...system.errors import CommandError, ConfigError
from . import learning, rule_inputs, traits, wordless
from .expectations import host_pattern
from .learning import Hardware, Rule
from .model import BLANK, grouped

_OF_HARDWARE = {"exists", "disk_type", "capacity"}  # Among the sources of `custom`.
_TRIAL_NAME = "learnt_resource"
_NGPUS = 'ngpus takes no rules; to have the hook count it, add "gpu": {"set_ngpus": true}'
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
        own = [k for k, source in settings.custom.items() if source.way in _OF_HARDWARE]
        whole = rule_inputs.published_whole(settings, types)
        # An installed rule may read more than a learnt one does.
        self.all_facts = {node.name: rule_inputs.on_server(node, whole) for node in nodes}
        published = {
            name: each
            for name, each in whole.items()
            if (each.id in (*traits.FACTS, "gpu_mem") or name in own) and name not in names
        }
        published = {k: each for k, each in published.items() if not _is_hand_set(each, nodes)}
        facts = {node.name: rule_inputs.on_server(node, published) for node in nodes}
        facts = {host: each for host, each in facts.items() if each.keys() - MEASURED.keys()}
        if not facts:
            raise CommandError("no host has values from the hook yet; install it first")
        readable = settings.names.by_id
        counts = grouped((key, host) for host in facts for key in facts[host] if key != "gpu_mem")
        known = {k: readable[k] for k, hosts in counts.items() if 2 * len(hosts) >= len(facts)}
        self.facts = {host: each for host, each in facts.items() if each.keys() >= known.keys()}
        self.nodes = {node.name: node for node in nodes if node.name in self.facts}
        self.silent = [node.name for node in nodes if node.name not in self.facts]
        self.hardware = Hardware(self.facts, known)
        lacking = " or ".join(name for name in ("gpu_model", "cpu_arch") if name not in known)
        self.warnings = [_LACKING.format(lacking)] if lacking else []

    def lesson(self, name: str, kind: str) -> Lesson:
        if name.lower() == "ngpus":
            return Lesson(name, {"type": kind, "rules": []}, [], [], [_NGPUS])
        texts = {host: hand_set(node, name) for host, node in self.nodes.items()}
        words_of = {host: _words(kind, text) for host, text in texts.items()}
        rules, explained = learning.draft(name, kind, words_of, self.hardware)
        source = {"type": kind, "rules": rules}
        installed = self._installed(name)
        if installed:
            source = self._extended(installed, rules, words_of)
            explained += self.config.published()[name].rule_words or ()
        given = self._applied(source, words_of)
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
        lesson = Lesson(name, source, list(disagree.values()), unexplained, [])
        return self._checked(lesson, given)

    def _installed(self, name: str) -> Optional[Dict[str, Any]]:
        """Gives the config's entry for the resource, as it is written, if that has rules."""
        if name not in self.config.shared.custom or not self.config.shared.custom[name].rules:
            return None
        entry = writing.changed_keys(self.config)["custom"][name]
        return {**entry, "rules": [item.value for item in Field(entry["rules"]).items()]}

    def _extended(
        self, installed: Dict[str, Any], learnt: List[Rule], words_of: Dict[str, List[str]]
    ) -> Dict[str, Any]:
        """Keeps every installed rule, and adds learnt ones for the words that those do not give."""
        given = self._applied(installed, words_of)
        kind = values.ARRAY if installed["type"] == "array" else installed["type"]
        missing = set()
        for host, words in words_of.items():
            if kind == values.ARRAY or not given[host]:
                missing.update(set(words) - set(given[host]))
        added = []
        for rule in learnt:
            if kind == values.ARRAY:
                rule = {**rule, "then": [word for word in rule["then"] if word in missing]}
            if rule["then"] and (kind == values.ARRAY or str(rule["then"]) in missing):
                added.append(rule)
        return {**installed, "rules": installed["rules"] + added}

    def _with(self, name: str, source: Dict[str, Any]) -> Config:
        tree = field.parse(self.config.data).value
        tree["custom"] = {**(tree.get("custom") or {}), name: source}
        return Config(tree)

    def _applied(
        self, source: Dict[str, Any], words_of: Dict[str, List[str]]
    ) -> Dict[str, List[str]]:
        """Gives each host's words by these rules, or its present ones where only it can tell."""
        if not source["rules"]:
            return {host: [] for host in words_of}
        settings = self._with(_TRIAL_NAME, source).shared
        read = {_TRIAL_NAME: settings.custom[_TRIAL_NAME]}
        rules = read[_TRIAL_NAME].rules
        assert rules
        reads_names = HOSTNAME in json.dumps(source["rules"])
        verdicts: Dict[str, conditions.Verdict] = {}
        found = {}
        for host, node in self.nodes.items():
            facts = self.all_facts[host]
            inputs = {key: facts[key] for key in rules.inputs if key in facts}
            case = host if reads_names else str(inputs)
            if case not in verdicts:
                here = custom.for_host(read, node.natural().name) if reads_names else read
                verdicts[case] = (here[_TRIAL_NAME].rules or rules).apply(inputs)
            text = values.to_text(rules.kind, verdicts[case].value)
            found[host] = _words(rules.kind, text) if verdicts[case].is_sure else words_of[host]
        return found

    def _by_name(self, kind: str, word: str, hosts: List[str]) -> Rule:
        pattern = host_pattern([self.nodes[host].natural().name for host in hosts], is_alone=False)
        return {"if": {"hostname": pattern}, "then": learning.as_then(kind, word)}

    def _checked(self, lesson: Lesson, given: Dict[str, List[str]]) -> Lesson:
        """Adds what `check-config` would say. Rules that would make it invalid are taken out."""
        name, source = lesson.name, lesson.source
        if not source["rules"]:
            return lesson
        try:
            config = self._with(name, source)
        except ConfigError as error:
            return lesson._replace(source={**source, "rules": []}, warnings=[str(error)])
        earlier = warnings_of(self.config)
        warnings = [warning for warning in warnings_of(config) if warning not in earlier]
        if self._installed(name):
            models = {host: facts.get("gpu_model", "") for host, facts in self.facts.items()}
            gaps = wordless.models(config.shared, name, models, given)
            warnings += [wordless.describe(name, *gap) for gap in gaps.items()]
        return lesson._replace(warnings=warnings)


def _is_hand_set(resource: Resource, nodes: List[Node]) -> bool:
    """Without the config, a site's own `gpu_model=A100` would pass for the hook's."""
    if resource.id not in ("gpu_model", "cpu_arch", "gpu_cap"):
        return False
    texts = {node.natural().value(resource.name) for node in nodes} - BLANK
    return any(spelling.check(resource.id, text.split(",")[-1]) for text in texts)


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
    return tuple(values.clean_written(kind, values.parse(kind, word)) for word in sorted(words))
