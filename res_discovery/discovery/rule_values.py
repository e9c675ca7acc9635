"""Applies the site's rules to what the probes have found in this run."""

from ..model import site_rules
from ..model.conditions import comparable
from ..model.faults import MEASURED
from ..model.report import ABSENT, FAILED, OK, TIMEOUT, Report
from ..model.values import to_text
from ..probes.custom import Sources
from ..system.hints import Dict, List


def with_rules(report: Report, sources: Sources, fixed: List[str]) -> Report:
    """The report has every probed resource, and `fixed` names those that the config sets.

    While an input has timed out, a value that it could change is left out, so the last one stands.
    Once that input is withdrawn, or its probe has failed, a rule that needs it does not apply.
    """
    values, probes, undecided = dict(report.values), dict(report.probes), list(report.undecided)
    lost = {name for name, outcome in probes.items() if outcome.status in (FAILED, TIMEOUT)}
    ruled = {k: each for k, each in report.resources.items() if each.rule_words and k not in fixed}
    read = {each for name in ruled for each in sources[name]["inputs"]}
    waiting = read & report.resources.keys() - values.keys()
    texts = {
        name: comparable(report.resources[name].kind, values[name])
        for name in read & values.keys()
        if name in fixed or report.resources[name].probe not in lost
    }
    applied: Dict[str, List[int]] = {}
    for name, resource in ruled.items():
        if resource.probe in lost:
            continue
        source, outcome = sources[name], probes[resource.probe]
        measured = {k: to_text(MEASURED[k], n) for k, n in outcome.facts.items() if n is not None}
        inputs = {**measured, **texts}
        verdict = site_rules.apply(source, inputs)
        values[name], applied[name] = verdict.value, verdict.applied
        unknown = [] if verdict.is_sure else [k for k in source["inputs"] if k not in inputs]
        if waiting.intersection(unknown):
            del values[name], applied[name]
            undecided.append(resource.probe)
        detail = f"cannot apply every rule without {', '.join(unknown)}" if unknown else ""
        probes[resource.probe] = outcome._replace(
            status=OK if values.get(name) else ABSENT, detail=detail
        )
    return report._replace(values=values, probes=probes, undecided=undecided, rules=applied)
