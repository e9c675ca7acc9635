"""Reads a resource's value from text, cleans it, and writes it for PBS or JSON, by its type."""

from ..system.hints import Any, List, Set, Union
from ..system.text import CONFIG_CHARACTERS, SAFE_CHARACTERS, safe

# PBS's own names for them.
ARRAY = "string_array"
STRING = "string"
BOOLEAN = "boolean"
LONG = "long"
FLOAT = "float"
SIZE = "size"
NUMBERS = (LONG, FLOAT, SIZE)

# PBS is never given an unset or empty value: a later `qmgr set` of it can crash the server.
NEUTRAL = {ARRAY: "None", STRING: "None", BOOLEAN: "False", LONG: "0", FLOAT: "0", SIZE: "0b"}

# A size is a number of bytes. None is what the host does not have.
Value = Union[None, bool, int, float, str, List[str]]

KIB, MIB, GIB = 2**10, 2**20, 2**30
ARRAY_LIMIT = 8000
NUMBER_LIMIT = 2**63
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
_TYPES = {STRING: (str,), BOOLEAN: (bool,), LONG: (int,), FLOAT: (int, float), SIZE: (int,)}
_EXPECTED = {
    BOOLEAN: "true or false",
    LONG: "a whole number",
    FLOAT: "a number",
    SIZE: "a size, such as 16gb",
}


def parse(kind: str, text: str) -> Value:
    """Read text as a value of that kind. Raises ValueError if it is not one."""
    text = text.strip()
    if kind == STRING:
        return text
    if kind == ARRAY:
        return text.replace(",", " ").split()
    try:
        return _TRUTHS[text.lower()] if kind == BOOLEAN else _number(kind, text)
    except (KeyError, ValueError, OverflowError):
        raise ValueError(f"expected {_EXPECTED[kind]}, not {text[:60]!r}") from None


def _number(kind: str, text: str) -> float:
    if len(text) >= 40 or "_" in text:
        raise ValueError(text)
    if kind == FLOAT:
        number = float(text)
    elif kind == SIZE:
        number = _size(text.lower())
    else:  # 4.0 is a whole number too.
        whole, _, fraction = text.partition(".")
        number = int(text if fraction.strip("0") else whole)
    if not abs(number) < NUMBER_LIMIT:  # Nor is "nan".
        raise ValueError(text)
    return number


def _size(text: str) -> int:
    digits = text.rstrip("kmgtpibw ")
    unit = text[len(digits) :].strip().replace("ib", "b")
    amount = float(digits) if "." in digits else int(digits)
    if amount < 0:
        raise ValueError(text)
    if unit.endswith("w"):  # PBS's word has 8 bytes.
        amount *= 8
    if unit.endswith(("b", "w")):
        unit = unit[:-1]
    return int(amount * KIB ** ["", "k", "m", "g", "t", "p"].index(unit))


def is_of_kind(kind: str, value: object) -> bool:
    if value is None:
        return True
    if kind == ARRAY:
        return isinstance(value, list) and all(type(element) is str for element in value)
    return type(value) in _TYPES[kind]


def clean_written(kind: str, value: Any) -> Value:
    """Clean a value that the site has written in its config, and keep its spelling."""
    return clean(kind, value, CONFIG_CHARACTERS)


def clean(kind: str, value: Any, allowed: Set[str] = SAFE_CHARACTERS) -> Value:
    """Return the value as it may be published: safe text, no repeats, and within PBS's limits."""
    if value is None:
        return None
    if kind == STRING:
        return safe(value, allowed) or None
    if kind == ARRAY:
        elements, length = [], 0
        for element in dict.fromkeys(safe(text, allowed) for text in value if text):
            length += len(element) + 1
            if length > ARRAY_LIMIT:
                break
            elements.append(element)
        return elements or None
    return value if abs(value) < NUMBER_LIMIT else None


def to_text(kind: str, value: Any) -> str:
    if not value:
        return NEUTRAL[kind]
    if kind == ARRAY:
        return ",".join(value)
    if kind == SIZE:
        for unit, size in (("mb", MIB), ("kb", KIB), ("b", 1)):
            if value % size == 0:
                return f"{value // size}{unit}"
    if kind == FLOAT and value == int(value):
        return str(int(value))
    return str(value)


def to_json(kind: str, value: Value) -> Value:
    if not value:
        return {BOOLEAN: False, LONG: 0, FLOAT: 0.0}.get(kind)
    return to_text(kind, value) if kind == SIZE else value


def text_of_pbs_value(value: Any, kind: str) -> str:
    """Return the text of a value from PBS's Python module, which writes a boolean as 1 or 0."""
    text = str(value)
    if kind == BOOLEAN and not is_indirect(text):
        return str(bool(value))
    return text


def is_indirect(text: str) -> bool:
    """Say whether a value is another vnode's, as in `mem=@node1`."""
    return text.startswith("@")


def are_equal(kind: str, one: str, other: str) -> bool:
    """Compare two texts of a value. PBS may write a number in another way than it was given."""
    try:
        return one == other or (kind in NUMBERS and parse(kind, one) == parse(kind, other))
    except ValueError:
        return False
