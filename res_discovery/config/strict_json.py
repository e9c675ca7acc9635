"""Reads JSON as people save it, and says where and why when it cannot."""

import json
import re

from ..discovery.settings import CONFIG_LIMIT
from ..model.field import is_comment
from ..system.errors import ConfigError
from ..system.hints import Any, Callable, Dict, List
from ..system.text import decode_saved

DEPTH_LIMIT = 20
_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*")(\s*:)?|[{}\[\]]', re.DOTALL)
_CAUSES = (
    (r",\s*[}\]]", "a trailing comma; remove it"),
    (r"//|/\*|#", 'JSON has no comments; use a key that starts with "#"'),
    (r"['\u2018\u2019\u201c\u201d]", 'JSON needs straight double quotes (")'),
    (r"True\b|False\b|None\b", "JSON spells these true, false and null"),
    (r"```", "a Markdown fence; remove it"),
    (r"\\", "a backslash must be doubled in JSON"),
)


class Number(str):
    """A number, as the file spells it. 12.10 is not 12.1 where it is a version."""


def dumps(value: Any) -> str:
    """Writes JSON on one line, with each Number as it was read."""
    if isinstance(value, Number):
        return str(value)
    if isinstance(value, list):
        return "[" + ", ".join(map(dumps, value)) + "]"
    if isinstance(value, dict):
        members = (f"{json.dumps(key)}: {dumps(member)}" for key, member in value.items())
        return "{" + ", ".join(members) + "}"
    return json.dumps(value)


def loads(data: bytes, number: Callable[[str], str] = str) -> Any:
    if len(data) > CONFIG_LIMIT:
        raise ConfigError(f"the file is larger than the limit of {CONFIG_LIMIT // 2**20} MiB")
    text = re.sub(r"\r\n?", "\n", decode_saved(data)).rstrip("\x1a")
    # No-break spaces come with text copied from a web page.
    text = text.replace("\u00a0", " ")
    if not text.strip():
        raise ConfigError("the file is empty; {} gives the defaults")
    try:
        # Numbers stay text: each key then reads them one way, in quotes or not.
        tree = json.loads(text, parse_int=number, parse_float=number, parse_constant=str)
    except json.JSONDecodeError as error:
        raise _explain(text, error) from None
    except RecursionError:
        raise ConfigError(f"the file is nested deeper than {DEPTH_LIMIT} levels") from None
    _refuse_duplicate_keys(text)
    return tree


def _at(text: str, position: int, cause: str) -> ConfigError:
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return ConfigError(f"line {line}, column {column}: {cause}")


def _explain(text: str, error: json.JSONDecodeError) -> ConfigError:
    position, before = error.pos, text[: error.pos].rstrip()
    if before.endswith(",") and text.startswith(("}", "]"), position):
        position = len(before) - 1
    for pattern, cause in _CAUSES:
        if re.compile(pattern).match(text, position):
            return _at(text, position, cause)
    cause = re.sub(r"( starting)? at$", "", error.msg)
    return _at(text, position, cause[0].lower() + cause[1:])


def _refuse_duplicate_keys(text: str) -> None:
    """Raises ConfigError where valid JSON has a key twice, since `json` would drop the first."""
    levels: List[Dict[str, int]] = []
    for token in _TOKEN.finditer(text):
        if token.group() in ("{", "["):
            levels.append({})
            if len(levels) > DEPTH_LIMIT:
                raise _at(text, token.start(), f"nested deeper than {DEPTH_LIMIT} levels")
        elif token.group() in ("}", "]"):
            levels.pop()
        elif token.group(2):
            key = json.loads(token.group(1))
            first = levels[-1].setdefault(key, token.start())
            if first != token.start() and not is_comment(key):
                line = text.count("\n", 0, first) + 1
                raise _at(text, token.start(), f'duplicate key "{key}" (first on line {line})')
