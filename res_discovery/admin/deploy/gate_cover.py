"""Brings under the gate the jobs and queues that are older than it.

A job keeps the defaults that it got at submission until it is altered, in any way. A running job
needs the gate too, since it may be requeued.
"""

from typing import Dict, List

from ...pbs import jobs, policy, server
from ...pbs.policy import Policy
from ...requests import select_advice
from ...server import earlier_gpu_jobs
from ...system.progress import Progress
from .. import wording
from .plan import Action, Plan

SELECT = "Resource_List.select"
WAITING = ("Q", "H", "W", "B")
RUNNING = ("R", "S", "U")
_KEPT = ("Priority", "schedselect", "Resource_List.", "job_state", "queue")

Job = Dict[str, str]


def read_jobs() -> Dict[str, Job]:
    """Return the jobs that may yet start somewhere."""
    jobs = {}
    with Progress("reading the jobs"):
        for name, job in server.qstat():
            if job.get("job_state") in (*WAITING, *RUNNING):
                jobs[name] = {key: text for key, text in job.items() if key.startswith(_KEPT)}
    return jobs


def chunks_with(select: str, name: str) -> int:
    chunks = select_advice.parse(select.lower())
    return sum(name.lower() in chunk.terms for chunk in chunks)


def has_default(job: Job, names: List[str]) -> bool:
    """Say whether a chunk of the job has one of these resources without having asked for it."""
    for name in names:
        if chunks_with(job.get("schedselect", ""), name) > chunks_with(job.get(SELECT, ""), name):
            return True
    return False


def harmless_alteration(job: Job) -> jobs.Alteration:
    return {"Priority": job.get("Priority", "0")}


def ungated(jobs: Dict[str, Job], name: str) -> List[str]:
    """One that has no chunks yet gets the gate with them."""
    found = []
    for job_id, job in jobs.items():
        select = job.get("schedselect", "")
        if chunks_with(select, name) < len(select_advice.parse(select)):
            found.append(job_id)
    return found


def plan_for_all_jobs(plan: Plan, name: str) -> None:
    """Comes after the step that sets the server's default, `name=False`."""

    def cover() -> None:
        jobs, rules = read_jobs(), policy.read()
        alterations = {}
        for job_id in ungated(jobs, name):
            if _can_be_altered(jobs[job_id], rules):
                alterations[job_id] = harmless_alteration(jobs[job_id])
        _alter(alterations)
        _report(plan, ungated(read_jobs(), name))

    plan.steps.append(Action([], cover))


def ungated_gpu_jobs(jobs: Dict[str, Job], name: str, counters: List[str]) -> List[str]:
    found = []
    for job_id, job in jobs.items():
        chunks = select_advice.parse(job.get("schedselect"))
        if any(select_advice.needs_term(chunk.terms, name, False, counters) for chunk in chunks):
            found.append(job_id)
    return found


def plan_for_gpu_jobs(plan: Plan, name: str, counters: List[str]) -> None:
    """Gives `name=False` to each chunk that has GPUs, as the submit hook does for new jobs."""

    def uncovered(jobs: Dict[str, Job]) -> List[str]:
        return ungated_gpu_jobs(jobs, name, counters)

    def cover() -> None:
        jobs, rules = read_jobs(), policy.read()
        waiting, running = {}, {}
        for job_id in uncovered(jobs):
            job = jobs[job_id]
            if job["job_state"] in WAITING:
                by_default = has_default(job, counters)
                select = select_advice.with_term(job.get(SELECT, "1"), name, by_default, counters)
                waiting[job_id] = {SELECT: select}
            elif _can_be_altered(job, rules):
                running[job_id] = harmless_alteration(job)
        _alter(waiting)
        if running:
            _set_the_default(plan, name, list(running))
            _alter(running)
        _report(plan, uncovered(read_jobs()))

    if uncovered(read_jobs()):
        plan.steps.append(Action([], cover))
        plan.summary.append(f"add {name}=False to the earlier jobs that have GPUs")


def _set_the_default(plan: Plan, name: str, running: List[str]) -> None:
    """A running job's select cannot be changed, but the job does get new defaults."""
    earlier_gpu_jobs.add(server.private_folder(), name, running)
    server.run_script([f"set server default_chunk.{name}=False"], {})
    plan.notes.append(
        "a fault of a host's GPUs keeps all new jobs off it, until these running jobs have ended: "
        + wording.abridge(running)
    )


def queues_that_give_gpus(counters: List[str]) -> List[str]:
    """A job that is routed or moved into one gets its GPUs after the submit hook has seen it."""
    rules, found = policy.read(), []
    for queue in rules.queues.values():
        defaults = rules.values(queue, "resources_default")
        sources = [rules.values(queue, "default_chunk"), defaults]
        sources += [chunk.terms for chunk in select_advice.parse(defaults.get("select"))]
        gives_gpus = any(select_advice.has_gpus(terms, False, counters) for terms in sources)
        if gives_gpus and not (queue.routes() or queue.reserved):
            found.append(queue.name)
    return list(filter(server.is_plain_name, found))


def _can_be_altered(job: Job, rules: Policy) -> bool:
    """A running job must get no other new default, or PBS would miscount what it has booked."""
    if job["job_state"] in WAITING:
        return True
    queue = rules.queue(job.get("queue", ""))
    for attribute in ("resources_default", "resources_max"):
        if any(f"Resource_List.{name}" not in job for name in rules.values(queue, attribute)):
            return False
    defaults = rules.values(queue, "default_chunk")
    asked = select_advice.parse(job.get(SELECT))
    given = select_advice.parse(job.get("schedselect"))
    for own, present in zip(asked, given):
        if _amounts({**defaults, **own.terms}) != _amounts(present.terms):
            return False
    return len(asked) == len(given)


def _amounts(terms: Dict[str, str]) -> Dict[str, str]:
    return {name.lower(): text.lower() for name, text in terms.items() if text[:1].isdigit()}


def _alter(alterations: Dict[str, jobs.Alteration]) -> None:
    if not alterations:
        return
    with Progress("bringing earlier jobs under the gate"), jobs.connected() as alter:
        for job_id, alteration in alterations.items():
            alter(job_id, alteration)


def _report(plan: Plan, left: List[str]) -> None:
    if left:
        plan.warnings.append(
            f"these jobs cannot be altered now, and so can start on a held host: "
            f"{wording.abridge(left)}; run this again when they are waiting"
        )
