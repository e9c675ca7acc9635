"""The `gpu.exclude` patterns."""

import re

from ...base.hints import List, Optional
from .models import model_names


def is_excluded(patterns: List[str], address: str, name: Optional[str]) -> bool:
    names = [name or "", *model_names(name)]
    addresses = [address, "0000" + address]  # nvidia-smi prints a longer domain than sysfs does.
    # Only a pattern with a colon is tried on addresses, or the A2 would be the card on bus a2.
    return any(
        re.search(pattern, label, re.IGNORECASE)
        for pattern in patterns
        for label in (names + addresses if ":" in pattern else names)
    )
