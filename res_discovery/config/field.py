"""A field is one value in the config file, with the path that an error names it by."""

import json
import re
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional, Pattern, Set, Tuple

from ..model import values
from ..model.conditions import read_choice
from ..model.key import ByHost
from ..model.resources import MEASURED, Names, Resource
from ..system.errors import ConfigError
from ..system.text import decode_saved
from . import patterns

DEPTH_LIMIT = 20
# What people write that is not JSON, by the text at which the parser stops.
_NOT_JSON = (
    (r",\s*[}\]]", "a trailing comma; remove it"),
    (r"//|/\*|#", 'JSON has no comments; use a key that starts with "#"'),
    (r"['\u2018\u2019\u201c\u201d]", 'JSON needs straight double quotes (")'),
    (r"True\b|False\b|None\b", "JSON spells these true, false and null"),
    (r"```", "a Markdown fence; remove it"),
    (r"\\", "a backslash must be doubled in JSON"),
)


class Number(str):
    """A number, as the file spells it. 12.10 is not 12.1 where it is a version."""


def parse(data: bytes, number: Callable[[str], str] = str) -> "Field":
    """Read JSON as people save it. Numbers stay text, so that quotes make no difference."""
    text = re.sub(r"\r\n?", "\n", decode_saved(data)).rstrip("\x1a")
    text = text.replace("\u00a0", " ")  # No-break spaces come with text from a web page.
    if not text.strip():
        raise ConfigError("the file is empty; {} gives the defaults")
    try:
        tree = json.loads(
            text,
            parse_int=number,
            parse_float=number,
            parse_constant=str,
            object_pairs_hook=_Object,
        )
    except json.JSONDecodeError as error:
        raise _syntax_error(text, error) from None
    except RecursionError:
        raise ConfigError(f"the file is nested deeper than {DEPTH_LIMIT} levels") from None
    top = Field(tree)
    _check_structure(top, 1)
    return top


class _Object(Dict[str, Any]):
    """A JSON object that knows which key it had twice. `json` alone would drop the first."""

    def __init__(self, pairs: List[Tuple[str, Any]]) -> None:
        self.duplicate: Optional[str] = None
        for key, value in pairs:
            while key in self and is_comment(key):  # A draft of the config must keep each one.
                key += str(len(self))
            if key in self:
                self.duplicate = key
            self[key] = value


def _check_structure(field: "Field", depth: int) -> None:
    if isinstance(field.value, _Object):
        if field.value.duplicate is not None:
            raise field.error(f'duplicate key "{field.value.duplicate[:100]}"')
        children = [field[key] for key in field.value]
    elif isinstance(field.value, list):
        children = field.items()
    else:
        return
    if depth > DEPTH_LIMIT:
        raise ConfigError(f"the file is nested deeper than {DEPTH_LIMIT} levels")
    for child in children:
        _check_structure(child, depth + 1)


def _syntax_error(text: str, error: json.JSONDecodeError) -> ConfigError:
    position = error.pos
    before = text[:position].rstrip()
    if before.endswith(",") and text.startswith(("}", "]"), position):
        position = len(before) - 1
    cause = re.sub(r"( starting)? at$", "", error.msg[0].lower() + error.msg[1:])
    for pattern, likely_cause in _NOT_JSON:
        if re.match(pattern, text[position:]):
            cause = likely_cause
    place = json.JSONDecodeError(cause, text, position)
    return ConfigError(f"line {place.lineno}, column {place.colno}: {cause}")


def is_comment(key: str) -> bool:
    return key.startswith(("_", "#"))


def nearest(word: str, known: Iterable[str]) -> str:
    import difflib

    word = word[:100].lower()
    choices = list(known)
    longer = [choice for choice in choices if choice.startswith(word)]
    return difflib.get_close_matches(word, longer or choices, n=1, cutoff=0)[0]


class Term(NamedTuple):
    """One part of a condition, such as `"gpu_count": 4`."""

    resource: Resource
    wanted: Any
    field: "Field"


class Context:
    """What all the fields of one file share."""

    def __init__(self) -> None:
        self.names = Names([], [])
        # By each name that the file may use for them.
        self.resources: Dict[str, Resource] = {}
        self.warnings: List[str] = []
        self.terms: List[Term] = []  # Those of every condition.
        self.expected: Set[str] = set()  # The names that `expect` has.
        # By a field's path, what a capture of some host holds in its place.
        self.in_a_capture: Dict[str, Callable[[str], Any]] = {}


