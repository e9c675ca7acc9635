"""A pattern is a regular expression in the config. This checks them, and spots likely mistakes."""

import re
import warnings
from collections import defaultdict
from typing import Dict, List, Optional, Pattern

_NUMBER_RANGES = re.compile(r"\[([0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*)\]")
_MOST_NUMBERS = 2000
_ANY_HOST = re.compile(r"\^?(\.[*+]\$?|\.)?|\.?\$")
_PLAIN_START = re.compile(r"(?P<anchor>\^?)(?P<text>(([\w-]|\\\.)(?![*?{]))*)(?P<end>\$$)?")
# With one of these, whether a pattern matches depends on the text around the match.
_LOOKS_AROUND = re.compile(r"(?<!\.\*)\$|\\[bBZ]|\(\?[!=<#]")


def compiled(text: str) -> Pattern[str]:
    """Compiles a pattern. Raises ValueError unless every supported Python would take it."""
    bare = re.sub(r"\\.|\[[^\]]{0,200}\]", "x", text)
    if re.search(r"(?s).\(\?[a-zA-Z]+\)|\(\?>|[*+?}]\+", bare):
        raise ValueError(
            "not every Python takes atomic groups, repeats such as ++, or flags after the start"
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        meant = probably_meant(text)
        hint = '; "any text" is .* here, not *' if text.startswith("*") else ""
        hint = f"; it is a regular expression, so did you mean {meant}?" if meant else hint
        raise ValueError(f"{error}{hint}") from None


def matches_host(pattern: Pattern[str], host: str) -> bool:
    return bool(pattern.search(host) or pattern.search(host.split(".")[0]))


def covers(wide: Pattern[str], narrow: Pattern[str]) -> bool:
    """Says whether `wide` surely matches every host that `narrow` does. In doubt, it says no."""
    if _ANY_HOST.fullmatch(wide.pattern):
        return True
    choices = re.split(r"\|(?![^(]*\))", narrow.pattern)
    return not narrow.flags & ~wide.flags and all(_covers_choice(wide, each) for each in choices)


def _covers_choice(wide: Pattern[str], choice: str) -> bool:
    if choice.startswith(wide.pattern) and choice[len(wide.pattern) :][:1] not in ("*", "?", "{"):
        return True
    start = next(_PLAIN_START.finditer(choice))
    text = start["text"].replace("\\", "")
    if start["anchor"] and start["end"]:
        return matches_host(wide, text)
    # Without an anchor, the text can stand further on in a name, where ^ does not match.
    found = wide.search(text) if start["anchor"] else wide.search(" " + text, 1)
    return bool(found) and not _LOOKS_AROUND.search(wide.pattern)


def exactly(name: str) -> Pattern[str]:
    return re.compile(f"^{re.escape(name)}$")


def probably_meant(text: str) -> Optional[str]:
    """Returns the pattern that a glob or node set, such as `gpu*` or `n[1-10]`, stands for."""
    is_glob = re.search(r"(?<!\\)[\w-](\*|\?\?)", text) and not re.search(r"\.[*+]|[\\(|]", text)
    sets = [each for each in _NUMBER_RANGES.findall(text) if _is_a_node_set(each)]
    if len(text) > 200 or not (is_glob or sets):
        return None
    meant = text.lstrip("^").rstrip("$")
    if is_glob:
        meant = meant.replace(".", "[.]").replace("?", ".").replace("*", ".*")
    for ranges in sets:
        meant = meant.replace(f"[{ranges}]", any_of(_numbers(ranges)))
    return "^" + (meant[:-2] if meant.endswith(".*") else meant + "$")


def _is_a_node_set(ranges: str) -> bool:
    """Tells a node set, such as [1-10], from a class of digits, such as [0-9] or [135]."""
    return bool(re.search(r",|-[0-9]{2}", ranges) and _numbers(ranges))


def _numbers(ranges: str) -> List[str]:
    numbers: List[str] = []
    for first, _, last in (each.partition("-") for each in ranges.split(",")):
        span = range(int(first), int(last or first) + 1)[:_MOST_NUMBERS]
        numbers += [str(number).zfill(len(first)) for number in span]
    return numbers


def any_of(numbers: List[str]) -> str:
    """Returns a pattern that matches just these numbers, which must be in order."""
    last_digits: Dict[str, str] = defaultdict(str)
    for number in numbers:
        last_digits[number[:-1]] += number[-1]
    choices = [head + _digit_class(digits) for head, digits in last_digits.items()]
    return choices[0] if len(choices) == 1 else f"({'|'.join(choices)})"


def _digit_class(digits: str) -> str:
    if len(digits) > 2 and digits in "0123456789":
        return f"[{digits[0]}-{digits[-1]}]"
    return f"[{digits}]" if len(digits) > 1 else digits
