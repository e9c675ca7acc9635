"""A minimums array lists each minimum that a host meets, so that a job can ask for "at least".

A number would not do, since PBS uses numbers up, and it compares strings only for equality.
"""

from ..system.hints import List, Optional, Tuple
from ..system.text import whole_number
from .values import GIB

SPEC_LIMIT = 256
GPU_MEMORY_LIMIT_GIB = 1024
OLDEST_CUDA_MAJOR = 10
OLDEST_GLIBC_MINOR = 17


def version_pair(text: Optional[str]) -> Tuple[int, int]:
    """Return (12, 4) for `12.4` or `12.4.1`, (12, 0) for `12`, and (0, 0) for any other text."""
    numbers = f"{text or ''}.0".split(".")
    major = whole_number(numbers[0])
    minor = whole_number(numbers[1])
    if major is None or minor is None or max(major, minor) > 99:
        return 0, 0
    return major, minor


def gpu_memories(size: int) -> List[str]:
    """List each whole GiB up to `size`, which is in bytes and is rounded to the nearest."""
    top = min((size + GIB // 2) // GIB, GPU_MEMORY_LIMIT_GIB)
    return [f"{gib}gb" for gib in range(1, top + 1)]


def least_gpu_memory(wanted: int) -> int:
    """Return the smallest card that meets a request. For whole GiB, 79.6 count as 80, as above."""
    if wanted and wanted % GIB == 0:
        return wanted - GIB // 2
    return wanted


def cuda_versions(version: str) -> List[str]:
    """List each version up to this one. An earlier major is taken to have the minors 0 to 9."""
    top_major, top_minor = version_pair(version)
    versions = []
    for major in range(OLDEST_CUDA_MAJOR, top_major + 1):
        last_minor = top_minor if major == top_major else 9
        versions += [f"{major}.{minor}" for minor in range(last_minor + 1)]
    return versions


def glibc_versions(version: Optional[str]) -> List[str]:
    major, top_minor = version_pair(version)
    if major != 2:
        return []
    return [f"2.{minor}" for minor in range(OLDEST_GLIBC_MINOR, top_minor + 1)]


def ratings(spec: float) -> List[str]:
    return [str(rating) for rating in range(1, min(int(spec), SPEC_LIMIT) + 1)]
