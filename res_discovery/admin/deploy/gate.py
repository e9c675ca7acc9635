"""The gate: a server default that keeps new jobs off degraded hosts. No node's state is touched.

A job keeps the defaults that it got at submission until it is altered, in any way. So turning the
gate on or off also alters the jobs. A running job needs the gate too, since it may be requeued.
"""

import json
from typing import Any, Dict, List, Optional, Tuple

from ...config.file import Config
from ...model.faults import DEGRADED, GPU_DEGRADED
from ...pbs import jobs, policy, server, workload
from ...pbs.jobs import Alteration
from ...pbs.node_sets import few
from ...requests import select_advice
from ...server import record
from ...system import terminal
from ...system.errors import CommandError
from ...system.progress import Progress
from ..wording import abridge, count
from .backup import Backup
from .hooks import NO_HOOK
from .plan import Call, Plan, Step
from .site import Site

CYCLECLOUD_CONFIG = "/opt/cycle/pbspro/autoscale.json"
_SELECT = "Resource_List.select"
_WAITING = ("Q", "H", "W", "B")
_RUNNING = ("R", "S", "U")
_ATTRIBUTES_READ = ("Priority", "schedselect", "Resource_List.", "job_state", "queue")
# After a restart the server does not remake a select, so that takes an alteration of its own.
_ROUNDS_OF_FREEING = 2

# Some attributes of a job.
_Job = Dict[str, str]


def name_under(config: Config) -> str:
    """Return the resource that the gate goes by. Raise CommandError if the config has none."""
    name = config.shared.names.name_of(DEGRADED)
    if not name:
        rename = f'"rename": {{"{DEGRADED}": "host_{DEGRADED}"}}'
        raise CommandError(f"the site has a {DEGRADED} of its own; for the gate, add {rename}")
    if name not in config.published():
        raise CommandError(f"the gate needs {name}, which the config disables; or give --no-gate")
    return name