class Field:
    """A field that the file lacks has the value None, like one that is null."""

    def __init__(self, value: Any, path: str = "", context: Optional[Context] = None) -> None:
        self.value = value
        self.path = path
        self.context = context or Context()

    def error(self, cause: str) -> ConfigError:
        return ConfigError(f"{self.path or 'the top level'}: {cause}")

    def expected(self, what: str) -> ConfigError:
        return self.error(f"expected {what}, not {json.dumps(self.value)[:60]}")

    def warn(self, remark: str) -> None:
        self.context.warnings.append(f"{self.path}: {remark}")

    def __getitem__(self, key: str) -> "Field":
        step = f".{key}" if key.isidentifier() else f'["{key[:100]}"]'
        return Field((self.value or {}).get(key), (self.path + step).lstrip("."), self.context)

    def at(self, dotted_path: str) -> "Field":
        field = self
        for key in dotted_path.split("."):
            field = field[key]
        return field

    def entries(self, known: Optional[Iterable[str]] = None) -> Dict[str, "Field"]:
        """Return the fields of an object, less its comments. Each key must be `known`, if given."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.expected("an object")
        entries = {key: self[key] for key in self.value if not is_comment(key)}
        for key, entry in entries.items():
            if known is not None and key not in known:
                raise entry.error(f'unknown key; did you mean "{nearest(key, known)}"?')
        return entries

    def items(self) -> List["Field"]:
        """Return the fields of a list. A single value counts as a list of one."""
        if self.value is None:
            return []
        if not isinstance(self.value, list):
            return [self]
        return [Field(item, f"{self.path}[{n}]", self.context) for n, item in enumerate(self.value)]

    def as_written(self, captured_host: Optional[str] = None) -> Any:
        """Return the value less its comments. For a capture, it names no host and has no secret."""
        if captured_host is not None and self.path in self.context.in_a_capture:
            return self.context.in_a_capture[self.path](captured_host)
        if isinstance(self.value, dict):
            return {key: entry.as_written(captured_host) for key, entry in self.entries().items()}
        if isinstance(self.value, list):
            return [item.as_written(captured_host) for item in self.items()]
        return self.value

    def capture_as(self, value_for: Callable[[str], Any]) -> None:
        self.context.in_a_capture[self.path] = value_for

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value.strip() or "\0" in self.value:
            raise self.expected("text")
        return self.value.strip()

    def flag(self) -> bool:
        return self.value is not None and bool(self.typed(values.BOOLEAN))

    def choice(self, known: Iterable[str], what: str) -> str:
        return self.among(self.text(), known, what)

    def among(self, word: str, known: Iterable[str], what: str) -> str:
        if word not in known:
            raise self.error(f'unknown {what} "{word}"; did you mean "{nearest(word, known)}"?')
        return word

    def resource(self) -> Resource:
        return self.context.resources[self.choice(self.context.resources, "resource")]

    def absolute_path(self) -> str:
        if not self.text().startswith("/"):
            raise self.expected("an absolute path")
        return self.text()

    def path_or_name(self) -> str:
        """Read the absolute path of a program or library, or a bare name to search for."""
        if "/" in self.text():
            return self.absolute_path()
        return self.text()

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
        """Read a value that goes to PBS, and warn if PBS cannot take it as it is written."""
        value = self.typed(kind)
        if kind == values.SIZE and value and str(self.value).strip().isdigit():
            raise self.expected("a size with its unit, such as 16gb")
        if kind == values.STRING and "," in value:
            raise self.expected("one value, with no comma")
        cleaned = values.clean_written(kind, value)
        if value and cleaned != value:
            given = values.to_text(kind, value)[:100]
            self.warn(f"{given} is published as {values.to_text(kind, cleaned)[:100]}")
        return value

    def condition(self, known: Dict[str, Resource], *other_keys: str) -> List[Term]:
        """Read an object of resource to value. The caller reads any of `other_keys`."""
        known = {**MEASURED, **known}
        terms = []
        for key, entry in self.entries([*known, *other_keys]).items():
            if key in other_keys:
                continue
            if known[key].probe == "health":
                raise entry.error("it is the result of the health checks, so no condition reads it")
            wanted = None if entry.value is None else entry._wanted(known[key].kind)
            terms.append(Term(known[key], wanted, entry))
        self.context.terms += terms
        return terms

    def _wanted(self, kind: str) -> Any:
        """Read what a condition asks for. A word may be a choice: `a100|h100`, `^v100`."""
        has_words = kind in (values.STRING, values.ARRAY)
        if not has_words or not re.search(r"[|^]", str(self.value)):
            return self.published(kind)
        wanted = self.typed(kind)
        for text in wanted if kind == values.ARRAY else [wanted]:
            if not all(re.fullmatch(r"[^|^,]+", word) for word in read_choice(text).words):
                raise self.expected("a|b for any of them, or ^a|b for none")
        return wanted

    def pattern(self) -> Pattern[str]:
        try:
            return patterns.compiled(self.text())
        except ValueError as error:
            raise self.error(f'bad pattern "{self.text()[:100]}": {error}') from None

    def host_pattern(self) -> Pattern[str]:
        pattern = self._checked_host_pattern()
        self.capture_as(lambda host: "^" if patterns.matches_host(pattern, host) else "^$")
        return pattern

    def _checked_host_pattern(self) -> Pattern[str]:
        pattern, text = self.pattern(), self.text()
        outside_brackets = re.sub(r"\{.*?\}|\[.*?\]", "", text)
        if re.search(r"[,\s]", outside_brackets):
            raise self.error("no host's name has a comma or a space; join patterns with |")
        meant = patterns.probably_meant(text)
        if meant:
            self.warn(f"{text} is read as a regular expression; did you mean {meant}?")
        return pattern

    def host_names(self) -> List[Pattern[str]]:
        """Read a list of plain names, and return a pattern for each."""
        names = []
        for item in self.items():
            names += item.typed(values.ARRAY)
        self.capture_as(lambda host: [name for name in names if name in (host, host.split(".")[0])])
        return [patterns.exactly(name) for name in names]

    def by_host(self, read: Callable[["Field"], Any]) -> ByHost:
        """Read an object whose keys are host patterns. `read` is for each of its values."""
        entries = []
        for key, entry in self.entries().items():
            pattern = Field(key or "^", entry.path, self.context)._checked_host_pattern()
            entries.append((pattern, entry))

        def in_a_capture(host: str) -> Dict[str, Any]:
            own = [entry for pattern, entry in entries if patterns.matches_host(pattern, host)]
            return {f"^(?#{number})": entry.as_written() for number, entry in enumerate(own)}

        self.capture_as(in_a_capture)
        return [(pattern, read(entry)) for pattern, entry in entries]
