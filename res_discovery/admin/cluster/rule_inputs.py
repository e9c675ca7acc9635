"""The facts that a site's rules read, as far as the server has them from the hook."""

import functools
from typing import Dict

from ...config.schema import Settings
from ...discovery.catalogue import CATALOGUE, DERIVED
from ...model import values
from ...model.resources import CPUS, ERRORS, MEMORY, WHOLE_AS_STRING, Resource
from ...pbs.nodes import Node
from .model import total

# The text of each value that is known, by id.
Facts = Dict[str, str]
_MINIMUMS = {name: source for name, (source, _) in DERIVED.items() if name in CATALOGUE}


def published_whole(settings: Settings, types: Dict[str, str]) -> Dict[str, Resource]:
    """Leaves out each array that the server has only the first element of."""

    def is_cut(name: str, resource: Resource) -> bool:
        is_single = resource.id in settings.single_value or types.get(name.lower()) == values.STRING
        is_whole = resource.kind != values.ARRAY or resource.id in WHOLE_AS_STRING
        return is_single and not is_whole

    return {k: each for k, each in settings.published().items() if not is_cut(k, each)}


def on_server(node: Node, published: Dict[str, Resource]) -> Facts:
    """The values of a probe that reports trouble are not known. `mem` and `cpus` are PBS's own."""
    natural = node.natural()
    troubled = natural.value(ERRORS).split(",")
    facts = {
        each.id: natural.value(name)
        for name, each in published.items()
        if name in natural.available and each.probe not in troubled
    }
    for name, source in _MINIMUMS.items():
        if name not in facts and source in facts:
            facts[name] = _minimums(name, facts[source])
    measured = {MEMORY: total(node.current(), MEMORY), CPUS: natural.physical_cpus}
    facts.update((name, str(amount)) for name, amount in measured.items() if amount)
    return facts


@functools.lru_cache(maxsize=None)
def _minimums(name: str, text: str) -> str:
    source, derive = DERIVED[name]
    try:
        value = values.parse(CATALOGUE[source].kind, text)
    except ValueError:  # It was set by hand.
        value = None
    return values.to_text(values.ARRAY, value and derive(value))
