"""Each host's memory and CPUs, which PBS finds itself, and the history has beside our values."""

from typing import Any, Dict, Tuple

from ..model import values

# A host reports a little more or less memory after each boot.
_TOLERANCE = 0.02
# For each host, its bytes of memory and its CPUs. Either is 0 until the host has reported it.
Sizes = Dict[str, Tuple[int, int]]


def read(vnodes: Dict[str, Any], hosts: Dict[str, str], last: Sizes) -> Sizes:
    """`hosts` has the host of each vnode. A host that is down keeps its last sizes."""
    memory = dict.fromkeys(hosts.values(), 0)
    cpus = dict.fromkeys(hosts.values(), 0)
    for name, vnode in vnodes.items():
        available = vnode.resources_available
        memory[hosts[name]] += _number(values.SIZE, available["mem"])
        cpus[hosts[name]] += _number(values.LONG, available["ncpus"])

    sizes = {}
    for host in memory:
        last_memory, last_cpus = last.get(host, (0, 0))
        is_the_same = abs(memory[host] - last_memory) <= last_memory * _TOLERANCE
        if is_the_same or not memory[host]:
            memory[host] = last_memory
        sizes[host] = (memory[host], cpus[host] or last_cpus)
    return sizes


def _number(kind: str, value: Any) -> int:
    try:
        return int(str(values.parse(kind, str(value))))
    except ValueError:  # It is unset, or points at another vnode's.
        return 0


def as_texts(size: Tuple[int, int]) -> Dict[str, str]:
    memory, cpus = size
    texts = {}
    if memory:
        texts["mem"] = f"{round(memory / values.GIB)}gb"
    if cpus:
        texts["ncpus"] = str(cpus)
    return texts
