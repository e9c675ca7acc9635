"""A job's begin, which gives it its GPUs, requeues it, or refuses it."""

import time

from ..model.values import MIB, SIZE, parse, to_text
from ..pbs import exec_vnode, host_name
from ..system.errors import JobError, NotNow
from ..system.hints import List
from ..system.text import printable
from . import allocate, cleaning, host_state, steps
from .host_state import Offered
from .job_run import BRIEF_LOCK_SECONDS, Job, JobRun
from .records import ENDED, RUNNING, CannotRecord, Record
from .steps import fence

# Slows PBS's tries where the host cannot stop offering what the job has asked for.
PAUSE_SECONDS = 0.25
# What the launch hook needs of a job's limits.
_LEAST_MEMORY = 256 * MIB
_LEAST_FILE = MIB
_LEAST_CPU_SECONDS = 5
# Appends its input to the file $1, or to the file $2 if $1 is a folder.
_APPEND = '[ -d "$1" ] && set -- "$1/$2"; cat >> "$1"'
_APPEND_SECONDS = 5


class Begin:
    def __init__(self, run: JobRun, job: Job) -> None:
        self.run = run
        self.job = job
        self.records = run.records
        self.settings = run.settings
        self.wanted = job.gpus_here()

    def begin(self) -> None:
        # A job without GPUs is fenced in too, if the host has any.
        needs_a_fence = self.settings.gpu.assign and (self.wanted or fence.all_gpu_devices())
        if not (needs_a_fence or steps.are_requested(self.job)):
            return
        try:
            if needs_a_fence:
                _require_room_for_the_hook(self.job)
        except JobError as error:
            self.refuse_now(error)
        try:
            with self.records.lock(self.job.id, BRIEF_LOCK_SECONDS):
                self.prepare()
        except CannotRecord as error:
            if self.wanted:
                self.requeue(error)
            self.run.log(self.job.id, f"not kept from other jobs' GPUs: {error}")
        except NotNow as error:
            self.requeue(error)

    def prepare(self) -> None:
        """Give the job its GPUs and begin its steps. After a failure, undo what has been done."""
        record = self.new_record()
        try:
            record = self.planned(record)
            for step in steps.steps_for(self.run, record, self.job):
                step.begin(self.job, record)
        except NotNow:
            cleaning.release(self.run, self.job.id, may_wait_for_driver=False)
            raise
        except JobError as error:
            cleaning.release(self.run, self.job.id)
            if not self.job.is_led_here():
                self.refuse_now(error)
            self.refuse_at_launch(record, error)

    def new_record(self) -> Record:
        """Clean up after an earlier try of the job here, which this begin proves to have ended."""
        job = self.job
        record = self.run.new_record(job.id)._replace(
            user=str(job.in_pbs.euser), group=str(job.in_pbs.egroup), run=job.run_version()
        )
        earlier = self.records.get(job.id)
        if not (
            earlier and earlier.leftover
        ):  # The MoM must not wait again for what would not die.
            cleaning.release(self.run, job.id, may_wait_for_driver=False)
            earlier = self.records.get(job.id)
        if earlier is None:
            return record
        if earlier.gpus and earlier.phase != ENDED:
            raise NotNow("processes of its last run here cannot be killed")
        if earlier.boot == record.boot:  # This try is to restore what that one could not.
            return record.with_mode_changes(earlier.mode_changes())
        return record

    # The job's GPUs.

    def planned(self, record: Record) -> Record:
        """Store and return the record with the job's GPUs, and with what each step plans."""
        offered = []
        if self.is_ours_to_assign():
            if self.wanted:
                offered = allocate.offered_gpus(self.settings, self.run.folder)
            record = self.assigned(record, offered)
        else:
            record = record._replace(gpus=self.job.gpus_from_cgroups_hook())
        for step in steps.steps_for(self.run, record, self.job):
            record = step.plan(self.job, record, offered)
        steps.require_suitable_gpus(self.job, record)
        self.records.put(record)
        return record

    def is_ours_to_assign(self) -> bool:
        if not self.settings.gpu.assign:
            return False
        # One that asks for a step and has no GPUs at all is refused, as under a cgroups hook.
        has_gpus = bool(self.wanted) or self.job.has_gpus_elsewhere()
        return has_gpus or not steps.are_requested(self.job)

    def assigned(self, record: Record, offered: List[Offered]) -> Record:
        """Pick the job's GPUs, and store and return the record that has them."""
        if self.wanted and allocate.shortage(self.wanted, offered, self.records.others(record)):
            cleaning.repair(self.run)
        gpus_per_host = self.gpus_per_host()
        with self.records.lock_all():
            chosen = []
            if self.wanted:
                chosen = allocate.pick(self.wanted, offered, self.records.others(record))
            record = record._replace(
                gpus=[gpu.name for gpu in chosen],
                assignment=allocate.assignment(chosen, offered, self.settings, gpus_per_host),
            )
            self.records.put(record)
        if record.gpus:
            self.run.log(record.job, "has " + ", ".join(record.gpus))
        return record

    def gpus_per_host(self) -> List[int]:
        """Count the job's GPUs on each host to which a task here may pass its variables.

        Only the first host passes any on, since that is where `mpiexec` reads them.
        """
        if not self.job.is_first_host():
            return []
        exec_host = self.job.exec_host()
        counts = []
        for host in dict.fromkeys(exec_vnode.host_names(exec_host)):
            terms = exec_vnode.terms_here(self.job.exec_vnode(), exec_host, [host])
            counts.append(sum(exec_vnode.counts(terms, self.settings.counters()).values()))
        return counts

    # A job that cannot start. `requeue` and `refuse_now` end the run.

    def requeue(self, error: JobError) -> None:
        job = self.job
        self.run.log(job.id, f"goes back to its queue: {error}")
        if job.is_led_here():
            job.do_not_count_this_try()
        counters = list(self.wanted)
        if host_state.note_requeue(self.run.folder, counters, f"job {job.id}: {error}"):
            self.stop_offering(counters)
        # That alone requeues it. After `job.rerun()` here, PBS would rerun it at each later end.
        self.run.event.reject(printable(f"res-discovery: {self.run.node}: {error}"))

    def stop_offering(self, counters: List[str]) -> None:
        natural = host_name.last_used(self.run.mom_priv, self.run.node)
        published = [name for name in counters if name in self.settings.published()]
        if not published or natural not in self.run.event.vnode_list:
            time.sleep(PAUSE_SECONDS)
            return
        for name in published:
            self.run.event.vnode_list[natural].resources_available[name] = 0

    def refuse_at_launch(self, record: Record, error: JobError) -> None:
        """Note the refusal. PBS shows the owner its reason at a launch, but not at a begin."""
        refused = self.records.get(self.job.id)  # It is still there if something was not undone.
        if refused is None:
            refused = record._replace(gpus=[], undo=[])
        self.records.put(refused._replace(refusal=str(error), phase=RUNNING))

    def refuse_now(self, error: JobError) -> None:
        """Delete a job that no launch would stop. Its error file is the one way to its owner."""
        message = self.job.log_refusal(error)
        try:
            _append_to_error_file(self.job, message)
        except JobError:  # It must not vanish with no reason, and another host may take it.
            self.requeue(error)
        self.job.in_pbs.delete()
        self.run.event.reject(message)


