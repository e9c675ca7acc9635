"""The inventory for other programs: CSV for a spreadsheet, and metrics for Prometheus."""

import functools
from typing import Dict, Iterator, List

from ...discovery.catalogue import CATALOGUE
from ...model.resources import ERRORS
from ...system.terminal import plain
from . import batches, trouble
from .gpu_use import GpuUse
from .model import DESCRIBING, Cluster

_PREFIX = "res_discovery_host_"
_GAUGES = {
    "available": "Whether the host is neither down nor offline.",
    "reporting": "Whether the host has values of the hook.",
    "degraded": "Whether a blocking fault stands.",
    "fault": "A fault that stands, or is suspected from the host's values.",
    "probe_error": "A probe that had trouble in the last run.",
    "drift": "A resource in which the host differs from its batch.",
    "cpus": "CPUs that PBS has for the host.",
    "memory_bytes": "Memory that PBS has for the host, to the nearest GiB.",
    "gpus": "Usable GPUs, slices and partitions.",
    "gpu_memory_bytes": "Memory of the smallest GPU.",
    "infiniband_ports": "Active ports that reach a fabric.",
    "info": "What the host is. The value is always 1.",
}
# The gauges that are a resource's number, by the resource's id.
_GAUGE_OF = {
    "ncpus": "cpus",
    "mem": "memory_bytes",
    "infiniband_ports": "infiniband_ports",
    "gpu_count": "gpus",
    "gpu_mem": "gpu_memory_bytes",
}
# For each field of `GpuUse`, its gauge and what that means.
_GPU_GAUGES = {
    "total": ("res_discovery_gpus", "GPUs of a model or pool."),
    "used": ("res_discovery_gpus_used", "Those that jobs have, or keep others from."),
    "free": ("res_discovery_gpus_free", "Those that a job could get now."),
    "most_on_one_host": ("res_discovery_gpus_most_on_one_host", "The most free ones on one host."),
    "unavailable": (
        "res_discovery_gpus_unavailable",
        "Those that are lost, down, offline or held.",
    ),
    "waiting": ("res_discovery_gpus_waiting", "GPUs of the queued jobs that it could serve."),
}
_INFO_LABELS = ("cpu_model", "gpu_model", "gpu_driver", "os", "os_kernel")


def csv(cluster: Cluster) -> Iterator[str]:
    """Write one row for each host."""
    resources = cluster.resources
    present = {resource_id for host in cluster.hosts for resource_id in host.values}
    others = sorted(present.difference(DESCRIBING), key=resources.sort_key)
    # Those that a later release adds come last, so that the others keep their places.
    newer = [name for name in DESCRIBING if name in CATALOGUE and CATALOGUE[name].is_new]
    older = [name for name in DESCRIBING if name not in newer]
    ids = [*older, *others, *newer]
    # A column stays, empty, where the site has taken its name.
    titles = [resources.name_of(resource_id) or f"hook:{resource_id}" for resource_id in ids]
    yield _csv_row(["host", "available", *titles])
    for host in cluster.hosts:
        cells = [host.values.get(resource_id, "") for resource_id in ids]
        yield _csv_row([host.name, str(host.is_usable), *cells])


def _csv_row(cells: List[str]) -> str:
    return ",".join(map(_csv_cell, cells))


@functools.lru_cache(maxsize=1000)
def _csv_cell(text: str) -> str:
    """Quote a cell, so that no spreadsheet splits it at a semicolon or runs it as a formula."""
    text = plain(text).replace('"', '""')
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = "'" + text
    return f'"{text}"'


def prometheus(cluster: Cluster) -> Iterator[str]:
    """Write metrics in Prometheus's text format, for node_exporter's textfile collector."""
    samples: Dict[str, List[str]] = {gauge: [] for gauge in _GAUGES}

    def add(gauge: str, value: float, **labels: str) -> None:
        pairs = ",".join(f'{label}="{_label_value(text)}"' for label, text in labels.items())
        samples[gauge].append(f"{_PREFIX}{gauge}{{{pairs}}} {int(value)}")

    for host in cluster.hosts:
        add("available", host.is_usable, host=host.name)
        add("reporting", host.reports, host=host.name)
        for resource_id, gauge in _GAUGE_OF.items():
            if resource_id in host.values:
                add(gauge, host.amount(resource_id), host=host.name)
    reporting = cluster.reporting_hosts()
    for host in reporting:
        add("degraded", host.is_degraded(), host=host.name)
        add("info", 1, host=host.name, **{label: host.headline(label) for label in _INFO_LABELS})
        for probe in dict.fromkeys(host.elements(ERRORS)):
            add("probe_error", 1, host=host.name, probe=probe)
    for problem in trouble.reported(reporting) + trouble.suspected(reporting):
        check, _, detail = problem.fault.partition(".")
        if check:
            for name in dict.fromkeys(problem.hosts):
                add("fault", 1, host=name, check=check, detail=detail)
    for drift in batches.find_drift(reporting):
        for name in drift.hosts:
            add("drift", 1, host=name, resource=cluster.resources.key_of(drift.resource))

    for gauge, meaning in _GAUGES.items():
        yield f"# HELP {_PREFIX}{gauge} {meaning}"
        yield f"# TYPE {_PREFIX}{gauge} gauge"
        yield from samples[gauge]


def prometheus_of_gpus(models: List[GpuUse]) -> Iterator[str]:
    """Write a gauge for each number that `offers` has of a model or pool."""
    for field, (gauge, meaning) in _GPU_GAUGES.items():
        yield f"# HELP {gauge} {meaning}"
        yield f"# TYPE {gauge} gauge"
        for use in models:
            number = getattr(use, field)
            if number is not None:
                labels = f'model="{_label_value(use.model)}",resource="{use.resource or ""}"'
                yield f"{gauge}{{{labels}}} {number}"


def _label_value(text: str) -> str:
    # Prometheus would refuse the backslash escapes that `say` prints for what is not ASCII.
    text = plain(text).encode("ascii", "replace").decode()
    return text.replace("\\", "\\\\").replace('"', '\\"')
