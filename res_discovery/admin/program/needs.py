"""The record of what a program needs of a host."""

from typing import List, NamedTuple, Tuple


class Needs(NamedTuple):
    """`terms` are (resource id, text) pairs in the request syntax, where `a|b` is any of them.

    A host must meet every term. `evidence` has one line for each term, in the same order, and
    `unknown` says what the files do not tell.
    """

    terms: List[Tuple[str, str]]
    evidence: List[str]
    unknown: List[str]
