"""What another hook seems to set on vnodes. It may be for any Python, so it is not parsed."""

import re
from typing import Iterable, List, Set

_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_QUOTED_WORD = re.compile(r"""['"]([A-Za-z][\w-]*)['"]""")
_KEY = r"\s*\[([^\n=]{1,200}?)\]\s*=(?!=)"
_READ = re.compile(r"""resources_available\s*\[\s*['"][\w-]+['"]\s*\]""")
_HANDED_ON = re.compile(r"resources_available\b(?!\s*\[)")


def assigned(script: bytes, config: bytes, names: Iterable[str]) -> List[str]:
    """Where it computes a resource's name, any in its script or config may be meant."""
    code = _COMMENT.sub("", script.decode("latin-1"))
    # Once it is in a variable, any subscript may be of it.
    is_handed_on = bool(_HANDED_ON.search(code))
    keys = re.findall((r"[\w)\]]" if is_handed_on else "resources_available") + _KEY, code)
    is_computed = is_handed_on and bool(re.search(r"\bsetattr\(|\.update\(", code))
    found: Set[str] = set(re.findall(r"resources_available\.(\w+)\s*=(?!=)", code))
    for key in keys:
        word = _QUOTED_WORD.fullmatch(key.strip())
        if word:
            found.add(word.group(1))
        else:
            is_computed = True
    if is_computed:
        found.update(_QUOTED_WORD.findall(_READ.sub("", code) + config.decode("latin-1")))
    lowered = {name.lower() for name in found}
    return [name for name in names if name.lower() in lowered]
