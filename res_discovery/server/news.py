"""The lines of the server's log that say which hosts have changed, and which are held or freed."""

from typing import Dict, List

from ..health import words
from ..model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from .record import Values

# An upgrade can change every host at once.
HOSTS_LOGGED = 100
_FAULTS_EXPLAINED = 10
_TEXT_SHOWN = 60
_JOBS_REFUSED = {DEGRADED: "new jobs", GPU_DEGRADED: "new GPU jobs"}

# For each held host, the id of the resource that holds it.
Holds = Dict[str, str]


def of_changes(before: Values, now: Values) -> List[str]:
    """Return a line for each host whose values have changed. Its first values are no news."""
    lines = []
    for host, values in sorted(now.items()):
        changes = _changes(before[host], values)
        if changes:
            lines.append(f"{host} has changed: {'; '.join(changes)}")
    left_out = len(lines) - HOSTS_LOGGED
    if left_out > 0:
        return [*lines[:HOSTS_LOGGED], f"and {left_out:,} more hosts have changed"]
    return lines


def _changes(before: Dict[str, str], now: Dict[str, str]) -> List[str]:
    changes = []
    for name in sorted(before):
        if before[name] != now.get(name):
            changes.append(f"{name}: {_brief(before[name])} -> {_brief(now.get(name, '(unset)'))}")
    return changes


def _brief(text: str) -> str:
    if len(text) <= _TEXT_SHOWN:
        return text
    half = _TEXT_SHOWN // 2
    return f"{text[:half]}...{text[-half:]}"


def holds(hosts: Values, health_names: Dict[str, str]) -> Holds:
    """Find the hosts that the gate holds. `health_names` has the site's name for each id."""
    held = {}
    for host, values in hosts.items():
        if values.get(health_names.get(DEGRADED, "")) == "True":
            held[host] = DEGRADED
        elif values.get(health_names.get(GPU_DEGRADED, "")) == "True":
            held[host] = GPU_DEGRADED
    return held


def of_holds(before: Holds, now: Holds, hosts: Values, health_names: Dict[str, str]) -> List[str]:
    """Return a line for each host that is newly held or freed, and a warning if many are held."""
    lines = []
    has_new_holds = False
    for host, values in sorted(hosts.items()):
        if now.get(host) == before.get(host):
            continue
        if host in now:
            has_new_holds = True
            causes = _causes(values.get(health_names.get(FAULTS, ""), ""))
            lines.append(f"{host} is held, and takes no {_JOBS_REFUSED[now[host]]}: {causes}")
        else:
            lines.append(f"{host} is freed, and takes all new jobs again")
    if has_new_holds and words.are_many(len(now), len(hosts)):
        many = words.many_held(len(now), len(hosts))
        lines.append(f"warning: {many}; run `res-discovery doctor`")
    return lines


def _causes(faults: str) -> str:
    elements = faults.split(",")[:_FAULTS_EXPLAINED]
    causes = [words.explain(element).what for element in elements if "." in element]
    return "; ".join(causes) or "it gives no cause"
