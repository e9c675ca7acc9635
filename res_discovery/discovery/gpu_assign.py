"""The steps of `gpu.assign`: put each GPU in its pool, count them, and try a fence.

A pool is a counter beside `ngpus`, for the cards or slices that meet its condition. With
`{"nt4": {"gpu_model": "t4"}}`, a host with a T4 and two A100s has nt4=1 and ngpus=2, and its
`gpu_model` and `gpu_mem` are the A100s'.
"""

import os

from ..model.gpus import Gpu
from ..model.report import OK, PARTIAL, Report
from ..model.resources import NGPUS
from ..probes import Finding, Host, Settings, measures
from ..probes.gpu import expected_cards
from ..system.errors import ProbeError
from ..system.hints import Dict, List, Tuple
from .resolve import resolve_report

# A job in a pool asks for these too, so they stay even where no GPU is left for `ngpus`.
_OF_THE_HOST = ("gpu_driver", "cuda_version", "nvlink_domain")


def measure_for_pools(host: Host, settings: Settings) -> Finding:
    inputs = [name for pool in settings.gpu.pools.values() for name in pool.inputs]
    return Finding(measures=measures.take(host, inputs))


def with_pools(report: Report, settings: Settings) -> Report:
    """Note each GPU's counter, and let the GPU resources describe only those left for `ngpus`."""
    if not settings.gpu.assign or not any(card.usable for card in report.probes["gpu"].devices):
        return report
    from ..probes.gpu import naming

    outcome = report.probes["gpu"]
    devices, problems = [], []
    in_no_pool: List[Gpu] = []
    verdicts: Dict[str, Tuple[str, str]] = {}  # A host has few kinds of GPU, and many of each.
    for card in outcome.devices:
        counters = []
        for part in card.gpu.parts() if card.usable else ():
            values = naming.resources([part])
            if str(values) not in verdicts:
                alone = report.with_outcome("gpu", outcome._replace(values=values))
                verdicts[str(values)] = _counter(with_counts(alone, settings), settings)
            counter, problem = verdicts[str(values)]
            counters.append(counter)
            if problem:
                what = " ".join(["the GPU at", part.address, *filter(None, part.profiles)])
                problems.append(f"{what} {problem}, so no job gets it")
            if counter == NGPUS:
                in_no_pool.append(part)
        devices.append(card._replace(counted_in=counters))

    values = {name: outcome.values[name] for name in _OF_THE_HOST}
    values.update(naming.resources(in_no_pool))
    values["gpu_count"] = outcome.values["gpu_count"]
    report = report.with_outcome("gpu", outcome._replace(values=values, devices=devices))
    status, detail = PARTIAL if problems else OK, "; ".join(dict.fromkeys(problems))
    own = report.probes["pools"]._replace(status=status, detail=detail)
    return report.with_outcome("pools", own)


def _counter(alone: Report, settings: Settings) -> Tuple[str, str]:
    """Return the counter of the only GPU in that report, or else the reason why it has none."""
    resolution = resolve_report(alone, settings)
    met, unsure = [], []
    for name, pool in settings.gpu.pools.items():
        verdict = pool.apply(resolution.inputs_of(pool))
        if not verdict.is_sure:
            unsure.append(name)
        elif verdict.value:
            met.append(name)
    if unsure:
        return "", f"may be in {' or '.join(unsure)}, but a value for that is not known"
    if len(met) > 1:
        return "", f"is in both {met[0]} and {met[1]}"
    if met:
        return met[0], ""
    return NGPUS, ""


def with_counts(report: Report, settings: Settings) -> Report:
    """Count for `ngpus` and for each pool the GPUs that jobs can be given."""
    outcome = report.probes["gpu"]
    if not any(card.usable for card in outcome.devices):
        return report
    counters: List[str] = []
    for card in outcome.devices:
        if card.usable and card.gpu.can_be_given:
            counters += card.counters()
    values = dict(outcome.values)
    for name, resource_id in settings.counter_ids().items():
        values[resource_id] = counters.count(name)
    return report.with_outcome("gpu", outcome._replace(values=values))


def try_a_fence(host: Host, settings: Settings) -> Finding:
    """A fence keeps a job from the GPUs of others. Fail on a GPU host where none would work."""
    if expected_cards.has_cards(host, settings) and host.ask("fence", _can_fence):
        return Finding(measures={"works": True})
    return Finding()


def _can_fence() -> bool:
    """Load a device filter and drop it again, so that nothing on the host changes."""
    if os.geteuid() != 0:
        return False
    try:
        from ..system import control_groups, device_filter

        group = control_groups.of_process(os.getpid())
        os.close(device_filter.load(device_filter.program([], [])))
    except (ImportError, OSError) as error:
        raise ProbeError(f"jobs cannot be fenced in to their own GPUs: {error}") from None
    if not os.access(group, os.W_OK):
        raise ProbeError(f"jobs cannot be fenced in to their own GPUs: {group} is not writable")
    return True