class ChangeGate(Step):
    """Turns the gate on or off, or moves it to another resource. None is no gate."""

    def __init__(self, site: Site, new: Optional[str]) -> None:
        super().__init__()
        self._site = site
        self._new = new
        self._is_turned_on = new is not None and new != site.gate
        # The resource that jobs are to be freed of. An interrupted command may have taken the gate
        # off it, and not yet freed them.
        self._ended = None
        for name in (site.gate, site.backup.gate):
            if name and name != new and not self._ended:
                self._ended = name
        # With no gate left, the term that the submit hook has given GPU jobs goes too.
        self._gpu_term = None if new else site.name_in_force(GPU_DEGRADED)
        self._queues_with_term = []
        for queue in site.policy.queues.values():
            if self._ended and self._gpu_term and queue.lacks(f"default_chunk.{self._gpu_term}"):
                self._queues_with_term.append(queue.name)

        present_jobs = _read_jobs() if new or self._ended else {}
        self._jobs_to_free = list(self._freeing_alterations(present_jobs))
        self.ungated_jobs = _ungated(present_jobs, new) if new else []
        self._add_actions()

    def _add_actions(self) -> None:
        old = self._site.gate
        if old and old != self._new:
            self.actions.append(f"unset server default_chunk.{old}")
            self.summary.append(f"take the gate off {old}" if self._new else "turn the gate off")
        private = server.private_folder()
        earlier_gpu_jobs = record.read_earlier_gpu_jobs(private)
        if earlier_gpu_jobs and not self._new:
            self.actions.append(f"unset server default_chunk.{earlier_gpu_jobs.resource}")
            self.actions.append(Call(lambda _: record.forget_earlier_gpu_jobs(private)))
        for queue in filter(server.is_plain_name, self._queues_with_term):
            self.actions.append(f"unset queue {queue} default_chunk.{self._gpu_term}")

        if self._is_turned_on:
            self.actions.append(f"set server default_chunk.{self._new}=False")
            self.summary.append("turn the gate on")
        if self._is_turned_on or self.ungated_jobs:
            self.actions.append(Call(self._cover_jobs))
        if self.ungated_jobs:
            earlier = count(len(self.ungated_jobs), "earlier job")
            self.summary.append(f"bring {earlier} under the gate")
        if self._ended:
            self.actions.append(Call(self._free_jobs))
        if self._jobs_to_free:
            self.summary.append(self._summary_of_freeing())

    def note_in(self, backup: Backup) -> None:
        backup.gate = self._ended or self._new or ""

    def removes(self, demand: workload.Demand) -> bool:
        """Say whether the demand is the gate's own, and goes with it."""
        names = [name.lower() for name in (self._ended, self._gpu_term) if name]
        if demand.resource not in names:
            return False
        if demand.kind == workload.SERVER:
            return True
        return demand.owner in self._jobs_to_free or demand.owner in self._queues_with_term

    def preview(self) -> List[str]:
        if not self._is_turned_on:
            return []
        held = self._held_hosts()
        text = "The gate keeps new jobs off a host that has a serious fault. "
        text += f"It holds {count(len(held), 'host')}"
        if held:
            text += f" ({few(held)})"
        text += " now"
        unjudged = [host for host in self._site.hosts if self._new not in host.natural.available]
        if unjudged:
            text += f", and {len(unjudged):,} have not reported their health yet"
        return [*terminal.wrap(text + "."), ""]

    def to_json(self) -> Dict[str, Any]:
        return {
            "on": self._new is not None,
            "hosts": self._held_hosts(),
            "earlier_jobs": self.ungated_jobs,
            "freed": self._jobs_to_free,
        }

    def _held_hosts(self) -> List[str]:
        if self._new is None:
            return []
        cluster = self._site.cluster
        whole = cluster.column(self._new)
        of_gpus = cluster.column(self._site.name_in_force(GPU_DEGRADED) or self._new)
        held = [host for host, *holds in zip(cluster.host_names, whole, of_gpus) if "True" in holds]
        return list(dict.fromkeys(held))

    def _cover_jobs(self, plan: Plan) -> None:
        """Have the jobs take the server's new default."""
        if self._new is None:
            return
        present_jobs = _read_jobs()
        rules = policy.read()
        alterations = {}
        for job_id in _ungated(present_jobs, self._new):
            if _can_be_altered(present_jobs[job_id], rules):
                alterations[job_id] = _harmless_alteration(present_jobs[job_id])
        _alter(alterations, "bringing earlier jobs under the gate")
        _warn_of_ungated(_ungated(_read_jobs(), self._new), plan)

    def _free_jobs(self, plan: Plan) -> None:
        left = self._freeing_alterations(_read_jobs())
        for _ in range(_ROUNDS_OF_FREEING):
            if left:
                _alter(left, "freeing the waiting jobs")
                server.wake(server.query)
                left = self._freeing_alterations(_read_jobs())
        if not left:
            self._site.backup.gate = self._new or ""
            return
        if self._jobs_to_free:
            plan.summary.remove(self._summary_of_freeing())
        plan.manual.append(
            f"PBS or a hook refused to alter {count(len(left), 'job')}. These still avoid "
            f"degraded hosts: {abridge(list(left))}. The server's log has the cause. "
            "Mend that, and run this again."
        )

    def _summary_of_freeing(self) -> str:
        return f"free {count(len(self._jobs_to_free), 'waiting job')} from the gate"

    def _freeing_alterations(self, present_jobs: Dict[str, _Job]) -> Dict[str, Alteration]:
        defaults = [name for name in (self._ended, self._gpu_term) if name]
        alterations = {}
        for job_id, job in present_jobs.items():
            if job["job_state"] not in _WAITING:
                continue
            alteration = _without_term(job, self._gpu_term) if self._gpu_term else {}
            if _has_by_default(job, defaults):
                alteration.update(_harmless_alteration(job))
            if alteration:
                alterations[job_id] = alteration
        return alterations


# Where a fault of a GPU holds only GPU jobs, each chunk that has GPUs needs `gpu_degraded=False`.
# The submit hook adds that. These steps are for the jobs that it does not see.


