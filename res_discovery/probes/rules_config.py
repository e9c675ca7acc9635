"""Reads a resource's `rules`, or a pool, into the plain data that `rules.site_rules` applies."""

import re
from typing import Any, Callable, Dict, List

from ..model.conditions import requests_in
from ..model.field import Field
from ..model.patterns import matches_host
from ..model.resources import Resource
from ..model.site_rules import Condition
from ..model.values import BOOLEAN, NUMBERS, clean_written, to_text

RULES_LIMIT = 1000
HOSTNAME = "hostname"
_SIDES = ("if", "unless")


def read(field: Field, kind: str) -> Dict[str, Any]:
    """Gives the rules, the type of each resource that they read, and what they can give."""
    items = field.items()
    if not 0 < len(items) <= RULES_LIMIT:
        raise field.error(f"expected a list of 1 to {RULES_LIMIT} rules")
    # The file's names are read first, and until then a condition cannot be.
    known = _readable(field.reading.resources)
    inputs: List[Resource] = []
    rules = [_rule(item, kind, known, inputs) for item in items if known]
    texts = (to_text(kind, clean_written(kind, rule["then"])) for rule in rules)
    return {
        "rules": rules,
        "inputs": {each.name: each.kind for each in inputs},
        "words": tuple(dict.fromkeys(word for text in texts for word in text.split(","))),
        "of_gpus": {each.probe for each in inputs} == {"gpu"},
    }


def read_pool(field: Field) -> Dict[str, Any]:
    """A pool is a condition, or a list of which any one may hold. Each may have an `unless`."""
    if field.value in (None, []):
        raise field.expected('a condition, such as {"gpu_model": "t4"}')
    known = _readable(field.reading.resources)
    inputs: List[Resource] = []
    rules = [
        {
            "if": [_condition(item, known, inputs, "unless")],
            "unless": [_condition(each, known, inputs) for each in item["unless"].items()],
            "then": True,
        }
        for item in field.items()
    ]
    for counter in (each for each in inputs if each.probe == "gpu" and "n" in each.flag):
        raise field.error(f"it cannot read {counter.name}, whose count depends on the pools")
    return {"type": BOOLEAN, "rules": rules, "inputs": {each.name: each.kind for each in inputs}}


def _readable(resources: Dict[str, Resource]) -> Dict[str, Resource]:
    """Where rules have taken over one of the hook's names, a condition still means the hook's."""
    ours = {each.origin: each for each in resources.values() if each.origin}
    return {
        name: each if each.rule_words is None else ours.get(name.lower(), each)
        for name, each in resources.items()
    }


def _rule(
    field: Field, kind: str, known: Dict[str, Resource], inputs: List[Resource]
) -> Dict[str, Any]:
    for key in field.entries().keys() - {*_SIDES, "then"}:
        raise field[key].error('unknown key; a rule has "if", "unless" and "then"')
    if field["then"].value in (None, []):
        raise field.error('needs a "then", which is the value that it gives')
    if field["if"].value == []:
        raise field["if"].expected("a condition, or a list of at least one")
    rule = {k: [_condition(each, known, inputs) for each in field[k].items()] for k in _SIDES}
    return {**rule, "if": rule["if"] or [{}], "then": field["then"].published(kind)}


def _condition(
    field: Field, known: Dict[str, Resource], inputs: List[Resource], *other_keys: str
) -> Condition:
    if field.value is None:
        raise field.expected("an object")
    condition: Condition = {}
    for resource, wanted, path in field.condition(known, HOSTNAME, *other_keys):
        if resource.rule_words is not None and field.path.startswith("custom"):
            raise Field(None, path).error("a rule cannot read what other rules give")
        if wanted is None:
            raise Field(None, path).expected("a value")
        if resource.kind in NUMBERS and not wanted:
            Field(None, path, field.reading).warn('a number means at least; for none, use "unless"')
        inputs.append(resource)
        requests = requests_in(resource.name, resource.kind, wanted)
        condition.setdefault(resource.name, []).extend(requests)
    if HOSTNAME in field.entries():
        condition[HOSTNAME] = [field[HOSTNAME].host_pattern().pattern]
    return condition


def for_host(rules: List[Dict[str, Any]], host: str) -> List[Dict[str, Any]]:
    """Settles each `hostname` now, so that a steady run needs no regular expressions."""

    def settled(conditions: List[Condition]) -> List[Condition]:
        here = (k for k in conditions if HOSTNAME not in k or _matches(k[HOSTNAME][0], host))
        return [{name: each[name] for name in each if name != HOSTNAME} for each in here]

    return _with_conditions(rules, settled)


def excerpt(field: Field, host: str) -> List[Dict[str, Any]]:
    """Gives the rules as written, for a capture, with patterns that name no host."""
    rules = [item.as_written() for item in field.items()]
    return _with_conditions(rules, lambda each: _without_host_names(each, host))


def excerpt_of_pool(field: Field, host: str) -> List[Dict[str, Any]]:
    conditions = _without_host_names(field.as_written(), host)
    return _with_conditions(conditions, lambda each: _without_host_names(each, host))


def _without_host_names(conditions: Any, host: str) -> List[Dict[str, Any]]:
    def settled(condition: Dict[str, Any]) -> Dict[str, Any]:
        if HOSTNAME not in condition:
            return condition
        return {**condition, HOSTNAME: "^" if _matches(condition[HOSTNAME], host) else "^$"}

    return [settled(each.value) for each in Field(conditions).items()]


def _with_conditions(rules: List[Any], change: Callable[[Any], Any]) -> List[Dict[str, Any]]:
    return [{**rule, **{k: change(rule[k]) for k in _SIDES if rule.get(k)}} for rule in rules]


def _matches(pattern: str, host: str) -> bool:
    return matches_host(re.compile(pattern.strip()), host)
