"""`learn` drafts the rules that give a site's hand-set values back, and changes nothing."""

import argparse
import contextlib
import json
from collections import Counter, defaultdict
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

from ...config import custom, field, writing
from ...config.field import Field
from ...config.file import Config
from ...model import values
from ...model.conditions import HOSTNAME, RuleSet, Verdict
from ...model.resources import MEASURED, NGPUS, ByName, Resource
from ...pbs import server
from ...pbs.node_sets import few
from ...requests import spelling
from ...system.errors import CommandError, ConfigError
from ..command import FINDING, SUCCESS, Result, as_json
from ..local.config_warnings import warnings_of
from ..wording import as_config_lines, config_comment
from . import rule_search, source, traits, trouble
from .expect import exact_pattern
from .model import BLANK, Cluster, Host, published_whole
from .rule_search import Written
from .site_resources import guess_kind

SUMMARY = "draft rules that give your hand-set resources their values from the hardware"
EXAMPLES = ["learn gpu_type cpu_type", "learn gpu_type --from nodes.txt > draft.json"]
_REMARKS_SHOWN = 50
# The ways in which a custom resource can tell of hardware.
_WAYS_OF_HARDWARE = ("exists", "disk_type", "capacity")
_NO_RULES_FOR_NGPUS = (
    'ngpus takes no rules; to have the hook count it, add "gpu": {"set_ngpus": true}'
)
_LACKING = (
    "the hosts have no {} from the hook, so do not trust this draft. If the config renames that, "
    'give --config. If "disable" has it, take it out of that and install first.'
)

# For each host, the elements of its value of one resource. It has none if that is blank.
_WordsByHost = Dict[str, List[str]]


class _Disagreement(NamedTuple):
    host: str
    resource: str
    value: Optional[str]  # As it is set by hand.
    usual: Optional[str]  # What like hardware has, and the rules give.


class _Unexplained(NamedTuple):
    resource: str
    value: str
    hosts: List[str]
    rule: Written  # It keeps the value by the hosts' names.


class _Draft(NamedTuple):
    """What is found for one resource: rules, and the hosts that they do not fit."""

    name: str
    entry: Written  # For `custom`. Its list of rules may be empty.
    disagree: List[_Disagreement] = []
    unexplained: List[_Unexplained] = []
    warnings: List[str] = []


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", metavar="NAME", nargs="+", help="a resource that you set by hand")
    source.add_arguments(parser)


def run(arguments: argparse.Namespace) -> Result:
    config = source.site_config(arguments.config)
    cluster = source.read_cluster(arguments.source, config.shared)
    types: ByName[str] = ByName()
    if not arguments.source:
        with contextlib.suppress(CommandError):  # Not every site lets users ask.
            types = ByName(server.types_in(server.definitions()))
    names = list(dict.fromkeys(map(cluster.resources.spelling, arguments.names)))
    kinds = {name: _kind_of(name, cluster, types) for name in names}
    drafter = _Drafter(cluster, config, types, names)
    drafts = [drafter.draft(name, kind) for name, kind in kinds.items()]

    document: Dict[str, Any] = {
        "custom": {draft.name: _as_json(draft.entry) for draft in drafts if draft.entry["rules"]},
        "disagree": as_json([host for draft in drafts for host in draft.disagree]),
        "unexplained": as_json([word for draft in drafts for word in draft.unexplained]),
        "warnings": drafter.warnings + [text for draft in drafts for text in draft.warnings],
        "no_values": drafter.left_out,
    }
    has_findings = document["disagree"] or document["unexplained"] or document["warnings"]
    lines = _as_a_config(drafts, drafter, source.warnings_for_a_draft(arguments))
    return Result(document, lines, FINDING if has_findings else SUCCESS)


def _kind_of(name: str, cluster: Cluster, types: ByName[str]) -> str:
    """Return the type of a resource to learn. Raise CommandError if no host has a value for it."""
    texts = cluster.offered(name)
    if not texts:
        known = cluster.resources.on_hosts
        hint = f"; did you mean {field.nearest(name, known)}?" if known else ""
        raise CommandError(f"no host has a value for {name}{hint}")
    installed = cluster.resources.settings.custom.get(name)
    if installed:
        return installed.kind
    if types.get(name):
        return types[name]
    # Only the values can tell, since a name like one of ours may be of another type.
    if any("," in text for text in texts):
        return values.ARRAY
    return guess_kind(texts)


