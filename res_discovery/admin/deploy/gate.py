"""The gate: a server default that keeps new jobs off degraded hosts. No node's state is touched."""

from collections import defaultdict
from typing import Any, Dict, List, Optional

from ...config.file import Config
from ...discovery.catalogue import CATALOGUE
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ...model.values import NEUTRAL
from ...pbs import jobs, node_sets, server, workload
from ...pbs.nodes import Node
from ...requests import select_advice
from ...server import earlier_gpu_jobs
from ...system import terminal
from ...system.errors import CommandError
from ...system.progress import Progress
from .. import wording
from ..wording import count
from . import gate_cover, ownership
from .backup import Backup
from .node_values import Changes
from .plan import Action, Plan

Jobs = Dict[str, Dict[str, str]]
# After a restart the server no longer remakes a select, so that takes an alteration of its own.
_ROUNDS_OF_FREEING = 2


def in_force(config: Optional[Config], backup: Backup) -> str:
    """The name that it goes by, if it is on. A default for a name of the site's own is no gate."""
    names = [backup.gate, config.shared.names.name_of(DEGRADED) if config else ""]
    attributes = [each for _, each in server.qstat("-B")]
    ours = (
        k for k in names if k and any(a.get(f"default_chunk.{k}") == "False" for a in attributes)
    )
    return next(ours, "")


def name_under(config: Config) -> str:
    name = config.shared.names.name_of(DEGRADED)
    if not name:
        rename = f'"rename": {{"{DEGRADED}": "host_{DEGRADED}"}}'
        raise CommandError(f"the site has a {DEGRADED} of its own; for the gate, add {rename}")
    if name not in config.published():
        raise CommandError(f"the gate needs {name}, which the config disables; or give --no-gate")
    return name


def gpu_name(config: Optional[Config]) -> str:
    """Gives the site's name for `gpu_degraded`, even if this config does not publish it."""
    return config.shared.names.name_of(GPU_DEGRADED) if config else ""


def releases(
    cluster: List[Node], own: ownership.Values, old: Optional[Config], new: Optional[Config]
) -> Changes:
    """Neutral values for the hosts whose health the hook stops judging. Some may be down."""
    names = (old or Config()).shared.names
    neutral = {
        names.name_of(k): NEUTRAL[CATALOGUE[k].kind] for k in (DEGRADED, GPU_DEGRADED, FAULTS)
    }
    left = ownership.without(own, ownership.written_values(cluster, new))
    changes: Changes = defaultdict(dict)
    for vnode in (vnode for node in cluster for vnode in node.vnodes):
        for name, text in left.get(vnode.name, {}).items():
            if name in neutral and text == vnode.available.get(name) != neutral[name]:
                changes[vnode.name][name] = neutral[name]
    # Where `degraded` takes over from `gpu_degraded`, the host must not be free until it says so.
    written, whole = ownership.written_values(cluster, new), names.name_of(DEGRADED)
    for name in (k for k in changes if names.name_of(GPU_DEGRADED) in changes[k]):
        changes[name].update({whole: "True"} if whole in written.get(name, {}) else {})
    return dict(changes)


def note_releases(backup: Backup, changes: Changes) -> None:
    """The neutral values are the hook's too."""
    values = {
        v: {k: t or "" for k, t in texts.items() if t != "True"} for v, texts in changes.items()
    }
    backup.left_behind = ownership.merged(backup.left_behind, values)


