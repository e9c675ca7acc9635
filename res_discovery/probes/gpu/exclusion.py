"""The `gpu.exclude` patterns."""

import re

from ...hints import List, Optional
from .models import model_names


def is_excluded(patterns: List[str], address: str, name: Optional[str]) -> bool:
    # nvidia-smi prints addresses with a longer domain than sysfs does.
    labels = [address, "0000" + address, name or "", *model_names(name)]
    return any(re.search(p, label, re.IGNORECASE) for p in patterns for label in labels if label)