class _Drafter:
    """Drafts rules from the hosts whose hardware is on the server."""

    def __init__(
        self, cluster: Cluster, config: Config, types: ByName[str], to_learn: List[str]
    ) -> None:
        self.config = config
        published = published_whole(cluster.resources.settings, types)
        of_hardware = {}
        for name, resource in published.items():
            if name not in to_learn and _tells_of_hardware(name, resource, cluster):
                of_hardware[name] = resource
        facts = {host.name: host.facts(of_hardware) for host in cluster.hosts}
        facts = {host: texts for host, texts in facts.items() if texts.keys() - MEASURED.keys()}
        if not facts:
            raise CommandError("no host has values from the hook yet; install it first")

        # A rule may read what at least half of the hosts have. `gpu_mem` only gives `gpu_mem_min`.
        host_counts = Counter(resource_id for texts in facts.values() for resource_id in texts)
        readable = {}
        for resource_id, hosts in host_counts.items():
            if 2 * hosts >= len(facts) and resource_id != "gpu_mem":
                readable[resource_id] = config.shared.names.by_id[resource_id]
        self.facts = {host: texts for host, texts in facts.items() if texts.keys() >= set(readable)}
        self.hardware = traits.Hardware(self.facts, readable)
        self.hosts = {host.name: host for host in cluster.hosts if host.name in self.facts}
        self.left_out = [host.name for host in cluster.hosts if host.name not in self.facts]
        # An installed rule may read more than a drafted one does.
        self.all_facts = {name: host.facts(published) for name, host in self.hosts.items()}
        lacking = [name for name in ("gpu_model", "cpu_arch") if name not in readable]
        self.warnings = [_LACKING.format(" or ".join(lacking))] if lacking else []

    def draft(self, name: str, kind: str) -> _Draft:
        if name.lower() == NGPUS:
            return _Draft(name, {"type": kind, "rules": []}, warnings=[_NO_RULES_FOR_NGPUS])
        texts = {host.name: _hand_set_value(host, name) for host in self.hosts.values()}
        by_hand = {host: _words(kind, text) for host, text in texts.items()}
        rules, explained = rule_search.find_rules(name, kind, by_hand, self.hardware)
        entry = {"type": kind, "rules": rules}
        installed = self._installed_entry(name)
        if installed:
            entry = self._extended(name, installed, rules, by_hand)
            explained += self.config.published()[name].rule_words or ()
        by_rules = self._words_by_rules(name, entry, by_hand)

        disagree = []
        hosts_by_other_word = defaultdict(list)
        for host, words in by_hand.items():
            if _disagrees(kind, words, by_rules[host], explained):
                usual = ",".join(by_rules[host])
                disagree.append(_Disagreement(host, name, texts[host] or None, usual or None))
            for word in words:
                if word not in explained:
                    hosts_by_other_word[word].append(host)
        disagreeing = {disagreement.host for disagreement in disagree}
        unexplained = []
        for word, hosts in hosts_by_other_word.items():
            is_a_likely_typo = len(hosts) <= rule_search.FEW_HOSTS and disagreeing >= set(hosts)
            if not is_a_likely_typo:
                pattern = exact_pattern([self.hosts[host] for host in hosts])
                rule = {"if": {HOSTNAME: pattern}, "then": rule_search.as_then(kind, word)}
                unexplained.append(_Unexplained(name, word, hosts, rule))
        return self._checked(_Draft(name, entry, disagree, unexplained), by_rules)

    def _installed_entry(self, name: str) -> Optional[Written]:
        """Return the config's entry for the resource, as it is written, if that has rules."""
        installed = self.config.shared.custom.get(name)
        if installed is None or installed.rules is None:
            return None
        entry = writing.changed_keys(self.config)["custom"][name]
        return {**entry, "rules": [rule.value for rule in Field(entry["rules"]).items()]}

    def _extended(
        self, name: str, installed: Written, drafted: List[Written], by_hand: _WordsByHost
    ) -> Written:
        """Keep every installed rule, and add drafted ones for the words that those do not give."""
        is_array = self.config.shared.custom[name].kind == values.ARRAY
        by_rules = self._words_by_rules(name, installed, by_hand)
        missing = set()
        for host, words in by_hand.items():
            if is_array or not by_rules[host]:
                missing.update(set(words) - set(by_rules[host]))
        rules = list(installed["rules"])
        for rule in drafted:
            if is_array:
                words = [word for word in rule["then"] if word in missing]
                if words:
                    rules.append({**rule, "then": words})
            elif rule["then"] and str(rule["then"]) in missing:
                rules.append(rule)
        return {**installed, "rules": rules}

    def _words_by_rules(self, name: str, entry: Written, by_hand: _WordsByHost) -> _WordsByHost:
        """Return each host's words by these rules, or its present ones where only it can tell."""
        if not entry["rules"]:
            return {host: [] for host in by_hand}
        # The entry is read alone, since the config may not be able to take its name.
        section = field.parse(json.dumps({name: entry}).encode()).value
        sources = custom.read(Field(section, "custom", Config(self.config.data).top.context))
        goes_by_host_name = HOSTNAME in json.dumps(entry["rules"])
        verdicts: Dict[object, Verdict] = {}  # Thousands of hosts have the same few inputs.
        by_rules = {}
        for host in self.hosts.values():
            here = custom.for_host(sources, host.natural.name) if goes_by_host_name else sources
            rules = here[name].rules or RuleSet(here[name].kind)
            facts = self.all_facts[host.name]
            case = host if goes_by_host_name else tuple(map(facts.get, rules.inputs))
            if case not in verdicts:
                verdicts[case] = rules.apply(facts)
            if verdicts[case].is_sure:
                text = values.to_text(rules.kind, verdicts[case].value)
                by_rules[host.name] = _words(rules.kind, text)
            else:
                by_rules[host.name] = by_hand[host.name]
        return by_rules

    def _checked(self, draft: _Draft, by_rules: _WordsByHost) -> _Draft:
        """Add what `check-config` would say. Take out rules that would make the config invalid."""
        if not draft.entry["rules"]:
            return draft
        keys = field.parse(self.config.data).value
        keys["custom"] = {**(keys.get("custom") or {}), draft.name: draft.entry}
        try:
            config = Config(keys)
        except ConfigError as error:
            return draft._replace(entry={**draft.entry, "rules": []}, warnings=[str(error)])
        earlier = warnings_of(self.config)
        warnings = [warning for warning in warnings_of(config) if warning not in earlier]
        if self._installed_entry(draft.name):
            models = {host: facts.get("gpu_model", "") for host, facts in self.facts.items()}
            with_a_word = {host for host, words in by_rules.items() if words}
            unnamed = trouble.unnamed_models(config.shared, draft.name, models, with_a_word)
            for model, hosts in unnamed.items():
                warnings.append(f"{trouble.no_word_for(draft.name, model)}, on {few(hosts)}")
        return draft._replace(warnings=warnings)