class Change:
    """From the gate by one name to the gate by another. An empty name is no gate."""

    def __init__(
        self, old: str, new: str, backup: Backup, cluster: List[Node], of_gpus: str
    ) -> None:
        """`of_gpus` is the name that `gpu_degraded` has had so far."""
        self.old, self.new, self.backup = old, new, backup
        self.gpu_term = "" if new else of_gpus  # The submit hook has put it in jobs' requests.
        self.is_new = new not in ("", old)
        # An interrupted command may have taken the gate away, and not yet freed its jobs.
        self.opened = next((name for name in (old, backup.gate) if name and name != new), "")
        queues = server.qstat("-Q") if self.opened and self.gpu_term else ()
        self.queues = [k for k, each in queues if each.get(f"default_chunk.{of_gpus}") == "False"]
        self.to_free = self._alterations(_waiting_jobs()) if self.opened else {}
        self.earlier_jobs = gate_cover.ungated(gate_cover.read_jobs(), new) if new else []
        values = (
            (k.name, v.value(name)) for k in cluster for v in k.current() for name in (new, of_gpus)
        )
        self.held = list(dict.fromkeys(host for host, text in values if new and text == "True"))
        self.unjudged = sum(new not in node.natural().available for node in cluster)

    def lines(self) -> List[str]:
        if not self.is_new:
            return []
        names = f" ({node_sets.few(self.held)})" if self.held else ""
        unknown = (
            f", and {self.unjudged:,} have not reported their health yet" if self.unjudged else ""
        )
        text = "The gate keeps new jobs off a host that has a serious fault. "
        text += f"It holds {count(len(self.held), 'host')}{names} now{unknown}."
        return [*terminal.wrap(text), ""]

    def to_json(self) -> Dict[str, Any]:
        jobs = {"earlier_jobs": self.earlier_jobs, "freed": list(self.to_free)}
        return {"on": bool(self.new), "hosts": self.held, **jobs}

    def ends(self, demand: workload.Demand) -> bool:
        """Whether it is the gate's own, and goes with it."""
        is_ours = demand.kind == workload.SERVER or demand.owner in (*self.to_free, *self.queues)
        return is_ours and demand.resource in (self.opened.lower(), self.gpu_term.lower())

    def plan(self, plan: Plan) -> None:
        if self.old and self.old != self.new:
            plan.qmgr(f"unset server default_chunk.{self.old}")
            plan.summary.append(
                f"take the gate off {self.old}" if self.new else "turn the gate off"
            )
        earlier = earlier_gpu_jobs.read(server.private_folder())
        if earlier and not self.new:
            plan.qmgr(f"unset server default_chunk.{earlier.resource}")
            plan.steps.append(Action([], lambda: earlier_gpu_jobs.forget(server.private_folder())))
        for queue in filter(server.is_plain_name, self.queues):
            plan.qmgr(f"unset queue {queue} default_chunk.{self.gpu_term}")
        if self.is_new:
            plan.qmgr(f"set server default_chunk.{self.new}=False")
            plan.summary.append("turn the gate on")
        if self.is_new or self.earlier_jobs:
            gate_cover.plan_for_all_jobs(plan, self.new)
        if self.earlier_jobs:
            plan.summary.append(
                f"bring {count(len(self.earlier_jobs), 'earlier job')} under the gate"
            )
        if self.opened:
            plan.steps.append(Action([], lambda: self._free(plan)))
        if self.to_free:
            plan.summary.append(self._freeing())
        self.backup.gate = self.opened or self.new

    def _freeing(self) -> str:
        return f"free {count(len(self.to_free), 'waiting job')} from the gate"

    def _alterations(self, jobs: Jobs) -> Jobs:
        """A job keeps the defaults that it was given until it is altered, in any way."""
        found = {}
        for name, job in jobs.items():
            alteration = _without_gpu_term(job, self.gpu_term) if self.gpu_term else {}
            if gate_cover.has_default(job, [each for each in (self.opened, self.gpu_term) if each]):
                alteration.update(gate_cover.harmless_alteration(job))
            found[name] = alteration
        return {name: alteration for name, alteration in found.items() if alteration}

    def _free(self, plan: Plan) -> None:
        left = self._alterations(_waiting_jobs())
        for _ in range(_ROUNDS_OF_FREEING):
            if not left:
                break
            with Progress("freeing the waiting jobs"), jobs.connected() as alter:
                for job, alteration in left.items():
                    alter(job, alteration)
            server.wake(server.query)
            left = self._alterations(_waiting_jobs())
        if left:
            plan.summary[:] = [line for line in plan.summary if line != self._freeing()]
            plan.manual.append(
                f"PBS or a hook refused to alter {count(len(left), 'job')}. These still avoid "
                f"degraded hosts: {wording.abridge(list(left))}. The server's log has the cause. "
                "Mend that, and run this again."
            )
        else:
            self.backup.gate = self.new


def _waiting_jobs() -> Jobs:
    jobs = gate_cover.read_jobs()
    return {name: job for name, job in jobs.items() if job["job_state"] in gate_cover.WAITING}


def _without_gpu_term(job: Dict[str, str], name: str) -> jobs.Alteration:
    """The term stands in a job's select, or beside the `-l` values from which PBS makes one."""
    if job.get(f"Resource_List.{name}") == "False":
        return {f"Resource_List.{name}": ""}
    freed = select_advice.without_term(job.get(gate_cover.SELECT, ""), name)
    return {gate_cover.SELECT: freed} if freed != job.get(gate_cover.SELECT, "") else {}
