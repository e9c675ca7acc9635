"""The logbook writes each problem and each change to the MoM's log, and only once."""

from ..system.hints import Any, Callable, Dict, List, NamedTuple, Optional
from ..system.text import printable

LONG_VALUE = 300


def describe(name: str, old: Optional[str], new: str) -> str:
    line = f"{name}: {shorten(old or '(unset)')} -> {shorten(new)}"
    if old and max(len(old), len(new)) > LONG_VALUE:
        for verb, first, second in (("added", new, old), ("removed", old, new)):
            others = set(second.split(","))
            only = [element for element in first.split(",") if element not in others]
            if only:
                line += f"; {verb} {shorten(','.join(only))}"
    return line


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
        """Takes all the problems of this run, and logs those that the last run did not have."""
        for problem in problems:
            if problem not in self.logged.logged_problems:
                self.say(problem)
        self.has_news |= problems != self.logged.logged_problems
        self.logged = self.logged._replace(logged_problems=problems)

    def values(
        self, texts: Dict[str, str], present: Callable[[str], Optional[str]], log_only: bool
    ) -> None:
        """Logs each changed value. `present` returns PBS's value of a resource, if it is known."""
        known = self.logged.logged_values if log_only == self.logged.log_only else {}
        for name, text in texts.items():
            old = known.get(name) or present(name)
            if old != text:
                # A host cannot see a value that was set with qmgr, so it never says "unset".
                line = describe(name, old, text) if old else f"{name}: {shorten(text)}"
                verb = "change" if old else "set"
                self.say(f"log_only: would {verb} {line}" if log_only else line)
        self.logged = self.logged._replace(logged_values={**known, **texts}, log_only=log_only)