def _tells_of_hardware(name: str, resource: Resource, cluster: Cluster) -> bool:
    """Say whether a drafted rule may go by what the server has for this resource."""
    own = cluster.resources.settings.custom.get(name)
    if own:
        return own.way in _WAYS_OF_HARDWARE
    if resource.id in ("gpu_model", "cpu_arch", "gpu_cap"):
        # Without the config, a site's own `gpu_model=A100` would pass for the hook's.
        texts = {natural.get(name, "") for natural in cluster.natural_values()} - BLANK
        return not any(spelling.check(resource.id, text.split(",")[-1]) for text in texts)
    return resource.id in traits.FACTS or resource.id == "gpu_mem"


def _hand_set_value(host: Host, name: str) -> str:
    """Return the host's value, which a site may have set on any of its vnodes."""
    texts = [host.on(vnode).get(name, "") for vnode in host.current]
    return next((text for text in texts if text not in BLANK), "")


def _words(kind: str, text: str) -> List[str]:
    if text in BLANK:
        return []
    if kind == values.ARRAY:
        return list(dict.fromkeys(text.split(",")))
    return [text]


def _disagrees(kind: str, by_hand: List[str], by_rules: List[str], explained: List[str]) -> bool:
    """Compare a host's words. One that no rule explains counts only if a rule would replace it."""
    would_be_replaced = by_rules and kind != values.ARRAY
    if not would_be_replaced:
        by_hand = [word for word in by_hand if word in explained]
    return _comparable(kind, by_hand) != _comparable(kind, by_rules)


