"""Reads one value as people type it, and gives its one spelling.

    typed                   spelt
    gpu_model="V100,A100"   a100|v100
    gpu_mem=40G             40gb

A value that cannot be understood is refused, with the spelling that would work.
"""

import math
import re
from typing import Callable, List, Optional, Set

from ..config.outline import Outline
from ..model import values
from ..model.conditions import NO_VALUE, NOT, OR, Choice, read_choice
from ..model.minimums import GPU_MEMORY_LIMIT_GIB
from ..model.resources import Resource
from ..model.values import BOOLEAN, GIB, KIB, NUMBERS, SIZE
from ..pbs import node_sets
from ..pbs.select_spec import AND, term, unquote
from ..system.errors import JobError
from ..system.text import ELEMENT_LIMIT, SAFE_CHARACTERS
from . import spelling
from .matching import HOST, VNODE, WORD_LIMIT, Askable, Survey

TOO_LONG = f"the limit of {WORD_LIMIT} characters; for hosts, write n[01-99]"
_OPERATORS = re.compile(r"[\^|,!*?<>&]")
# A comma within the brackets of a range parts no choices.
_COMMA = re.compile(r",(?![0-9,-]*\])")
_MOST_WILDCARDS = 2
_WORDS_SUGGESTED = 10


def is_an_expression(name: str, text: str) -> bool:
    if name.lower() in (HOST, VNODE) and node_sets.RANGE.search(text):
        return True
    return AND in text or f":{name}=".lower() in text.lower() or bool(_OPERATORS.search(text))


def refusal(name: str, text: str, cause: str) -> JobError:
    return JobError(f"cannot take {term(name, text[:100])}: {cause}")


class Reader:
    def __init__(
        self,
        outline: Outline,
        words: Callable[[str], Set[str]],
        fresh: Callable[[], Optional[Survey]],
    ) -> None:
        """`words` and `fresh` are those of `Vnodes`."""
        self.words = words
        self.fresh = fresh
        self.outline = outline

    def read(self, askable: Askable, text: str) -> List[str]:
        """Return the spelling of each value that is asked of one resource. Raises JobError."""
        name = askable.resource.name
        # Outside a select, PBS takes `a=1:a=2` for one value.
        parts = re.split(f"{AND}|:{re.escape(name)}=", unquote(text), flags=re.IGNORECASE)
        return list(dict.fromkeys(self._value(askable, part) for part in parts))

    def _value(self, askable: Askable, text: str) -> str:
        name = askable.resource.name
        if text in self.words(name):
            return text
        if askable.is_ours and re.search(r":\w+=", text):
            raise refusal(name, text, f"a colon needs a select; write select=1:{name}={text[:100]}")
        if not askable.holds_words():
            return _number_or_truth(askable.resource, text)
        if not is_an_expression(name, text):
            return self._word(askable, text)
        choice = self._choice(askable, text)
        words = {self._word(askable, word, choice.is_negated) for word in choice.words}
        return str(choice._replace(words=sorted(words)))

    # Several words.

    def _choice(self, askable: Askable, text: str) -> Choice:
        name = askable.resource.name
        if len(text) > WORD_LIMIT:
            raise refusal(name, text, f"it is past {TOO_LONG}")
        choice = read_choice(_COMMA.sub(OR, text))
        words = [word.strip() for word in choice.words]
        if not all(words):
            raise refusal(name, text, f"a choice is missing; write such as {name}=a|b or {name}=^a")
        if any(re.search(r"[\^!*?<>&]", word) for word in words):
            raise refusal(name, text, self._how_to_write(name, text, words))
        if name == HOST:  # Only a vnode's name has brackets, so here `n[07]` is a range of one.
            words = [re.sub(r"\[([0-9]+)\]", r"\1", word) for word in words]
        choice = choice._replace(words=words)
        if _COMMA.search(text) and askable.resource.id in spelling.ALL_OF and not choice.is_negated:
            each = ":".join(term(name, word) for word in words)
            advice = f"write {each} for all of them, or {name}={choice} for any"
            raise refusal(name, text, f"a comma could mean AND or OR; {advice}")
        if name in (HOST, VNODE):
            _check_hosts(name, text, words)
        return choice

    def _how_to_write(self, name: str, text: str, words: List[str]) -> str:
        bare = [word.lstrip("^!") for word in words]
        is_negated = text.startswith(("^", "!"))
        if any(re.search("[*?]", word) for word in bare):
            meant = [match for word in bare for match in _like(word, self.words(name))]
            example = OR.join(meant[:_WORDS_SUGGESTED]) or (
                "n[01-04]" if name in (HOST, VNODE) else "a|b"
            )
            negation = NOT if is_negated else ""
            return f"there are no wildcards; write {name}={negation}{example}"
        parts = text.split("&")
        if len(parts) > 1 and all(re.fullmatch(r"[\w.-]+", part) for part in parts):
            return f"write {':'.join(term(name, part) for part in parts)} for all of them"
        if not is_negated or not all(bare) or any(re.search("[<>&^!]", word) for word in bare):
            return f"write {name}=a|b for any of them, or {name}=^a|b for none"
        return f"write {name}={NOT}{OR.join(bare)} for none of them"

    # One word.

    def _word(self, askable: Askable, word: str, is_negated: bool = False) -> str:
        """Return the word as the hosts spell it. Refuse what is only a part of their word."""
        spelt = self._respelt(askable, word, is_negated)
        resource = askable.resource
        if self._is_known(resource, spelt) or self._may_be_set_by_hand(resource):
            return spelt
        fuller = spelling.fuller_forms(resource.id, spelt, self.words(resource.name))
        if not fuller:
            return spelt
        now = self.fresh()
        if now and spelt in now.words.get(resource.name, ()):
            return spelt
        meant = Choice(fuller[:_WORDS_SUGGESTED], is_negated)
        raise refusal(
            resource.name, word, f"hosts have longer names; write {resource.name}={meant}"
        )

    def _respelt(self, askable: Askable, word: str, is_negated: bool) -> str:
        resource = askable.resource
        if self._is_known(resource, word):
            return word
        mistake = spelling.of_resource(resource, word) if askable.is_ours else None
        meant = self._meant_by(askable, word)
        if not mistake and not meant:
            return word
        now = self.fresh()
        if now is None:
            # It may be on a vnode that was not seen. But under a NOT, a slip excludes nothing.
            if self._may_be_set_by_hand(resource) or not is_negated:
                return word
            now = Survey()
        # A site can set any word by hand, and may just have done so.
        if word in now.words.get(resource.name, ()):
            return word
        # `RTX 4090` is a name, but `a100 or h100` is not, and only the hosts can tell.
        is_on_a_vnode = meant in self.words(resource.name) | now.words.get(resource.name, set())
        if meant and (is_on_a_vnode or SAFE_CHARACTERS.issuperset(word)):
            return meant
        if mistake is None or self._may_be_set_by_hand(resource):
            return word
        if askable.is_narrowed and not resource.rule_words:
            mistake = spelling.of_one_value(resource.id, mistake)
        raise JobError(f"{term(resource.name, word[:100])} can never match: {mistake}")

    def _is_known(self, resource: Resource, word: str) -> bool:
        if resource.name in (HOST, VNODE) or word in NO_VALUE:
            return True
        overridden = self.outline.overridden.get(resource.id, [])
        return word in self.words(resource.name) or word in overridden

    def _meant_by(self, askable: Askable, word: str) -> Optional[str]:
        """Return the one word that this can mean, if it is spelt otherwise."""
        # Respelling would drop what it cannot read, and so ask for something else.
        if len(word) > ELEMENT_LIMIT or not re.fullmatch("[ -~]*", word):
            return None
        meant = spelling.only_meaning(askable.resource, word) if askable.is_ours else None
        if askable.is_narrowed and meant and meant.startswith("compute_"):
            meant = None
        return meant or spelling.same_but_for_case(word, self.words(askable.resource.name))

    def _may_be_set_by_hand(self, resource: Resource) -> bool:
        """Say whether the hook leaves this resource to the site on some host."""
        if self.outline.is_rolling_out or None in self.outline.overridden.get(resource.id, []):
            return True
        return bool(resource.rule_words) and self.outline.leaves_hosts_out