def steps_for_gpu_jobs(site: Site, config: Config) -> List[Step]:
    name = config.shared.health_names().get(GPU_DEGRADED)
    if not name:
        return []
    counters = config.shared.counters()
    steps: List[Step] = []
    for queue in site.policy.queues.values():
        has_the_default = f"default_chunk.{name}" in queue.attributes
        if not has_the_default and _gives_gpus(queue, site.policy, counters):
            steps.append(CoverGpuQueue(queue.name, name))
    return [*steps, CoverGpuJobs(name, counters)]


def _gives_gpus(queue: policy.Queue, rules: policy.Policy, counters: List[str]) -> bool:
    if queue.routes() or queue.reserved or not server.is_plain_name(queue.name):
        return False
    defaults = rules.values(queue, "resources_default")
    sources = [rules.values(queue, "default_chunk"), defaults]
    sources += [chunk.terms for chunk in select_advice.parse(defaults.get("select"))]
    return any(select_advice.has_gpus(terms, False, counters) for terms in sources)


class CoverGpuQueue(Step):
    """A job that is routed or moved into the queue gets its GPUs after the hook has seen it."""

    def __init__(self, queue: str, name: str) -> None:
        command = f"set queue {queue} default_chunk.{name}=False"
        super().__init__([command], f"keep queue {queue}, which gives GPUs, off bad ones")
        self.queue = queue


class CoverGpuJobs(Step):
    """Gives the term to the jobs that were submitted without it."""

    def __init__(self, name: str, counters: List[str]) -> None:
        super().__init__()
        self._name = name
        self._counters = counters
        self.ungated_jobs = self._lacking_the_term(_read_jobs())
        if self.ungated_jobs:
            self.actions.append(Call(self._cover))
            self.summary.append(f"add {name}=False to the earlier jobs that have GPUs")

    def _lacking_the_term(self, present_jobs: Dict[str, _Job]) -> List[str]:
        lacking = []
        for job_id, job in present_jobs.items():
            for chunk in select_advice.parse(job.get("schedselect")):
                if select_advice.needs_term(chunk.terms, self._name, False, self._counters):
                    lacking.append(job_id)
                    break
        return lacking

    def _cover(self, plan: Plan) -> None:
        present_jobs = _read_jobs()
        rules = policy.read()
        of_waiting = {}
        of_running = {}
        for job_id in self._lacking_the_term(present_jobs):
            job = present_jobs[job_id]
            if job["job_state"] in _WAITING:
                gets_gpus = _has_by_default(job, self._counters)
                select = job.get(_SELECT, "1")
                select = select_advice.with_term(select, self._name, gets_gpus, self._counters)
                of_waiting[job_id] = {_SELECT: select}
            elif _can_be_altered(job, rules):
                of_running[job_id] = _harmless_alteration(job)
        _alter(of_waiting, "bringing earlier jobs under the gate")
        if of_running:
            # A running job's select cannot be changed, but the job does get new defaults.
            record.add_earlier_gpu_jobs(server.private_folder(), self._name, list(of_running))
            server.run_script([f"set server default_chunk.{self._name}=False"], {})
            plan.notes.append(
                "a fault of a host's GPUs keeps all new jobs off it, until these running jobs "
                f"have ended: {abridge(list(of_running))}"
            )
            _alter(of_running, "bringing earlier jobs under the gate")
        _warn_of_ungated(self._lacking_the_term(_read_jobs()), plan)


# Jobs.


def _read_jobs() -> Dict[str, _Job]:
    """Return the jobs that may yet start somewhere."""
    present_jobs = {}
    with Progress("reading the jobs"):
        for job_id, job in server.qstat():
            if job.get("job_state") in (*_WAITING, *_RUNNING):
                present_jobs[job_id] = {
                    key: text for key, text in job.items() if key.startswith(_ATTRIBUTES_READ)
                }
    return present_jobs