def _comparable(kind: str, words: List[str]) -> List[values.Value]:
    """Return words so that the order of an array does not count, nor the unit of a size."""
    of_a_word = values.STRING if kind == values.ARRAY else kind
    return [
        values.clean_written(of_a_word, values.parse(of_a_word, word)) for word in sorted(words)
    ]


# Printing.


def _as_json(entry: Written) -> Any:
    """Make an installed rule's whole numbers numbers again. Others stay text, as 12.10 must."""
    return json.loads(writing.dumps(entry), parse_float=str)


def _as_a_config(drafts: List[_Draft], drafter: _Drafter, warnings: List[str]) -> List[str]:
    """Write the drafts with the rest of the site's config, so that installing it loses nothing."""
    rest = writing.changed_keys(drafter.config)
    replaced = [draft.name for draft in drafts if draft.entry["rules"]]
    members = []
    for name, entry in (rest.pop("custom", None) or {}).items():
        if name not in replaced:
            members.append(writing.member(name, entry))
    members += map(config_comment, warnings + drafter.warnings)
    if drafter.left_out:
        remark = f"left out, as their hardware is not known: {few(drafter.left_out)}"
        members.append(config_comment(remark))
    for draft in drafts:
        members += _members_of(draft, drafter.hosts)
    return as_config_lines("custom", members, rest)


def _members_of(draft: _Draft, hosts: Dict[str, Host]) -> Iterator[str]:
    remarks = [*draft.warnings, *_remarks_on_hosts(draft)]
    remarks += [_remark_on(word, hosts) for word in draft.unexplained]
    if len(remarks) > _REMARKS_SHOWN:
        remarks[_REMARKS_SHOWN:] = [f"and {len(remarks) - _REMARKS_SHOWN:,} more; see --json"]
    yield from map(config_comment, remarks)
    has_rules = bool(draft.entry["rules"])
    if draft.unexplained:
        how = f"move the rules of #{draft.name} into {draft.name}"
        if not has_rules:
            how = f"rename #{draft.name} to {draft.name}"
        yield config_comment(f"to keep such a value by the host's name, {how}")
        by_host_name = [word.rule for word in draft.unexplained[:_REMARKS_SHOWN]]
        yield _member("#" + draft.name, {"type": draft.entry["type"], "rules": by_host_name})
    if has_rules:
        yield _member(draft.name, draft.entry)


def _remarks_on_hosts(draft: _Draft) -> Iterator[str]:
    hosts_by_values: Dict[Tuple[Optional[str], Optional[str]], List[str]] = defaultdict(list)
    for disagreement in draft.disagree:
        hosts_by_values[disagreement.value, disagreement.usual].append(disagreement.host)
    for (value, usual), hosts in hosts_by_values.items():
        by_hand = f"{draft.name} is {value or 'not set'} on {few(hosts)}"
        yield f"{by_hand}, but the other hosts suggest {usual or 'no value'}: probably a mistake"


def _remark_on(word: _Unexplained, hosts: Dict[str, Host]) -> str:
    remark = f"no hardware fact explains {word.resource}={word.value} on {few(word.hosts)}"
    if all(hosts[name].elements("gpu_mix") for name in word.hosts):
        remark += (
            ", whose GPUs are of several models. The value is lost unless you write a rule for it,"
            " which can name the model that your pools leave there"
        )
    return remark


def _member(name: str, entry: Written) -> str:
    """Write an entry of `custom`, with a line for each rule."""
    other_keys = {key: value for key, value in entry.items() if key != "rules"}
    without_last_brace = writing.dumps(other_keys)[:-1]
    rules = ",".join(f"\n  {writing.dumps(rule)}" for rule in entry["rules"])
    return f'{json.dumps(name)}: {without_last_brace}, "rules": [{rules}]}}'
