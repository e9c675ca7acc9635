"""The record of what a program needs of a host."""

from typing import List, NamedTuple, Tuple

MOST_UNKNOWNS = 30


class Needs(NamedTuple):
    """`terms` are (resource id, text) pairs in the request syntax, where `a|b` is any of them.

    A host must meet every term. `evidence` has one line for each term, in the same order, and
    `unknown` says what the files do not tell.
    """

    terms: List[Tuple[str, str]]
    evidence: List[str]
    unknown: List[str]

    def add(self, resource: str, text: str, evidence: str) -> None:
        self.terms.append((resource, text))
        self.evidence.append(evidence)

    def doubt(self, sentence: str) -> None:
        if sentence not in self.unknown and len(self.unknown) < MOST_UNKNOWNS:
            self.unknown.append(sentence)
