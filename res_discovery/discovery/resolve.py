"""Works out a host's values from what was found on it, and from its settings.

It reads nothing itself. So a host uses it on what its probes have found, and `install` uses it on
what the server knows of that host, to tell what a new config would change.
"""

from ..model.conditions import RuleSet, comparable
from ..model.report import ABSENT, OK, Report
from ..model.resources import CUSTOM, ERRORS, MEASURED, Resource
from ..model.values import Value, clean, clean_written
from ..probes import Settings
from ..system.hints import Dict, Iterable, List, NamedTuple, Set


class Resolution(NamedTuple):
    """Everything here goes by id."""

    # It lacks each value that is unknown.
    values: Dict[str, Value]
    # These have the value None only because their probe has failed. No rule goes by them.
    failed: Set[str]
    # For each resource that rules have made, the numbers of those that applied.
    applied: Dict[str, List[int]]
    # For each one whose rules could not all be judged, the inputs that were missing.
    missing_inputs: Dict[str, List[str]]

    def inputs_of(self, rules: RuleSet) -> Dict[str, str]:
        """Return the text of each value that the rules read, if it is known."""
        texts = {}
        for resource_id, kind in rules.inputs.items():
            if resource_id in self.values and resource_id not in self.failed:
                texts[resource_id] = comparable(kind, self.values[resource_id])
        return texts


def resolve(facts: Dict[str, Value], settings: Settings, failed: Iterable[str] = ()) -> Resolution:
    """Apply the overrides, make the values that follow from others, and apply the site's rules.

    In `facts`, None is what the host does not have. What they lack is unknown, and so is each
    value that it could change.
    """
    resolution = Resolution({}, set(failed), {}, {})
    for resource in settings.needed().values():
        _add_value(resource, facts, settings, resolution)
    for name, source in settings.custom.items():
        resource_id = CUSTOM + name
        is_settled = resource_id in settings.overrides or resource_id in resolution.failed
        if source.rules and not is_settled and resource_id in settings.needed():
            _apply_rules(resource_id, source.rules, resolution)
    return resolution


def _add_value(
    resource: Resource, facts: Dict[str, Value], settings: Settings, resolution: Resolution
) -> None:
    source, derive = resource.id, None
    if resource.follows and resource.id not in settings.overrides:
        source, derive = resource.follows
    is_overridden = source in settings.overrides
    known = settings.overrides if is_overridden else facts
    if source not in known:
        return
    value = known[source]
    if derive:
        value = derive(value) if value else None
    if is_overridden:
        resolution.values[resource.id] = clean_written(resource.kind, value)
        resolution.failed.discard(resource.id)
    else:
        resolution.values[resource.id] = clean(resource.kind, value)


def _apply_rules(resource_id: str, rules: RuleSet, resolution: Resolution) -> None:
    inputs = resolution.inputs_of(rules)
    verdict = rules.apply(inputs)
    if not verdict.is_sure:
        missing = [name for name in rules.inputs if name not in inputs]
        resolution.missing_inputs[resource_id] = missing
        if any(name not in resolution.values for name in missing):
            resolution.values.pop(resource_id, None)
            return
    resolution.values[resource_id] = verdict.value
    resolution.applied[resource_id] = verdict.applied


def resolve_report(report: Report, settings: Settings) -> Resolution:
    """Resolve what the probes have found. While one is undecided, its values are unknown."""
    facts: Dict[str, Value] = {ERRORS: list(report.troubles())}
    failed = set()
    for resource in settings.names.by_id.values():
        outcome = report.probes.get(resource.probe)
        if outcome is None:
            continue
        if resource.probe not in report.undecided:
            facts[resource.id] = outcome.values.get(resource.id)
        if outcome.has_failed():
            failed.add(resource.id)
    for name in MEASURED:
        measures = [outcome.measures.get(name) for outcome in report.probes.values()]
        facts[name] = next((number for number in measures if number is not None), None)
        if facts[name] is None:
            failed.add(name)
    return resolve(facts, settings, failed)


def with_values(report: Report, settings: Settings) -> Report:
    """The step that gives a report its values."""
    resolution = resolve_report(report, settings)
    probes, undecided = dict(report.probes), list(report.undecided)
    # A resource that rules make is a probe of its own, under its id, and this is its outcome.
    for probe in {**resolution.applied, **resolution.missing_inputs}:
        missing = [report.resources[name].name for name in resolution.missing_inputs.get(probe, ())]
        detail = ""
        if missing:
            detail = f"cannot apply every rule without {', '.join(missing)}"
        status = OK if resolution.values.get(probe) else ABSENT
        probes[probe] = probes[probe]._replace(status=status, detail=detail)
        if probe not in resolution.values:
            undecided.append(probe)
    return report._replace(
        values=resolution.values, probes=probes, undecided=undecided, rules=resolution.applied
    )
