"""Under `"gpu_faults_hold": "gpu_jobs"`, each chunk that has GPUs asks for `gpu_degraded=False`.

The submit hook adds that term, `match` foresees it, and `install --no-gate` takes it out again.
"""

import re
from typing import Collection, Dict

from ..pbs import select_spec


def has_gpus(terms: Dict[str, str], by_default: bool, pools: Collection[str] = ()) -> bool:
    counts = {name.lower(): text.strip("0") for name, text in terms.items()}
    return bool(counts.get("ngpus", by_default)) or any(counts.get(k.lower()) for k in pools)


def needs_term(terms: Dict[str, str], name: str, gives_gpus: bool, pools: Collection[str]) -> bool:
    """A chunk that asks for that resource itself keeps its value, and so can reach a held host."""
    return has_gpus(terms, gives_gpus, pools) and name.lower() not in map(str.lower, terms)


def with_term(select: str, name: str, gives_gpus: bool, pools: Collection[str] = ()) -> str:
    """Leaves the rest of the select's text as its owner wrote it."""
    parts = []
    for part in select_spec.split(select, "+"):
        pairs = (each.partition("=") for each in select_spec.split(part, ":"))
        terms = {key.strip(): select_spec.unquote(text) for key, _, text in pairs}
        parts.append(part + f":{name}=False" * needs_term(terms, name, gives_gpus, pools))
    return "+".join(parts)


def without_term(select: str, name: str) -> str:
    return re.sub(rf":{re.escape(name)}=False(?=[:+]|$)", "", select)
