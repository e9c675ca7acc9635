"""What a command returns."""

from typing import Any, Dict, Iterable, NamedTuple

SUCCESS, FINDING, WRONG_CALL = 0, 1, 2


class Result(NamedTuple):
    json: Dict[str, Any]
    lines: Iterable[str]
    status: int = SUCCESS
