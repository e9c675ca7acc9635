"""A pool is a counter beside `ngpus`, for the cards or slices that meet its condition.

With `{"nt4": {"gpu_model": "t4"}}`, a host with a T4 and two A100s has nt4=1 and ngpus=2, and its
`gpu_model` and `gpu_mem` are the A100s'.
"""

from ..model import site_rules
from ..model.faults import MEASURED
from ..model.gpus import Gpu
from ..model.report import FAILED, OK, PARTIAL, TIMEOUT, Outcome, Report
from ..model.values import to_text
from ..probes.gpu import naming
from ..probes.gpu.keys import CARDS, GIVABLE, POOLS
from ..system.hints import Callable, Dict, List, Tuple
from .catalogue import NGPUS
from .settings import Settings

Outcomes = Dict[str, Outcome]
# A job in a pool asks for these too, so they stay even where no GPU is left for `ngpus`.
_OF_THE_HOST = ("gpu_driver", "cuda_version", "nvlink_domain")


def divide(
    probes: Outcomes, settings: Settings, values_of: Callable[[Outcomes], Report]
) -> Outcomes:
    """Puts each GPU in its pool. `values_of` gives what a host with such outcomes would have."""
    found, problems = probes["gpu"], []
    counts, rest = dict.fromkeys(settings.counters(), 0), []
    counted_in: Dict[str, List[str]] = {}
    verdicts: Dict[str, Tuple[str, str]] = {}  # A host has few kinds of GPU, and many of each.
    for part in (part for fields in found.facts[CARDS] for part in Gpu(*fields).parts()):
        alone = naming.resources([part])
        if str(alone) not in verdicts:
            report = values_of({**probes, "gpu": found._replace(values=alone)})
            verdicts[str(alone)] = _counter(report, settings)
        counter, problem = verdicts[str(alone)]
        counted_in.setdefault(part.address, []).append(counter)
        if problem:
            what = " ".join(["the GPU at", part.address, *filter(None, part.profiles)])
            problems.append(f"{what} {problem}, so no job gets it")
        else:
            counts[counter] += part.can_be_given
        rest += [part] if counter == NGPUS.name else []
    values = naming.resources(rest) or {name: found.values[name] for name in _OF_THE_HOST}
    gpu = found._replace(
        values={**values, "gpu_count": found.values["gpu_count"]},
        devices=[dict(k, counted_in=counted_in.get(k["address"], [])) for k in found.devices],
        facts={**found.facts, GIVABLE: counts},
    )
    detail = "; ".join(dict.fromkeys(problems))
    own = probes["pools"]._replace(status=PARTIAL if problems else OK, detail=detail)
    return {**probes, "gpu": gpu, "pools": own}


def _counter(alone: Report, settings: Settings) -> Tuple[str, str]:
    """Gives the counter of the only GPU in that report, or else the reason why it has none."""
    lost = [name for name, outcome in alone.probes.items() if outcome.status in (FAILED, TIMEOUT)]
    inputs = {
        k: to_text(MEASURED[k], n) for k, n in alone.probes["pools"].facts.items() if n is not None
    }
    for name, value in alone.values.items():
        if name in settings.overrides or alone.resources[name].probe not in lost:
            inputs[name] = to_text(alone.resources[name].kind, value)
    verdicts = {name: site_rules.apply(pool, inputs) for name, pool in settings[POOLS].items()}
    met = [name for name, verdict in verdicts.items() if verdict.value]
    unsure = [name for name, verdict in verdicts.items() if not verdict.is_sure]
    if unsure:
        return "", f"may be in {' or '.join(unsure)}, but a value for that is not known"
    return ("", f"is in both {met[0]} and {met[1]}") if met[1:] else ([*met, NGPUS.name][0], "")
