"""The steps of `gpu.assign`: put each GPU in its pool, count them, and try a fence.

A pool is a counter beside `ngpus`, for the cards or slices that meet its condition. With
`{"nt4": {"gpu_model": "t4"}}`, a host with a T4 and two A100s has nt4=1 and ngpus=2, and its
`gpu_model` and `gpu_mem` are the A100s'.
"""

import os

from ..model.gpus import FoundGpu
from ..model.report import OK, PARTIAL, Report
from ..model.resources import NGPUS
from ..model.values import Value
from ..probes import Finding, Host, Settings, measures
from ..probes.gpu import pci
from ..system.errors import ProbeError
from ..system.hints import Dict, List, NamedTuple, Optional, Tuple
from .resolve import resolve_report

# A job in a pool asks for these too, so they stay even where no GPU is left for `ngpus`.
_OF_THE_HOST = ("gpu_driver", "cuda_version", "nvlink_domain")
# In a card's `counted_in`, for a part that no job gets.
_UNCOUNTED = ""


class _Verdict(NamedTuple):
    counter: str
    problem: Optional[str] = None  # Why it is uncounted.


def measure_for_pools(host: Host, settings: Settings) -> Finding:
    """Measure what the pools' conditions read beside resources, such as the host's memory."""
    inputs: List[str] = []
    for pool in settings.gpu.pools.values():
        inputs += pool.inputs
    return Finding(measures=measures.take(host, inputs))


def with_pools(report: Report, settings: Settings) -> Report:
    """Note each GPU's counter, and let the GPU resources describe only those left for `ngpus`."""
    if not settings.gpu.assign or not any(card.usable for card in report.probes["gpu"].devices):
        return report
    from ..probes.gpu import naming

    outcome = report.probes["gpu"]
    cards, problems = _sort_into_pools(report, settings)
    in_no_pool = []
    for card in cards:
        for part, counter in zip(card.gpu.parts(), card.counted_in or ()):
            if counter == NGPUS:
                in_no_pool.append(part)

    values = {name: outcome.values[name] for name in _OF_THE_HOST}
    values.update(naming.resources(in_no_pool))
    values["gpu_count"] = outcome.values["gpu_count"]
    report = report.with_outcome("gpu", outcome._replace(values=values, devices=cards))

    status = PARTIAL if problems else OK
    detail = "; ".join(dict.fromkeys(problems))
    return report.with_outcome(
        "pools", report.probes["pools"]._replace(status=status, detail=detail)
    )


def _sort_into_pools(report: Report, settings: Settings) -> Tuple[List[FoundGpu], List[str]]:
    """Return the cards with their `counted_in`, and a line for each part that no job gets."""
    from ..probes.gpu import naming

    cards = []
    problems = []
    verdicts: Dict[str, _Verdict] = {}  # A host has few kinds of GPU, and many of each.
    for card in report.probes["gpu"].devices:
        parts = card.gpu.parts() if card.usable else []
        counters = []
        for part in parts:
            values = naming.resources([part])
            kind = str(values)
            if kind not in verdicts:
                verdicts[kind] = _judge_alone(values, report, settings)
            counter, problem = verdicts[kind]
            counters.append(counter)
            if problem:
                place = " ".join([part.address, *filter(None, part.profiles)])
                problems.append(f"the GPU at {place} {problem}, so no job gets it")
        cards.append(card._replace(counted_in=counters))
    return cards, problems


def _judge_alone(gpu_values: Dict[str, Value], report: Report, settings: Settings) -> _Verdict:
    """Find the counter of a GPU with these values, as if it were the host's only one."""
    alone = report.with_outcome("gpu", report.probes["gpu"]._replace(values=gpu_values))
    resolution = resolve_report(with_counts(alone, settings), settings)
    met = []
    unsure = []
    for name, pool in settings.gpu.pools.items():
        result = pool.apply(resolution.inputs_of(pool))
        if not result.is_sure:
            unsure.append(name)
        elif result.value:
            met.append(name)
    if unsure:
        pools = " or ".join(unsure)
        return _Verdict(_UNCOUNTED, f"may be in {pools}, but a value for that is not known")
    if len(met) > 1:
        return _Verdict(_UNCOUNTED, f"is in both {met[0]} and {met[1]}")
    if met:
        return _Verdict(met[0])
    return _Verdict(NGPUS)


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
    """Fail on a GPU host where no fence, which keeps a job from others' GPUs, would work."""
    if pci.has_cards(host, settings) and host.ask("fence", _can_fence):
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
