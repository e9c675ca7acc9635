"""A pattern is a regular expression in the config. This checks and matches them."""

import contextlib
import re
import signal
import threading
import warnings
from collections import defaultdict
from typing import Dict, Iterator, List, Optional, Pattern, Union

_NUMBER_RANGES = re.compile(r"\[([0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*)\]")
_MOST_NUMBERS = 2000


def compiled(text: str) -> Pattern[str]:
    """Compile a pattern. Raises ValueError unless every supported Python would take it."""
    without_escapes_or_classes = re.sub(r"\\.|\[[^\]]{0,200}\]", "x", text)
    if re.search(r"(?s).\(\?[a-zA-Z]+\)|\(\?>|[*+?}]\+", without_escapes_or_classes):
        raise ValueError(
            "not every Python takes atomic groups, repeats such as ++, or flags after the start"
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        cause, meant = str(error), probably_meant(text)
        if meant:
            cause += f"; it is a regular expression, so did you mean {meant}?"
        elif text.startswith("*"):
            cause += '; "any text" is .* here, not *'
        raise ValueError(cause) from None


def exactly(name: str) -> Pattern[str]:
    return re.compile(f"^{re.escape(name)}$")


def matches_host(pattern: Union[Pattern[str], str], host: str) -> bool:
    """Say whether the pattern matches the host's full name or its short one."""
    if isinstance(pattern, str):
        pattern = re.compile(pattern)
    return bool(pattern.search(host) or pattern.search(host.split(".")[0]))


def first_group(pattern: str, host: str) -> str:
    match = re.search(pattern, host) or re.search(pattern, host.split(".")[0])
    if match is None:
        return ""
    return match.group(1) or ""


@contextlib.contextmanager
def time_limit(seconds: float, error: Exception) -> Iterator[None]:
    """Raise `error` after that much CPU time, since a pattern such as (a+)+ can run for ever.

    The timer for real time is not used, because PBS has its alarm on that.
    """

    def expire(*_: object) -> None:
        raise error

    if threading.current_thread() is not threading.main_thread():  # No other gets signals.
        yield
        return
    handler = signal.signal(signal.SIGVTALRM, expire)
    blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGVTALRM])  # PBS blocks it.
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        signal.signal(signal.SIGVTALRM, handler or signal.SIG_DFL)


def probably_meant(text: str) -> Optional[str]:
    """Return the pattern that a glob or node set, such as `gpu*` or `n[1-10]`, stands for."""
    has_wildcards = re.search(r"(?<!\\)[\w-](\*|\?\?)", text)
    is_glob = has_wildcards and not re.search(r"\.[*+]|[\\(|]", text)
    node_sets = [ranges for ranges in _NUMBER_RANGES.findall(text) if _is_a_node_set(ranges)]
    if len(text) > 200 or not (is_glob or node_sets):
        return None
    meant = text.lstrip("^").rstrip("$")
    if is_glob:
        meant = meant.replace(".", "[.]").replace("?", ".").replace("*", ".*")
    for ranges in node_sets:
        meant = meant.replace(f"[{ranges}]", any_of(_numbers(ranges)))
    if meant.endswith(".*"):
        return "^" + meant[:-2]
    return f"^{meant}$"


def _is_a_node_set(ranges: str) -> bool:
    """Tell a node set, such as [1-10], from a class of digits, such as [0-9] or [135]."""
    return bool(re.search(r",|-[0-9]{2}", ranges) and _numbers(ranges))


def _numbers(ranges: str) -> List[str]:
    numbers = []
    for span in ranges.split(","):
        first, _, last = span.partition("-")
        for number in range(int(first), int(last or first) + 1)[:_MOST_NUMBERS]:
            numbers.append(str(number).zfill(len(first)))
    return numbers


def any_of(numbers: List[str]) -> str:
    """Return a pattern that matches just these numbers, which must be in order."""
    last_digits: Dict[str, str] = defaultdict(str)
    for number in numbers:
        last_digits[number[:-1]] += number[-1]
    choices = [head + _digit_class(digits) for head, digits in last_digits.items()]
    if len(choices) == 1:
        return choices[0]
    return f"({'|'.join(choices)})"


def _digit_class(digits: str) -> str:
    if len(digits) == 1:
        return digits
    if len(digits) > 2 and digits in "0123456789":
        return f"[{digits[0]}-{digits[-1]}]"
    return f"[{digits}]"
