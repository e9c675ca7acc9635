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
    functions = {MEMORY: _memory, CPUS: _online_cpus, ROCE_PORTS: _roce_ports}
    return {name: measure(host) for name, measure in functions.items() if name in named}


def _memory(host: Host) -> Optional[int]:
    total = host.read_fields("/proc/meminfo", ":").get("MemTotal", "")
    kib = whole_number(total.partition(" ")[0])
    return kib * KIB if kib else None


def _online_cpus(host: Host) -> Optional[int]:
    """Count the hardware threads that are online, which are what PBS calls CPUs."""
    count = sum(len(span) for span in spans(host.read(ONLINE_CPUS)))
    if count:
        return count
    lines = (host.read_once("/proc/cpuinfo") or "").split("\n")
    return sum(line.startswith("processor") for line in lines) or None


def _roce_ports(host: Host) -> int:
    return sum(port.fabric == "roce" and port.is_physical for port in rdma_ports(host))