def _append_to_error_file(job: Job, line: str) -> None:
    from .owner import find_owner

    if str(job.in_pbs.Join_Path) == "oe":
        destination = job.in_pbs.Output_Path
        name = job.id + ".OU"
    else:
        destination = job.in_pbs.Error_Path
        name = job.id + ".ER"
    path = str(destination).split(":", 1)[-1]  # Less the host.
    owner = find_owner(str(job.in_pbs.euser), str(job.in_pbs.egroup))
    owner.run(["/bin/sh", "-c", _APPEND, "sh", path, name], _APPEND_SECONDS, stdin=line + "\n")


def _require_room_for_the_hook(job: Job) -> None:
    """Raise JobError for limits by which a job could slip its fence.

    The launch hook runs under the job's own limits, and if it dies PBS starts the task anyway.
    """
    # PBS writes the job's variables to a file for the hook, and the hook writes them back.
    length = len(str(getattr(job.in_pbs, "Variable_List", "")))
    for_variables = 8 * length // MIB * MIB
    least_file = _LEAST_FILE + for_variables
    least_memory = _LEAST_MEMORY + 8 * for_variables

    if job.asked("file") is not None and _bytes(job.asked("file")) < least_file:
        raise _too_low("file", to_text(SIZE, least_file))
    # For the others, 0 is no limit.
    if 0 < _bytes(job.asked("pvmem")) < least_memory:
        raise _too_low("pvmem", to_text(SIZE, least_memory))
    if 0 < _vmem_here(job) < least_memory:
        raise _too_low("vmem", to_text(SIZE, least_memory))
    for name in ("cput", "pcput"):
        if job.asked(name) is not None and 0 < int(job.asked(name)) < _LEAST_CPU_SECONDS:
            raise _too_low(name, f"{_LEAST_CPU_SECONDS} s")


def _too_low(name: str, least: str) -> JobError:
    return JobError(f"on a host with GPUs, {name} must be at least {least}")


def _vmem_here(job: Job) -> int:
    """Return the `vmem` of the job's chunks on this host, or else that of the whole job."""
    total = 0
    for term in job.terms_here():
        name, _, size = term.partition("=")
        if name == "vmem":
            total += _bytes(size)
    return total or _bytes(job.asked("vmem"))


def _bytes(size: object) -> int:
    if size is None:
        return 0
    try:
        return int(str(parse(SIZE, str(size))))
    except ValueError:  # It is past all limits.
        return 2**63
