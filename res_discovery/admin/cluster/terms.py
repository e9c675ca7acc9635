"""The two ways in which a term of a chunk is judged.

A term means what people mean by it, as the submit hook sees to: `os=el8|el9` is either, a number of
ours is at least that, and a value in `discovery_facts` counts. A `Plain` one has reached the
scheduler as it stands, as a default does.
"""

from typing import Collection

from ...model import packed
from ...model.resources import MATCH
from ...pbs.select_spec import AND, Chunk, add_term
from ...requests.select_advice import Terms


class Plain(str):
    """A value that PBS alone judges, with no operators and no packed values. It uses numbers up."""

    def __repr__(self) -> str:
        return f"Plain({super().__repr__()})"


def all_plain(terms: Terms) -> Terms:
    return {name: Plain(text) for name, text in terms.items()}


def as_stored(chunk: Chunk, packed_names: Collection[str] = ()) -> Chunk:
    """Read a chunk that the server has, with the terms that its word stands for.

    A plain term for one of `packed_names` stays plain, since no host meets it whatever a word says.
    """
    terms = all_plain(chunk.terms)
    for key, words in chunk.terms.items():
        if key.lower() != MATCH.name:
            continue
        inner = [packed.split(word) for word in words.split(AND)]
        if not all(inner):  # No vnode will ever get such a word.
            continue
        del terms[key]
        for of_one_word in inner:
            for name, text in of_one_word:
                if not (name in packed_names and name in chunk.terms):
                    add_term(terms, name, text)
    return Chunk(chunk.copies, terms)
