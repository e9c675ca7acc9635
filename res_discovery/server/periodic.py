"""The gate's server hook. A hold is a host's `degraded` or `gpu_degraded` being True.

In each period it logs the holds that have changed, has the server save them, and starts a
scheduling cycle if a host has been freed.
"""

import os
import subprocess
from typing import Any, Dict, List, NamedTuple

from ..base import pbs_paths
from ..base.safe_files import load, private_folder, save
from ..base.text import printable
from ..health import words
from ..model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ..model.site_facts import SiteFacts
from ..rules import scheduling

# The server does nothing else while it saves, and takes up to 8 ms for a vnode.
SAVED_AT_ONCE = 150
_QMGR_SECONDS = 120
_JOBS = {DEGRADED: "new jobs", GPU_DEGRADED: "new GPU jobs"}


class Known(NamedTuple):
    """What the last run left. Each hold is the catalogue's name of the resource that is True."""

    of_hosts: Dict[str, str] = {}  # As they were logged.
    of_vnodes: Dict[str, str] = {}  # As the server has saved them.
    cycle_is_due: bool = False


def run(pbs: Any, site: Dict[str, Any]) -> None:
    names, vnodes = SiteFacts(**site).health_names, pbs.event().vnode_list
    path = private_folder(pbs_paths.server_priv(pbs.pbs_conf), "res_discovery") + "/holds"
    stored = load(path)
    last = Known(*stored) if isinstance(stored, tuple) else Known()
    values = {name: vnode.resources_available for name, vnode in vnodes.items()}
    holds = {name: _hold(each, names) for name, each in values.items()}
    hosts = {str(each["host"] or name): name for name, each in reversed(list(values.items()))}
    of_hosts = {host: holds[vnode] for host, vnode in hosts.items()}
    changed = sorted(host for host in hosts if of_hosts[host] != last.of_hosts.get(host, ""))
    for host in changed:
        faults = str(values[hosts[host]][names[FAULTS]] or "") if FAULTS in names else ""
        _log(pbs, _news(host, of_hosts[host], faults.split(",")))
    held = sum(map(bool, of_hosts.values()))
    if any(of_hosts[host] for host in changed) and words.are_many(held, len(hosts)):
        _log(pbs, f"warning: {words.many_held(held, len(hosts))}; run `res-discovery doctor`")

    unsaved = [name for name, hold in holds.items() if hold != last.of_vnodes.get(name, "")]
    saving = sorted(unsaved, key=lambda name: not holds[name])[:SAVED_AT_ONCE]
    for name in saving:
        # PBS saves a whole vnode when a server's hook sets a value, but not when a host's does.
        # The hold itself may have changed since this run began, so that is not the value to set.
        values[name]["arch"] = str(values[name]["arch"] or "linux")
    saved = {**last.of_vnodes, **{name: holds[name] for name in saving}}
    is_freed = any(last.of_hosts.get(host) and of_hosts[host] != DEGRADED for host in changed)
    now = Known(of_hosts, saved, last.cycle_is_due or is_freed)
    if now != last:
        save(path, tuple(now))
    if now.cycle_is_due:
        scheduling.wake(lambda command: _qmgr(pbs.pbs_conf, command))
        save(path, tuple(now._replace(cycle_is_due=False)))


def _hold(values: Any, names: Dict[str, str]) -> str:
    return next((each for each in _JOBS if each in names and values[names[each]]), "")


def _news(host: str, hold: str, faults: List[str]) -> str:
    if not hold:
        return f"{host} is freed, and takes all new jobs again"
    causes = "; ".join(words.explain(each).what for each in faults[:10] if "." in each)
    return f"{host} is held, and takes no {_JOBS[hold]}: {causes or 'it gives no cause'}"


def _log(pbs: Any, line: str) -> None:
    pbs.logmsg(pbs.LOG_WARNING, printable(f"res_discovery_gate: {line}"))


def _qmgr(conf: Dict[str, str], command: str) -> bytes:
    # The server has dropped its own environment, which may be what named pbs.conf.
    variables = {**os.environ, **{name: text for name, text in conf.items() if text}}
    argv = [os.path.join(conf["PBS_EXEC"], "bin/qmgr"), "-c", command]
    return subprocess.check_output(argv, env=variables, timeout=_QMGR_SECONDS)
