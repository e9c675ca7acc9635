"""One place in the config file, read as the type that belongs there."""

import json
import re
import warnings
from typing import Any, Dict, Iterable, List, Optional, Pattern

from ..base.errors import ConfigError
from . import values


def is_comment(key: str) -> bool:
    return key.startswith(("_", "#"))


def nearest(word: str, known: Iterable[str]) -> str:
    import difflib

    return difflib.get_close_matches(word[:100].lower(), list(known), n=1, cutoff=0)[0]


class Field:
    """A missing or null field reads as its default. Errors name the field's path."""

    def __init__(self, value: Any, path: str = "") -> None:
        self.value, self.path = value, path

    def error(self, cause: str) -> ConfigError:
        return ConfigError(f"{self.path or 'the top level'}: {cause}")

    def expected(self, what: str) -> ConfigError:
        return self.error(f"expected {what}, not {json.dumps(self.value)[:60]}")

    def __getitem__(self, key: str) -> "Field":
        step = f".{key}" if key.isidentifier() else f'["{key[:100]}"]'
        return Field((self.value or {}).get(key), (self.path + step).lstrip("."))

    def entries(self, known: Optional[Iterable[str]] = None) -> Dict[str, "Field"]:
        if not isinstance(self.value, (dict, type(None))):
            raise self.expected("an object")
        entries = {key: self[key] for key in self.value or () if not is_comment(key)}
        for key, entry in entries.items():
            if known is not None and key not in known:
                raise entry.error(f'unknown key; did you mean "{nearest(key, known)}"?')
        return entries

    def items(self) -> List["Field"]:
        """One item may stand where a list belongs."""
        if isinstance(self.value, list):
            return [Field(item, f"{self.path}[{index}]") for index, item in enumerate(self.value)]
        return [] if self.value is None else [self]

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value.strip() or "\0" in self.value:
            raise self.expected("text")
        return self.value.strip()

    def choice(self, known: Iterable[str], what: str) -> str:
        word = self.text()
        if word not in known:
            raise self.error(f'unknown {what} "{word}"; did you mean "{nearest(word, known)}"?')
        return word

    def absolute_path(self) -> str:
        if not self.text().startswith("/"):
            raise self.expected("an absolute path")
        return self.text()

    def pattern(self) -> Pattern[str]:
        bare = re.sub(r"\\.|\[[^\]]{0,200}\]", "x", self.text())
        if re.search(r"(?s).\(\?[a-zA-Z]+\)|\(\?>|[*+?}]\+", bare):
            raise self.error(
                f'bad pattern "{self.text()[:100]}": not every Python takes atomic groups, '
                "repeats such as ++, or flags after the start"
            )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return re.compile(self.text())
        except (re.error, ValueError, OverflowError, RecursionError) as error:
            hint = '; "any text" is .* here, not *' if self.text().startswith("*") else ""
            raise self.error(f'bad pattern "{self.text()[:100]}": {error}{hint}') from None

    def patterns(self) -> List[Pattern[str]]:
        return [item.pattern() for item in self.items()]

    def typed(self, kind: str) -> Any:
        if kind == values.ARRAY and isinstance(self.value, list):
            return [item.text() for item in self.items()]
        if kind in (values.ARRAY, values.STRING):
            return values.parse(kind, self.text())
        try:
            return values.parse(
                kind, self.value if isinstance(self.value, str) else json.dumps(self.value)
            )
        except ValueError as error:
            raise self.error(str(error)) from None

    def flag(self) -> bool:
        return self.value is not None and bool(self.typed(values.BOOLEAN))

    def seconds(self, default: float, most: float) -> float:
        seconds: float = default if self.value is None else self.typed(values.FLOAT)
        if not 0 < seconds <= most:
            raise self.expected(f"seconds, above 0 and at most {most}")
        return seconds