def _ungated(present_jobs: Dict[str, _Job], name: str) -> List[str]:
    """Return the jobs with a chunk that lacks the gate. One with no chunks yet will get it."""
    ungated = []
    for job_id, job in present_jobs.items():
        select = job.get("schedselect", "")
        if _chunks_with(select, name) < len(select_advice.parse(select)):
            ungated.append(job_id)
    return ungated


def _chunks_with(select: str, name: str) -> int:
    return sum(name.lower() in chunk.terms for chunk in select_advice.parse(select.lower()))


def _has_by_default(job: _Job, names: List[str]) -> bool:
    """Say whether a chunk of the job has one of these resources without having asked for it."""
    given = job.get("schedselect", "")
    asked = job.get(_SELECT, "")
    return any(_chunks_with(given, name) > _chunks_with(asked, name) for name in names)


def _harmless_alteration(job: _Job) -> Alteration:
    return {"Priority": job.get("Priority", "0")}


def _without_term(job: _Job, name: str) -> Alteration:
    """Take the term out of a job's select, or of the `-l` values from which PBS makes one."""
    if job.get(f"Resource_List.{name}") == "False":
        return {f"Resource_List.{name}": ""}
    select = job.get(_SELECT, "")
    freed = select_advice.without_term(select, name)
    return {_SELECT: freed} if freed != select else {}


def _can_be_altered(job: _Job, rules: policy.Policy) -> bool:
    """Say whether that is safe. If a running job got another default, PBS would miscount."""
    if job["job_state"] in _WAITING:
        return True
    queue = rules.queue(job.get("queue", ""))
    for attribute in ("resources_default", "resources_max"):
        if any(f"Resource_List.{name}" not in job for name in rules.values(queue, attribute)):
            return False
    default_chunk = rules.values(queue, "default_chunk")
    asked = select_advice.parse(job.get(_SELECT))
    given = select_advice.parse(job.get("schedselect"))
    would_get = [_amounts({**default_chunk, **chunk.terms}) for chunk in asked]
    return would_get == [_amounts(chunk.terms) for chunk in given]


def _amounts(terms: Dict[str, str]) -> Dict[str, str]:
    return {name.lower(): text.lower() for name, text in terms.items() if text[:1].isdigit()}


def _alter(alterations: Dict[str, Alteration], activity: str) -> None:
    if not alterations:
        return
    with Progress(activity), jobs.connected() as alter:
        for job_id, alteration in alterations.items():
            alter(job_id, alteration)


def _warn_of_ungated(job_ids: List[str], plan: Plan) -> None:
    if job_ids:
        plan.warnings.append(
            "these jobs cannot be altered now, and so can start on a held host: "
            f"{abridge(job_ids)}; run this again when they are waiting"
        )


def trouble_with_cyclecloud(site: Site, config: Config) -> Optional[Tuple[str, List[str]]]:
    """Return a problem and its remedy, if Azure CycleCloud is here and not ready for the gate.

    Its autoscaler makes each host resource of a request a constraint on its machine types, and one
    that a type does not define fails. It also sets each one that it defines on a new node, and
    writes every boolean as 1.
    """
    autoscaler = site.hooks.get("autoscale", NO_HOOK)
    if b"azpbs" not in autoscaler.script + autoscaler.config:
        return None
    try:
        with open(CYCLECLOUD_CONFIG, "rb") as file:
            settings = json.loads(file.read())
        defined = {entry["name"] for entry in settings["default_resources"]}
        ready = defined.intersection(settings["pbspro"]["read_only_resources"])
    except (OSError, ValueError, KeyError, TypeError):
        ready = set()
    health = config.shared.health_names()
    names = [health[hold] for hold in (DEGRADED, GPU_DEGRADED) if hold in health]
    names = [name for name in names if name not in ready]
    if not names:
        return None
    problem = f"CycleCloud's autoscaler starts no node for a job that asks for {names[0]}=False"
    entries = [json.dumps({"select": {}, "name": name, "value": False}) for name in names]
    return problem, [
        f"# in {CYCLECLOUD_CONFIG}, add to default_resources: {', '.join(entries)}",
        f"# and add to read_only_resources under pbspro: {', '.join(map(json.dumps, names))}",
    ]
