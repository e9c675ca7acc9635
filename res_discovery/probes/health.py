"""Measures what `health.judge` needs beside the other probes' results, such as the memory."""

from ..health.keys import BLOCK, CLEAR_AFTER, EXPECT, GPU_FAULTS_HOLD, HAS_GPUS, IGNORE, WAS_IN_TIME
from ..model.faults import CPUS, DEGRADED, FAULTS, GPU_DEGRADED, MEMORY, ROCE_PORTS
from ..model.values import ARRAY, BOOLEAN, KIB
from ..system.hints import Any, Dict, Optional
from ..system.text import spans, whole_number
from . import Finding, Host, Options, Probe, Resource
from .gpu import expected_cards
from .gpu.keys import EXCLUDE
from .links import rdma_ports

ONLINE_CPUS = "/sys/devices/system/cpu/online"


def discover(host: Host, settings: Options) -> Finding:
    # Known here too, because a GPU probe that hangs or crashes says nothing.
    facts = {HAS_GPUS: expected_cards.has_cards(host, settings), **measured(host, settings[EXPECT])}
    facts[WAS_IN_TIME] = facts[HAS_GPUS] and bool(expected_cards.seen_earlier(host))
    remark = "" if any(facts.values()) else "no GPUs, and no mem, cpus or roce_ports for expect"
    return Finding(facts=facts, remark=remark)


def measured(host: Host, named: Dict[str, Any]) -> Dict[str, Any]:
    """Measures each of `MEASURED`, but only if a condition has named it."""
    ways = ((MEMORY, memory), (CPUS, online_cpus), (ROCE_PORTS, roce_ports))
    return {name: measure(host) for name, measure in ways if name in named}


def memory(host: Host) -> Optional[int]:
    for words in map(str.split, (host.read("/proc/meminfo") or "").split("\n")):
        if words[:1] == ["MemTotal:"] and len(words) > 1:
            return (whole_number(words[1]) or 0) * KIB or None
    return None


def online_cpus(host: Host) -> Optional[int]:
    """Counts the hardware threads that are online, which are what PBS calls CPUs."""
    count = sum(map(len, spans(host.read(ONLINE_CPUS))))
    lines = [] if count else (host.read_once("/proc/cpuinfo") or "").split("\n")
    return count or sum(line.startswith("processor") for line in lines) or None


def roce_ports(host: Host) -> int:
    return sum(port.fabric == "roce" and port.is_physical for port in rdma_ports(host))


PROBE = Probe(
    "health",
    discover,
    [
        Resource(FAULTS, ARRAY, meaning="what is wrong with the host", is_new=True),
        Resource(DEGRADED, BOOLEAN, meaning="a blocking fault stands", is_new=True),
        Resource(GPU_DEGRADED, BOOLEAN, meaning="a blocking fault of a GPU stands", is_new=True),
    ],
    keys=[EXPECT, BLOCK, IGNORE, CLEAR_AFTER, GPU_FAULTS_HOLD, EXCLUDE],
    kept_lines={"/proc/meminfo": "MemTotal:"},
)
