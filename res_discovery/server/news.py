"""The lines of the server's log that say which hosts have changed, and which are held or freed."""

from typing import Dict, List

from ..health import words
from ..model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from .record import Values

# An upgrade can change every host at once.
HOSTS_LOGGED = 100
_FAULTS_EXPLAINED = 10
_TEXT_SHOWN = 60
_JOBS = {DEGRADED: "new jobs", GPU_DEGRADED: "new GPU jobs"}


def of_changes(before: Values, now: Values, hosts: Dict[str, str]) -> List[str]:
    """`hosts` has each host's natural vnode. A host's first values are no news."""
    lines = []
    for host, vnode in sorted(hosts.items()):
        old, new = before.get(vnode, {}), now[vnode]
        changes = [
            f"{name}: {_brief(old[name])} -> {_brief(new.get(name, '(unset)'))}"
            for name in sorted(old)
            if old[name] != new.get(name)
        ]
        if changes:
            lines.append(f"{host} has changed: {'; '.join(changes)}")
    if len(lines) > HOSTS_LOGGED:
        lines[HOSTS_LOGGED:] = [f"and {len(lines) - HOSTS_LOGGED:,} more hosts have changed"]
    return lines


def _brief(text: str) -> str:
    if len(text) <= _TEXT_SHOWN:
        return text
    return text[: _TEXT_SHOWN // 2] + "..." + text[-_TEXT_SHOWN // 2 :]


def holds(host_values: Values, health_names: Dict[str, str]) -> Dict[str, str]:
    """Gives for each held host the catalogue's name of the resource that holds it."""
    found: Dict[str, str] = {}
    for host, values in host_values.items():
        for origin in (DEGRADED, GPU_DEGRADED):
            if values.get(health_names.get(origin, "")) == "True":
                found.setdefault(host, origin)
    return found


def of_holds(
    before: Dict[str, str], now: Dict[str, str], host_values: Values, health_names: Dict[str, str]
) -> List[str]:
    lines = []
    for host, values in sorted(host_values.items()):
        if host in now and now[host] != before.get(host):
            causes = _causes(values.get(health_names.get(FAULTS, ""), ""))
            lines.append(f"{host} is held, and takes no {_JOBS[now[host]]}: {causes}")
        elif host in before and host not in now:
            lines.append(f"{host} is freed, and takes all new jobs again")
    has_new_holds = bool(now.items() - before.items())
    if has_new_holds and words.are_many(len(now), len(host_values)):
        many = words.many_held(len(now), len(host_values))
        lines.append(f"warning: {many}; run `res-discovery doctor`")
    return lines


def _causes(faults: str) -> str:
    elements = faults.split(",")[:_FAULTS_EXPLAINED]
    causes = [words.explain(element).what for element in elements if "." in element]
    return "; ".join(causes) or "it gives no cause"
