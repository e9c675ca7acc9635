"""Measures what a condition can name beside the resources: `mem`, `cpus` and `roce_ports`."""

from ..model.resources import CPUS, MEMORY, ROCE_PORTS
from ..model.values import KIB
from ..system.hints import Dict, Iterable, Optional
from ..system.text import spans, whole_number
from . import Host
from .network import rdma_ports

ONLINE_CPUS = "/sys/devices/system/cpu/online"
KEPT_LINES = {"/proc/meminfo": "MemTotal:"}


def take(host: Host, named: Iterable[str]) -> Dict[str, Optional[int]]:
    """Measure those that are among the ids in `named`."""
    ways = {MEMORY: memory, CPUS: online_cpus, ROCE_PORTS: roce_ports}
    return {name: measure(host) for name, measure in ways.items() if name in named}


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
