"""Writes the inventory in Prometheus's text format, for node_exporter's textfile collector."""

from typing import Dict, Iterator, List

from ...model.resources import ERRORS
from ...system.terminal import plain
from . import drift, trouble
from .model import Profile, SiteNames, amount

_PREFIX = "res_discovery_host_"
_GAUGES = {
    "available": "Whether the host is neither down nor offline.",
    "reporting": "Whether the host has values of the hook.",
    "degraded": "Whether a blocking fault stands.",
    "fault": "A fault that stands, or is suspected from the host's values.",
    "probe_error": "A probe that had trouble in the last run.",
    "drift": "A resource in which the host differs from its family.",
    "cpus": "CPUs that PBS has for the host.",
    "memory_bytes": "Memory that PBS has for the host, to the nearest GiB.",
    "gpus": "Usable GPUs, slices and partitions.",
    "gpu_memory_bytes": "Memory of the smallest GPU.",
    "infiniband_ports": "Active ports that reach a fabric.",
    "info": "What the host is. The value is always 1.",
}
_GAUGE_OF = {
    **{"ncpus": "cpus", "mem": "memory_bytes", "infiniband_ports": "infiniband_ports"},
    **{"gpu_count": "gpus", "gpu_mem": "gpu_memory_bytes"},
}
_INFO_LABELS = ("cpu_model", "gpu_model", "gpu_driver", "os", "os_kernel")


def metrics(hosts: List[Profile], names: SiteNames) -> Iterator[str]:
    samples: Dict[str, List[str]] = {gauge: [] for gauge in _GAUGES}

    def add(gauge: str, value: float, **labels: str) -> None:
        pairs = ",".join(f'{label}="{_escaped(text)}"' for label, text in labels.items())
        samples[gauge].append(f"{_PREFIX}{gauge}{{{pairs}}} {int(value)}")

    for host in hosts:
        add("available", host.usable, host=host.name)
        add("reporting", host.reports, host=host.name)
        for fact in _GAUGE_OF.keys() & host.facts.keys():
            add(_GAUGE_OF[fact], amount(host.facts[fact]), host=host.name)
    reporting = [host for host in hosts if host.reports]
    for host in reporting:
        add("degraded", trouble.is_degraded(host), host=host.name)
        add("info", 1, host=host.name, **{label: host.headline(label) for label in _INFO_LABELS})
        for probe in dict.fromkeys(host.elements(ERRORS)):
            add("probe_error", 1, host=host.name, probe=probe)
    for each in (*trouble.reported(reporting), *trouble.suspected(reporting)):
        check, _, detail = each.fault.partition(".")
        for name in dict.fromkeys(each.hosts if check else ()):
            add("fault", 1, host=name, check=check, detail=detail)
    for odd in drift.find(reporting):
        for name in odd.hosts:
            add("drift", 1, host=name, resource=names.to_server(odd.resource))
    for gauge, meaning in _GAUGES.items():
        yield from (f"# HELP {_PREFIX}{gauge} {meaning}", f"# TYPE {_PREFIX}{gauge} gauge")
        yield from samples[gauge]


def _escaped(text: str) -> str:
    # Prometheus would refuse the backslash escapes that `say` prints for what is not ASCII.
    text = plain(text).encode("ascii", "replace").decode()
    return text.replace("\\", "\\\\").replace('"', '\\"')
