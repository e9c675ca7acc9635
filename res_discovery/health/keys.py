"""Declares the keys of the config's `expect` and `health` sections."""

from ..model.faults import CHECKS, EXPECTATION, MEASURED, OWN_CHECK, Fault
from ..model.key import HostKey, Key, first_of_each
from ..model.values import LONG
from ..system.hints import TYPE_CHECKING, Any, Dict, List

if TYPE_CHECKING:
    from ..model.field import Field

CLEAR_AFTER_LIMIT = 1000
ALL_JOBS, GPU_JOBS = "all_jobs", "gpu_jobs"
# Among the health probe's facts: whether the host should have GPUs, and whether the GPU probe has
# finished in time before in this boot.
HAS_GPUS, WAS_IN_TIME = "has_gpus", "was_in_time"


def _expectations(field: "Field") -> Dict[str, Any]:
    terms = field.condition(field.reading.resources)
    expected = {term.resource.name: term.wanted for term in terms}
    field.reading.expected.extend(expected)  # `expect` is read before the keys that name checks.
    return expected


def _check_named(field: "Field", name: str) -> str:
    """Validates the name of a check. One that is a resource gets the site's name for it."""
    known = field.reading.resources
    if name.startswith(OWN_CHECK):
        field.among(name[len(OWN_CHECK) :], list(CHECKS), "check")
        return name[len(OWN_CHECK) :]
    is_expectation = name.startswith(EXPECTATION) or name in field.reading.expected
    if name.startswith(EXPECTATION):
        name = name[len(EXPECTATION) :]
    field.among(name, [*CHECKS, *MEASURED, *known], "check")
    if name in known and (is_expectation or name not in CHECKS):
        return Fault(known[name].name, is_shortfall=True).name_in_config()
    return name


def _choices(field: "Field") -> Dict[str, bool]:
    entries = field.entries().items()
    return {_check_named(each, k): each.flag() for k, each in entries if each.value is not None}


def _ignored(field: "Field") -> List[str]:
    names = []
    for item in field.items():
        check, dot, detail = item.text().partition(".")
        if not dot or item.text().startswith((EXPECTATION, OWN_CHECK)):
            names.append(_check_named(item, item.text()))
        elif check in CHECKS:
            names.append(item.text())
        else:
            names.append(f"{_check_named(item, check)}.{detail}")
    return names


def _periods(field: "Field") -> int:
    periods: int = field.typed(LONG)
    if not 1 <= periods <= CLEAR_AFTER_LIMIT:
        raise field.expected(f"a number of periods from 1 to {CLEAR_AFTER_LIMIT}")
    return periods


# With null, a host is exempt from what a later pattern expects.
EXPECT: HostKey[Dict[str, Any]] = HostKey(
    "expect",
    lambda field: [(hosts, _expectations(each)) for hosts, each in field.by_host()],
    lambda matches: {k: value for k, value in first_of_each(matches).items() if value is not None},
)
BLOCK: Key[Dict[str, bool]] = Key("health.block", _choices, default={})
IGNORE: HostKey[List[str]] = HostKey(
    "health.ignore",
    lambda field: [(hosts, _ignored(each)) for hosts, each in field.by_host()],
    lambda matches: [name for names in matches for name in names],
)
CLEAR_AFTER = Key("health.clear_after", _periods, default=3)
GPU_FAULTS_HOLD = Key(
    "health.gpu_faults_hold", lambda field: field.choice((ALL_JOBS, GPU_JOBS), "choice"), ALL_JOBS
)
