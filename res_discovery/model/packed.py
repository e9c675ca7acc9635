"""Writes several terms as one word that PBS can hold: `gpu_model~a100|h100/spec~4.8`.

That is the form of `discovery_facts`, which has a host's values, and of each word of
`discovery_match`, which has what a chunk asks for.
"""

from ..system.hints import Dict, Iterable, List, Tuple
from .resources import Names

# In `discovery_facts`, this stands before the id of a resource whose name is the site's own.
NAMELESS = "hook."
# These part the terms, or mean something in a select or an array. % must come first.
_ESCAPED = "%/~,:+=@ '\""


def join(terms: Iterable[Tuple[str, str]]) -> str:
    return "/".join(f"{name}~{_escape(text)}" for name, text in terms)


def split(word: str) -> List[Tuple[str, str]]:
    """Return the terms of a word. Any other text has none."""
    terms = []
    for part in word.split("/"):
        name, _, text = part.partition("~")
        if not name or not text:
            return []
        terms.append((name, _unescape(text)))
    return terms


def key_of(resource_id: str, names: Names) -> str:
    """Return what a resource is called in `discovery_facts`."""
    return names.name_of(resource_id) or NAMELESS + resource_id


def join_facts(texts: Dict[str, str]) -> str:
    return join((name, text.replace(",", "|")) for name, text in texts.items())


def split_facts(word: str) -> Dict[str, str]:
    return {name: text.replace("|", ",") for name, text in split(word)}


def _escape(text: str) -> str:
    for character in _ESCAPED:
        text = text.replace(character, f"%{ord(character):02X}")
    return text


def _unescape(text: str) -> str:
    if "%" in text:
        for character in reversed(_ESCAPED):
            text = text.replace(f"%{ord(character):02X}", character)
    return text
