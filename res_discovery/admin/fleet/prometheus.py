"""The inventory in Prometheus's text format, for node_exporter's textfile collector."""

from typing import Dict, Iterable, Iterator, List, Tuple

from ...model.resources import ERRORS
from ..ui.terminal import plain
from . import drift, trouble
from .profiles import Profile, SiteNames, amount, headline

_AMOUNTS = {
    "cpus": ("ncpus", "CPUs that PBS has for the host."),
    "memory_bytes": ("mem", "Memory that PBS has for the host, to the nearest GiB."),
    "gpus": ("gpu_count", "Usable GPUs, slices and partitions."),
    "gpu_memory_bytes": ("gpu_mem", "Memory of the smallest GPU."),
    "infiniband_ports": ("infiniband_ports", "Active ports that reach a fabric."),
}
_LABELS = ("cpu_model", "gpu_model", "gpu_driver", "os", "os_kernel")

Sample = Tuple[Dict[str, str], float]


def metrics(hosts: List[Profile], names: SiteNames) -> Iterator[str]:
    reporting = [host for host in hosts if host.reports]
    yield from _gauge(
        "available",
        "Whether the host is neither down nor offline.",
        (({"host": h.name}, h.usable) for h in hosts),
    )
    yield from _gauge(
        "reporting",
        "Whether the host has values of the hook.",
        (({"host": h.name}, h.reports) for h in hosts),
    )
    yield from _gauge(
        "degraded",
        "Whether a blocking fault stands.",
        (({"host": h.name}, trouble.is_degraded(h)) for h in reporting),
    )
    yield from _gauge(
        "fault", "A fault that stands, or is suspected from the host's values.", _faults(reporting)
    )
    yield from _gauge(
        "probe_error",
        "A probe that had trouble in the last run.",
        (
            ({"host": h.name, "probe": p}, 1)
            for h in reporting
            for p in set(h.get(ERRORS).split(","))
            if p
        ),
    )
    yield from _gauge(
        "drift",
        "A resource in which the host differs from its family.",
        (
            ({"host": h, "resource": names.outward(d.resource)}, 1)
            for d in drift.find(reporting)
            for h in d.hosts
        ),
    )
    for name, (fact, meaning) in _AMOUNTS.items():
        yield from _gauge(
            name,
            meaning,
            (({"host": h.name}, amount(h.facts[fact])) for h in hosts if fact in h.facts),
        )
    yield from _gauge(
        "info",
        "What the host is. The value is always 1.",
        (({"host": h.name, **{k: headline(k, h.get(k)) for k in _LABELS}}, 1) for h in reporting),
    )


def _faults(hosts: List[Profile]) -> Iterator[Sample]:
    for each in (*trouble.reported(hosts), *trouble.suspected(hosts)):
        check, _, detail = each.fault.partition(".")
        for host in dict.fromkeys(each.hosts if check else ()):
            yield {"host": host, "check": check, "detail": detail}, 1


def _gauge(name: str, meaning: str, samples: Iterable[Sample]) -> Iterator[str]:
    name = "res_discovery_host_" + name
    yield from (f"# HELP {name} {meaning}", f"# TYPE {name} gauge")
    for labels, value in samples:
        pairs = ",".join(f'{label}="{_escaped(text)}"' for label, text in labels.items())
        yield f"{name}{{{pairs}}} {int(value)}"


def _escaped(text: str) -> str:
    """Only ASCII, since the terminal's own escapes for the rest are not Prometheus's."""
    text = plain(text).encode("ascii", "replace").decode()
    return text.replace("\\", "\\\\").replace('"', '\\"')