def _check_hosts(name: str, text: str, words: List[str]) -> None:
    """Refuse what can name no host. Under a NOT, it would exclude none."""
    try:
        node_sets.count(words)
    except ValueError as error:
        raise refusal(name, text, str(error)) from None
    for word in words:
        if not re.fullmatch(r"([\w.#-]|\[[0-9]+\])+", node_sets.RANGE.sub("0", word), re.ASCII):
            raise refusal(name, text, f"write such as {name}=n1|n2 or {name}=^n[01-04]")


def _like(pattern: str, words: Set[str]) -> List[str]:
    """List the words that a pattern with `*` and `?` stands for."""
    if pattern.count("*") > _MOST_WILDCARDS:  # Each one multiplies the time that matching takes.
        return []
    expression = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return sorted(word for word in words if re.fullmatch(expression, word, re.IGNORECASE))


def _number_or_truth(resource: Resource, text: str) -> str:
    try:
        value = values.parse(resource.kind, _with_its_unit(resource, text))
    except ValueError as error:
        advice = " A number means at least." if resource.kind in NUMBERS else ""
        raise refusal(resource.name, text, f"{error}.{advice}") from None
    if resource.kind == BOOLEAN:
        return str(value)
    if not value:
        return text
    if resource.kind != SIZE:
        return values.to_text(resource.kind, value)
    size = math.ceil(int(str(value)) / KIB) * KIB  # PBS counts no finer.
    if size % GIB == 0:
        return f"{size // GIB}gb"
    return values.to_text(SIZE, size)


def _with_its_unit(resource: Resource, text: str) -> str:
    """Read a GPU's memory that has no unit, which PBS writes as bytes. No card has so few."""
    bare = re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]{1,9})?)[bB]?", text.strip())
    if resource.id != "gpu_mem" or not bare:
        return text
    number = bare.group(1)
    if float(number) > GPU_MEMORY_LIMIT_GIB:
        raise refusal(resource.name, text, f"it needs a unit; write {resource.name}={number}mb")
    return f"{number}gb"
