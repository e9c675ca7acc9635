"""The logbook writes each problem and each change to the MoM's log, and only once."""

from ..system.hints import Any, Callable, Dict, List, NamedTuple, Optional
from ..system.text import printable

LONG_VALUE = 300


def describe(name: str, old: Optional[str], new: str) -> str:
    """Describe a change. Of a long array, also say which elements have come and gone."""
    line = f"{name}: {shorten(old or '(unset)')} -> {shorten(new)}"
    if old and max(len(old), len(new)) > LONG_VALUE:
        added, removed = _only_in(new, old), _only_in(old, new)
        if added:
            line += f"; added {shorten(added)}"
        if removed:
            line += f"; removed {shorten(removed)}"
    return line


def _only_in(array: str, other: str) -> str:
    others = set(other.split(","))
    return ",".join(element for element in array.split(",") if element not in others)


def shorten(text: str, limit: int = LONG_VALUE) -> str:
    if len(text) <= limit or text.count(",") < 7:
        return text
    elements = text.split(",")
    return ",".join([*elements[:3], "...", *elements[-3:]]) + f" ({len(elements)} in all)"


class Logged(NamedTuple):
    logged_values: Dict[str, str] = {}
    logged_problems: List[str] = []
    log_only: bool = False


class Logbook:
    def __init__(self, pbs: Any, logged: Logged) -> None:
        self.pbs, self.logged = pbs, logged
        self.has_news = False

    def say(self, line: str) -> None:
        self.has_news = True
        self.pbs.logmsg(self.pbs.LOG_WARNING, "res_discovery: " + printable(line))

    def problems(self, problems: List[str]) -> None:
        """Take all the problems of this run, and log those that the last run did not have."""
        for problem in problems:
            if problem not in self.logged.logged_problems:
                self.say(problem)
        if problems != self.logged.logged_problems:
            self.has_news = True
        self.logged = self.logged._replace(logged_problems=problems)

    def values(
        self, texts: Dict[str, str], present: Callable[[str], Optional[str]], log_only: bool
    ) -> None:
        """Log each changed value. `present` returns PBS's value of a resource, if it is known."""
        known = self.logged.logged_values if log_only == self.logged.log_only else {}
        for name, text in texts.items():
            old = known.get(name) or present(name)
            if old == text:
                continue
            if old:
                verb, line = "change", describe(name, old, text)
            else:  # A host cannot see a value that was set with qmgr, so it never says "unset".
                verb, line = "set", f"{name}: {shorten(text)}"
            if log_only:
                line = f"log_only: would {verb} {line}"
            self.say(line)
        self.logged = self.logged._replace(logged_values={**known, **texts}, log_only=log_only)
