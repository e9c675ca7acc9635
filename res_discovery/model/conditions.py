"""Whether a host's value meets a request, and what a site's rules make of the host's values.

    {"if": {"gpu_model": "a100"}, "unless": {"gpu_sliced": true}, "then": "A100"}

The hosts and the server's commands both judge by this module.
"""

from ..system.hints import Any, Collection, Dict, Iterable, List, NamedTuple, Optional, Tuple
from ..system.text import safe
from .minimums import least_gpu_memory
from .resources import MEMORY
from .values import (
    ARRAY,
    BOOLEAN,
    NEUTRAL,
    NUMBERS,
    STRING,
    Value,
    clean,
    clean_written,
    parse,
    to_text,
)

# A condition on `mem` allows for what the firmware and the kernel keep.
MEMORY_TOLERANCE = 0.95
# In a condition, this key has a host pattern. It is settled before the rules are applied.
HOSTNAME = "hostname"
NOT, OR = "^", "|"
NO_VALUE = {"", NEUTRAL[STRING]}
# For each resource's id, the requests that its value must all meet.
Condition = Dict[str, List[str]]


def meets(kind: str, offered: str, wanted: str) -> bool:
    """Judge two texts as PBS's scheduler does. Raises ValueError if one is not of that type.

    A word must be one element of the value, and a number means at least. An empty `offered` is an
    unset value, which counts as False or 0.
    """
    if kind not in (BOOLEAN, *NUMBERS):
        return wanted in offered.split(",")
    have: Any = parse(kind, offered or NEUTRAL[kind])
    if kind == BOOLEAN:
        return bool(have == parse(kind, wanted))
    return bool(have >= parse(kind, wanted))


class Choice(NamedTuple):
    """A request for a word: `a100|h100` is any of them, and `^v100|t4` is none of them."""

    words: Collection[str]
    is_negated: bool = False

    def __str__(self) -> str:
        return (NOT if self.is_negated else "") + OR.join(self.words)

    def holds(self, elements: Iterable[str]) -> bool:
        """Judge the elements of a host's value. A host with no value meets no NOT."""
        has = set(elements)
        has_one = any(element in self.words for element in has)
        if self.is_negated:
            return bool(has - NO_VALUE) and not has_one
        return has_one


def read_choice(text: str) -> Choice:
    if text.startswith(NOT):
        return Choice(text[len(NOT) :].split(OR), is_negated=True)
    return Choice(text.split(OR))


def satisfies(kind: str, offered: str, wanted: str) -> bool:
    """Judge two texts as `meets` does, but let a word be a Choice."""
    if kind in (STRING, ARRAY):
        return read_choice(wanted).holds(offered.split(","))
    return meets(kind, offered, wanted)


def requests_in(resource_id: str, kind: str, wanted: Any) -> List[str]:
    """Return the requests that a condition's value stands for. A list means all its elements."""
    if resource_id == MEMORY:
        wanted = int(wanted * MEMORY_TOLERANCE)
    if resource_id == "gpu_mem" and wanted:
        wanted = least_gpu_memory(wanted)
    if kind not in (STRING, ARRAY) or not wanted:
        return [comparable(kind, wanted)]
    requests = []
    for text in wanted if kind == ARRAY else [wanted]:
        choice = read_choice(text)
        requests.append(str(choice._replace(words=[safe(word) for word in choice.words])))
    return requests


def comparable(kind: str, value: Any) -> str:
    """Return the text that a condition compares. In it, `rack 1` and `rack_1` are the same."""
    if kind in (ARRAY, STRING):
        value = clean(kind, value)
    return to_text(kind, value)


class Rule(NamedTuple):
    # Each is a list of conditions, of which one must hold.
    when: List[Condition]
    unless: List[Condition]
    then: Any


class Verdict(NamedTuple):
    value: Value
    applied: List[int]  # The rules that gave the value, counted from 0.
    is_sure: bool  # False if an input that is not known could have changed the value.


class RuleSet(NamedTuple):
    """The rules of one resource, or of one pool."""

    kind: str  # The type of the value that they give.
    rules: List[Rule] = []
    # The type of each resource that they read, by its id.
    inputs: Dict[str, str] = {}
    # Every word that they can give.
    words: Tuple[str, ...] = ()
    reads_only_gpus: bool = False

    def apply(self, texts: Dict[str, str]) -> Verdict:
        """Work out the value from `texts`, which has each input that is known, by its id.

        A rule that an unknown input could decide does not apply, nor does a later one in its place.
        """
        applied = []
        is_sure = True
        for number, rule in enumerate(self.rules):
            wanted = self._any_holds(rule.when, texts)
            if wanted is False:
                continue
            excluded = self._any_holds(rule.unless, texts)
            if excluded is True:
                continue
            if wanted is None or excluded is None:
                is_sure = False
            else:
                applied.append(number)
            if self.kind != ARRAY:
                break
        return Verdict(clean_written(self.kind, self._given_by(applied)), applied, is_sure)

    def _any_holds(self, conditions: List[Condition], texts: Dict[str, str]) -> Optional[bool]:
        """Return True, False, or None where the answer depends on an input that is not known."""
        answer: Optional[bool] = False
        for condition in conditions:
            if self._is_refuted(condition, texts):
                continue
            if condition.keys() <= texts.keys():
                return True
            answer = None
        return answer

    def _is_refuted(self, condition: Condition, texts: Dict[str, str]) -> bool:
        for resource_id in condition.keys() & texts.keys():
            for request in condition[resource_id]:
                if not satisfies(self.inputs[resource_id], texts[resource_id], request):
                    return True
        return False

    def _given_by(self, applied: List[int]) -> Any:
        if not applied:
            return None
        if self.kind != ARRAY:
            return self.rules[applied[0]].then
        words = []
        for number in applied:
            words += self.rules[number].then
        return words
