"""Finds the GPU hosts to which a site's rules give no word, as when a new model has been bought."""

import json
from typing import Dict, List, Set

from ...config.schema import Settings
from ...model.conditions import RuleSet
from ...model.values import ARRAY, STRING
from ...pbs.node_sets import few
from .model import BLANK, Profile, SiteNames, grouped
from .trouble import Trouble, is_degraded

NO_WORD = "no_word"


def troubles(hosts: List[Profile], settings: Settings, names: SiteNames) -> List[Trouble]:
    found = []
    for name, source in settings.custom.items():
        if not source.rules or settings.log_only:
            continue
        key = names.to_catalogue(name)
        judged = [host for host in hosts if key in host.facts and not is_degraded(host)]
        cards = {host.name: host.get("gpu_model") for host in judged}
        words = {host.name: host.elements(key) for host in judged}
        for model, lacking in models(settings, name, cards, words).items():
            cause = f"no rule gives {name} a value for gpu_model={model}"
            advice = f"add a rule such as {_rule_for(model, source.rules)} to {name}"
            found.append(Trouble(lacking, NO_WORD, False, cause, advice))
    return found


def describe(name: str, model: str, hosts: List[str]) -> str:
    return f"no rule gives {name} a value for gpu_model={model}, on {few(hosts)}"


def models(
    settings: Settings, name: str, cards: Dict[str, str], words: Dict[str, List[str]]
) -> Dict[str, List[str]]:
    """Gives the hosts of each model that the rules pass over. `cards` has each host's gpu_model."""
    source = settings.custom[name].rules
    if source is None:
        return {}
    resources = settings.names.by_id
    reads_gpus = any(k in resources and resources[k].probe == "gpu" for k in source.inputs)
    if source.kind not in (STRING, ARRAY) or not reads_gpus:
        return {}
    by_model = grouped((text, host) for host, text in cards.items() if text not in BLANK)
    served = [text for text, hosts in by_model.items() if any(words[host] for host in hosts)]
    # An array's word may be meant for only a few of the models.
    if source.kind == ARRAY and 2 * len(served) < len(by_model):
        return {}
    named = _words_in_conditions(source)
    found: Dict[str, List[str]] = {}
    for text, hosts in by_model.items():
        card_names = text.split(",")
        if text not in served and named.isdisjoint(card_names):
            found.setdefault(card_names[-1], []).extend(hosts)
    return found


def _words_in_conditions(source: RuleSet) -> Set[str]:
    """A model that some rule names has been thought of, even if it gets no word."""
    found: Set[str] = set()
    for rule in source.rules:
        for condition in rule.when + rule.unless:
            found.update(*condition.values())
    return found


def _rule_for(model: str, source: RuleSet) -> str:
    is_upper_case = any(word.isupper() for word in source.words)
    word = model.upper() if is_upper_case else model
    return json.dumps({"if": {"gpu_model": model}, "then": word})
