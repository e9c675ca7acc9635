"""One module a subject. Each has `discover(host, settings) -> Finding`."""

from ..base.hints import Any, Dict, List, NamedTuple
from ..model.values import Value


class Finding(NamedTuple):
    """No values means `absent`. Problems mean `partial` beside values, and `failed` without."""

    values: Dict[str, Value] = {}
    problems: List[str] = []
    remark: str = ""
    devices: List[Dict[str, Any]] = []
