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
    """Returns (12, 4) for `12.4` or `12.4.1`, and (0, 0) for text that is no version."""
    numbers = (text or "").split(".")
    major, minor = whole_number(numbers[0]), whole_number(numbers[1]) if numbers[1:] else 0
    return (0, 0) if major is None or minor is None or max(major, minor) > 99 else (major, minor)


def gpu_memories(size: int) -> List[str]:
    top = min((size + GIB // 2) // GIB, GPU_MEMORY_LIMIT_GIB)
    return [f"{gib}gb" for gib in range(1, top + 1)]


def cuda_versions(version: str) -> List[str]:
    top_major, top_minor = version_pair(version)
    return [
        f"{major}.{minor}"
        for major in range(OLDEST_CUDA_MAJOR, top_major + 1)
        for minor in range(top_minor + 1 if major == top_major else 10)
    ]


def glibc_versions(version: Optional[str]) -> List[str]:
    major, top = version_pair(version)
    return [f"2.{minor}" for minor in range(OLDEST_GLIBC_MINOR, top + 1)] if major == 2 else []


def ratings(spec: float) -> List[str]:
    return [str(rating) for rating in range(1, min(int(spec), SPEC_LIMIT) + 1)]
