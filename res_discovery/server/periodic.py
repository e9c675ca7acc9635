"""One run of the server's periodic hook.

It has the server save the values that hosts have changed, logs those changes and the gate's holds,
keeps our names in `sched_config`, and starts a scheduling cycle when a waiting job may now run.
"""

import json
import os
import signal
import subprocess
import sys
from typing import Any, Dict, List, Tuple

from ..model.faults import DEGRADED, FAULTS
from ..model.resources import ERRORS, INSTALLATION
from ..model.site_facts import SiteFacts
from ..model.values import is_indirect, text_of_pbs_value
from ..pbs import consumables, definitions, paths, server
from ..system import processes
from ..system.text import printable
from . import earlier_gpu_jobs, news, record, schedulers
from .record import Record, Values

_QMGR_SECONDS = 120


def run(pbs: Any, site: Dict[str, Any]) -> None:
    _Run(pbs, SiteFacts(**site)).run()


class _Run:
    def __init__(self, pbs: Any, site: SiteFacts) -> None:
        self.pbs, self.site = pbs, site
        self.vnodes = pbs.event().vnode_list or {}
        self.server_priv = paths.server_priv(pbs.pbs_conf)
        self.types = definitions.read(paths.server_definitions(self.server_priv))
        self.names = [name for name in site.host_resources if name.lower() in self.types]
        self.problems: List[str] = []

    def run(self) -> None:
        last = record.read(self.server_priv)
        values = {name: self.values_of(vnode) for name, vnode in self.vnodes.items()}
        changed = [name for name in values if values[name] != last.values.get(name, {})]
        saving = self.save(changed, last)
        holds, has_better_host = self.log_news(last, values, changed)
        self.tell_of_indirect_values(last.values, values)
        self.keep_names()
        self.keep_installation()
        has_freed_jobs = self.end_the_default_for_earlier_gpu_jobs()
        released = self.release_new_consumables(last.released)
        cycle_is_due = last.cycle_is_due or has_better_host or has_freed_jobs
        if cycle_is_due:
            cycle_is_due = not self.start_cycle()
        for problem in self.problems:
            if problem not in last.problems:
                self.log(problem)
        asked_by = self.identity() if saving else ()
        now = Record(values, saving, asked_by, holds, cycle_is_due, self.problems, released)
        now = now._replace(before_fault=self.values_before_faults(last, values))
        if now != last:
            record.write(self.server_priv, now)
        if not saving:
            _end_without_an_answer()

    def values_of(self, vnode: Any) -> Dict[str, str]:
        available, texts = vnode.resources_available, {}
        for name in self.names:
            value = available[name]
            if value is not None:
                text = text_of_pbs_value(value, self.types[name.lower()])
                texts[name] = sys.intern(text)  # The record then holds each long value once.
        return texts

    def values_before_faults(self, last: Record, values: Values) -> Values:
        """A host withdraws what has failed, so only this can tell `offers` what kind it is."""
        faults = self.site.health_names.get(FAULTS, FAULTS)
        found = {}
        for vnode, texts in values.items():
            if texts.get(faults, "None") == "None" and texts.get(ERRORS, "None") == "None":
                continue
            found[vnode] = last.before_fault.get(vnode, last.values.get(vnode, {}))
        return found

    def save(self, changed: List[str], last: Record) -> List[str]:
        """PBS saves a whole vnode when a server's hook sets a value, but not when a host's does."""
        saving = set(changed)
        if last.saving and last.asked_by != self.identity():
            saving.update(self.vnodes.keys() & set(last.saving))
        for name in saving:
            # One of our own values may have changed again since this run began.
            available = self.vnodes[name].resources_available
            available["arch"] = str(available["arch"] or "linux")
        return sorted(saving)

    def identity(self) -> Tuple[int, ...]:
        """PBS drops a run's answer if the server stops, or the hook is changed, before it ends."""
        server = processes.describe(os.getppid())
        attributes = paths.hook_file(self.server_priv, "HK", self.pbs.event().hook_name)
        return os.getppid(), server.started if server else 0, os.stat(attributes).st_mtime_ns

    def log_news(
        self, last: Record, values: Values, changed: List[str]
    ) -> Tuple[Dict[str, str], bool]:
        """Gives the holds, and whether a host has changed that can take some job."""
        hosts: Dict[str, str] = {}
        for name in values:
            hosts.setdefault(self.host_of(name), name)  # The natural vnode comes first.
        host_values = {host: values[vnode] for host, vnode in hosts.items()}
        holds = news.holds(host_values, self.site.health_names)
        lines = news.of_changes(last.values, values, hosts)
        if self.site.health_names:
            lines += news.of_holds(last.holds, holds, host_values, self.site.health_names)
        for line in lines:
            self.log(line)
        return holds, any(holds.get(self.host_of(name)) != DEGRADED for name in changed)

    def host_of(self, vnode: str) -> str:
        return str(self.vnodes[vnode].resources_available["host"] or vnode)

    def tell_of_indirect_values(self, last: Values, now: Values) -> None:
        """A host must know of one before the server is next down, when it sends without asking.

        Any change to the discovery hook has each host ask, and this one changes nothing.
        """
        new = []
        for vnode, texts in now.items():
            for name, text in texts.items():
                if is_indirect(text) and last.get(vnode, {}).get(name) != text:
                    new.append(f"{name} on {vnode}")
        if not new:
            return
        try:
            self.qmgr(f"set hook {paths.HOOK_NAME} user=pbsadmin")
        except (OSError, subprocess.SubprocessError) as error:
            self.problems.append(f"cannot tell the hosts of a new indirect value: {error}")
        else:
            self.log(f"the hosts will leave these indirect values alone: {', '.join(new)}")

    def keep_names(self) -> None:
        found = schedulers.find(self.site.schedulers, self.pbs.pbs_conf["PBS_HOME"])
        upkeep = schedulers.keep_names(found, self.names)
        for line in upkeep.repairs:
            self.log(line)
        self.problems += upkeep.problems

    def keep_installation(self) -> None:
        """A host that finds no installation on the server takes its hook for a removed one."""
        name = INSTALLATION.name
        is_defined = name in self.types
        if is_defined and self.pbs.server().resources_available[name]:
            return
        try:
            if not is_defined:
                self.qmgr(server.creation(INSTALLATION))
            self.qmgr(f"set server resources_available.{name}={self.site.installation}")
        except (OSError, subprocess.SubprocessError) as error:
            self.problems.append(f"cannot set {name}, without which no host publishes: {error}")
        else:
            self.log(f"put back the server's {name}, without which no host publishes")

    def end_the_default_for_earlier_gpu_jobs(self) -> bool:
        """Unsets it once the last of those jobs has ended, and says whether it has done so."""
        earlier = earlier_gpu_jobs.read(self.server_priv)
        if not earlier or any(map(self.is_unfinished, earlier.jobs)):
            return False
        try:
            if earlier.resource.lower() in self.types:
                self.qmgr(f"unset server default_chunk.{earlier.resource}")
        except (OSError, subprocess.SubprocessError) as error:
            self.problems.append(f"cannot unset default_chunk.{earlier.resource}: {error}")
            return False
        earlier_gpu_jobs.forget(self.server_priv)
        self.log("the GPU jobs from before the gate have ended, so a GPU's fault holds no CPU job")
        return True

    def is_unfinished(self, job_id: str) -> bool:
        job = self.pbs.server().job(job_id)
        ended = (self.pbs.JOB_STATE_FINISHED, self.pbs.JOB_STATE_MOVED)
        return job is not None and job.job_state not in ended

    def release_new_consumables(self, added: List[str]) -> List[str]:
        """Return those that have been added. Each is added once, so the site can take it off."""
        if self.site.consumables is None:
            return []
        defined = consumables.of_the_site(paths.server_definitions(self.server_priv))
        added = [name for name in added if name in defined]
        for name in defined:
            if name in self.site.consumables or name in added or name.lower() == "ngpus":
                continue
            if name in self.defined_by_install():  # A newer hook will know whether it is a pool.
                continue
            try:
                if not getattr(self.pbs.server(), consumables.ATTRIBUTE):
                    continue  # With no list, everything is given back.
                self.qmgr(f"set server {consumables.ATTRIBUTE}+={name}")
            except (OSError, subprocess.SubprocessError) as error:
                self.problems.append(f"a suspended job keeps its {name}: {error}")
            else:
                self.log(f"a suspended job now gives back {name}, which the site has defined")
                added.append(name)
        return added

    def defined_by_install(self) -> List[str]:
        with open(paths.backup(self.server_priv), encoding="utf-8") as file:
            names: List[str] = json.load(file)["added_resources"]
        return names

    def start_cycle(self) -> bool:
        try:
            server.wake(self.qmgr)
        except (OSError, subprocess.SubprocessError) as error:
            self.problems.append(f"cannot start a scheduling cycle: {error}")
            return False
        return True

    def qmgr(self, command: str) -> bytes:
        conf = self.pbs.pbs_conf
        # The server has dropped its own environment, which may be what named pbs.conf.
        variables = {**os.environ, **{name: text for name, text in conf.items() if text}}
        argv = [os.path.join(conf["PBS_EXEC"], "bin/qmgr"), "-c", command]
        return subprocess.check_output(argv, env=variables, timeout=_QMGR_SECONDS)

    def log(self, line: str) -> None:
        self.pbs.logmsg(self.pbs.LOG_WARNING, printable(f"res_discovery_server: {line}"))


def _end_without_an_answer() -> None:
    """Ends this run, which is a forked copy of the server, in the one way that costs nothing.

    After an accepted run, OpenPBS 23.06 writes every vnode to its database. After a rejected one
    or a plain exit, it logs.
    """
    try:
        is_a_copy = os.path.samefile("/proc/self/exe", f"/proc/{os.getppid()}/exe")
    except OSError:
        is_a_copy = False
    if is_a_copy:
        os.kill(os.getpid(), signal.SIGKILL)
