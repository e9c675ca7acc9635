"""A field is one value in the config file, with the path that an error names it by."""

import json
import re
from typing import Any, Dict, Iterable, List, NamedTuple, Optional, Pattern, Tuple

from ..system.errors import ConfigError
from . import patterns, values
from .faults import DEGRADED, FAULTS, GPU_DEGRADED, MEASURED
from .resources import Resource


def is_comment(key: str) -> bool:
    return key.startswith(("_", "#"))


def nearest(word: str, known: Iterable[str]) -> str:
    import difflib

    word, known = word[:100].lower(), list(known)
    longer = [each for each in known if each.startswith(word)]
    return difflib.get_close_matches(word, longer or known, n=1, cutoff=0)[0]


class Term(NamedTuple):
    """A term is one part of a condition, such as `"gpu_count": 4`."""

    resource: Resource
    wanted: Any
    path: str


class Reading:
    """This holds what all the fields of one file share."""

    def __init__(self) -> None:
        # By each name that the file may use for them.
        self.resources: Dict[str, Resource] = {}
        self.warnings: List[str] = []
        self.terms: List[Term] = []  # Those of every condition, to be checked for slips.
        self.expected: List[str] = []  # The keys of `expect`.


class Field:
    """A missing or null field reads as its default. Errors name the field's path."""

    def __init__(self, value: Any, path: str = "", reading: Optional[Reading] = None) -> None:
        self.value, self.path, self.reading = value, path, reading or Reading()

    def error(self, cause: str) -> ConfigError:
        return ConfigError(f"{self.path or 'the top level'}: {cause}")

    def expected(self, what: str) -> ConfigError:
        return self.error(f"expected {what}, not {json.dumps(self.value)[:60]}")

    def warn(self, remark: str) -> None:
        self.reading.warnings.append(f"{self.path}: {remark}")

    def __getitem__(self, key: str) -> "Field":
        step = f".{key}" if key.isidentifier() else f'["{key[:100]}"]'
        return Field((self.value or {}).get(key), (self.path + step).lstrip("."), self.reading)

    def at(self, dotted_path: str) -> "Field":
        first, _, rest = dotted_path.partition(".")
        return self[first].at(rest) if rest else self[first]

    def entries(self, known: Optional[Iterable[str]] = None) -> Dict[str, "Field"]:
        if not isinstance(self.value, (dict, type(None))):
            raise self.expected("an object")
        entries = {key: self[key] for key in self.value or () if not is_comment(key)}
        for key, entry in entries.items():
            if known is not None and key not in known:
                raise entry.error(f'unknown key; did you mean "{nearest(key, known)}"?')
        return entries

    def items(self) -> List["Field"]:
        """Returns the fields of a list. A single value counts as a list of one."""
        if not isinstance(self.value, list):
            return [] if self.value is None else [self]
        return [Field(item, f"{self.path}[{n}]", self.reading) for n, item in enumerate(self.value)]

    def as_written(self) -> Any:
        """Returns the value as the file has it, but without the keys that are comments."""
        if isinstance(self.value, dict):
            return {key: entry.as_written() for key, entry in self.entries().items()}
        return (
            [item.as_written() for item in self.items()]
            if isinstance(self.value, list)
            else self.value
        )

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value.strip() or "\0" in self.value:
            raise self.expected("text")
        return self.value.strip()

    def choice(self, known: Iterable[str], what: str) -> str:
        return self.among(self.text(), known, what)

    def among(self, word: str, known: Iterable[str], what: str) -> str:
        if word not in known:
            raise self.error(f'unknown {what} "{word}"; did you mean "{nearest(word, known)}"?')
        return word

    def absolute_path(self) -> str:
        if not self.text().startswith("/"):
            raise self.expected("an absolute path")
        return self.text()

    def path_or_name(self) -> str:
        """Reads the absolute path of a program or library, or a bare name to search for."""
        return self.absolute_path() if "/" in self.text() else self.text()

    def pattern(self) -> Pattern[str]:
        try:
            return patterns.compiled(self.text())
        except ValueError as error:
            raise self.error(f'bad pattern "{self.text()[:100]}": {error}') from None

    def patterns(self) -> List[Pattern[str]]:
        return [item.pattern() for item in self.items()]

    def host_pattern(self) -> Pattern[str]:
        pattern, text = self.pattern(), self.text()
        if re.search(r"[,\s]", re.sub(r"\{.*?\}|\[.*?\]", "", text)):
            raise self.error("no host's name has a comma or a space; join patterns with |")
        meant = patterns.probably_meant(text)
        if meant:
            self.warn(f"{text} is read as a regular expression; did you mean {meant}?")
        return pattern

    def by_host(self) -> List[Tuple[Pattern[str], "Field"]]:
        return [
            (Field(key or "^", entry.path, self.reading).host_pattern(), entry)
            for key, entry in self.entries().items()
        ]

    def entries_for(self, host: str) -> Dict[str, Any]:
        """Returns the entries that match the host, in order, with its name left out of the keys."""
        found = [each for pattern, each in self.by_host() if patterns.matches_host(pattern, host)]
        return {f"^(?#{number})": entry.as_written() for number, entry in enumerate(found)}

    def typed(self, kind: str) -> Any:
        if kind == values.ARRAY and isinstance(self.value, list):
            return [item.text() for item in self.items()]
        if kind in (values.ARRAY, values.STRING):
            return values.parse(kind, self.text())
        text = self.value if isinstance(self.value, str) else json.dumps(self.value)
        try:
            return values.parse(kind, text)
        except ValueError as error:
            raise self.error(str(error)) from None

    def published(self, kind: str) -> Any:
        """Reads a value that goes to PBS, and warns if PBS cannot take it as it is written."""
        value = self.typed(kind)
        if kind == values.SIZE and value and str(self.value).strip().isdigit():
            raise self.expected("a size with its unit, such as 16gb")
        if kind == values.STRING and "," in value:
            raise self.expected("one value, with no comma")
        cleaned = values.clean_written(kind, value)
        if value and cleaned != value:
            given, published = (values.to_text(kind, each)[:100] for each in (value, cleaned))
            self.warn(f"{given} is published as {published}")
        return value

    def condition(self, known: Dict[str, Resource], *other_keys: str) -> List[Term]:
        """Reads an object of resource to value. The caller reads any of `other_keys`."""
        known = {**{name: Resource(name, kind) for name, kind in MEASURED.items()}, **known}
        terms = []
        for key, entry in self.entries([*known, *other_keys]).items():
            if key in other_keys:
                continue
            if known[key].origin in (FAULTS, DEGRADED, GPU_DEGRADED):
                raise entry.error("it is the result of the health checks, so no condition reads it")
            wanted = None if entry.value is None else entry.published(known[key].kind)
            terms.append(Term(known[key], wanted, entry.path))
        self.reading.terms += terms
        return terms

    def resource(self) -> Resource:
        return self.reading.resources[self.choice(self.reading.resources, "resource")]

    def flag(self) -> bool:
        return self.value is not None and bool(self.typed(values.BOOLEAN))

    def seconds(self, default: float, most: float) -> float:
        seconds: float = default if self.value is None else self.typed(values.FLOAT)
        if not 0 < seconds <= most:
            raise self.expected(f"seconds, above 0 and at most {most}")
        return seconds
