"""What a program printed. It stands apart because `programs` is slow to import."""

from ..base.hints import NamedTuple


class Output(NamedTuple):
    status: int
    text: str
    errors: str
