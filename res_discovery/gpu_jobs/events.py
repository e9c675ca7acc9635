"""Handles each event of the job hook. A job's begin is in `begin`, its clean-up in `cleaning`."""

import os

from ..pbs import paths
from ..system.errors import JobError, NotNow
from ..system.hints import Any, Sequence
from ..system.text import printable
from . import cgroups_hook, cleaning, steps
from .job_run import BRIEF_LOCK_SECONDS, PATIENT_LOCK_SECONDS, Job, JobRun, Task
from .records import ENDED, LOCK_SECONDS, RUNNING, SUSPENDED, Record
from .steps.fence import Fence


def handle(pbs: Any, usage_names: Sequence[str] = (), can_set_variables: bool = True) -> None:
    """Act on PBS's event. Like each `event.reject` below, a refusal ends the run by SystemExit.

    A job is watched while it has its GPUs: after it gets them, and before it gives them up.
    """
    run = JobRun(pbs, usage_names)
    kind = run.event.type
    if run.is_startup or run.is_periodic:
        steps.watch(run)
        cleaning.repair(run)
        return
    job = Job(run)
    if kind == pbs.EXECJOB_BEGIN:
        if not _is_begun_again(run, job):
            from .begin import Begin

            Begin(run, job).begin()
            steps.watch(run)
    elif kind == pbs.EXECJOB_LAUNCH:
        _launch(run, job, can_set_variables)
    elif kind == pbs.EXECJOB_ATTACH:
        _attach(run, job)
    elif kind == pbs.EXECJOB_POSTSUSPEND:
        steps.watch(run)
        _suspend(run, job)
    elif kind == pbs.EXECJOB_PRERESUME:
        _resume(run, job)
        steps.watch(run)
    else:  # The job's epilogue, end or abort.
        steps.watch(run)
        _end(run, job)


def _is_begun_again(run: JobRun, job: Job) -> bool:
    """Say whether the job runs on after a failed checkpoint. OpenPBS 20 has no substate for that.

    Its session is no sign of it, since a MoM can keep the session of an earlier try.
    """
    if hasattr(run.pbs, "JOB_SUBSTATE_RUNNING"):
        return False
    record = run.records.get(job.id)
    if record is None or record.leftover:
        return False
    return bool(record.boot == run.boot and record.run == job.in_pbs.run_version)


# A job's processes.


def _launch(run: JobRun, job: Job, can_set_variables: bool) -> None:
    """Set up one of the job's tasks on this host, or reject it."""
    try:
        with run.records.lock(job.id, PATIENT_LOCK_SECONDS):
            record = run.records.get(job.id)
            if record and record.phase != ENDED:
                _set_up_task(run, Task(job, record, run.event, can_set_variables))
            elif _has_lost_its_record(run, job):
                raise NotNow("its GPUs were not prepared")
    except JobError as error:
        message = job.log_refusal(error)
        if isinstance(error, NotNow) and job.is_first_task():
            job.in_pbs.rerun()
        else:
            os.write(2, message.encode() + b"\n")  # That is the job's error file.
        run.event.reject(message)


def _has_lost_its_record(run: JobRun, job: Job) -> bool:
    """Tell a job that should have a record from one that ran before GPUs were assigned here."""
    if not job.gpus_here():
        return False
    return steps.are_requested(job) or (run.settings.gpu.assign and job.is_first_task())


def _set_up_task(run: JobRun, task: Task) -> None:
    record = task.record
    if record.refusal:
        raise JobError(record.refusal)
    _require_own_gpus(run, record)
    if record.assignment and Fence(run.folder, record.job).has_a_rival(
        record.assignment.open_files
    ):
        _stand_down(run, task.job)
        return
    for step in steps.steps_for(run, record, task.job):
        step.launch(task)


def _stand_down(run: JobRun, job: Job) -> None:
    """Leave this job's GPUs, and those of all later jobs, to whatever has fenced it in already."""
    run.log(job.id, "its cgroup has a filter for GPUs already, so that gives them from now on")
    cgroups_hook.note_that_it_gives_gpus(run.mom_priv, run.node, run.folder)
    cleaning.release(run, job.id)
    steps.stop_watching(run, job)  # Those are the GPUs that we had picked.
    if steps.are_requested(job):
        raise NotNow("it was prepared for other GPUs than it has")


def _attach(run: JobRun, job: Job) -> None:
    """Set up a process that `pbs_attach` brings into the job, if it is the owner's to bring."""
    import pwd

    with open(paths.mom_lock(run.mom_priv), "rb") as lock_file:
        mom_pid = int(lock_file.read())
    attached_pid = int(run.event.pid)
    with run.records.lock(job.id, LOCK_SECONDS):
        record = run.records.get(job.id)
        if record is None or record.assignment is None or record.phase == ENDED:
            return
        uid = pwd.getpwnam(record.user).pw_uid

        def admits(pid: int) -> bool:
            return Fence(run.folder, job.id).admits(pid, uid, mom_pid)

        if admits(attached_pid):
            for step in steps.steps_for(run, record):
                step.attach(record, attached_pid, admits)


# Suspension. A job keeps the GPUs that this hook has given it, as it does on the server too.
# But a cgroups hook may give a suspended job's GPUs to others.


def _suspend(run: JobRun, job: Job) -> None:
    record = run.records.get(job.id)
    if record is None or record.assignment:
        return
    run.records.update(job.id, lambda stored: stored.in_phase(SUSPENDED))
    record = run.records.get(job.id) or record
    for step in steps.steps_for(run, record):
        step.suspend(record)


def _resume(run: JobRun, job: Job) -> None:
    record = run.records.get(job.id)
    if not (record and record.gpus and record.phase == SUSPENDED):
        return
    try:
        with run.records.lock(job.id, BRIEF_LOCK_SECONDS), run.records.lock_all():
            _require_own_gpus(run, record)
            latest = run.records.get(job.id) or record
            run.records.put(latest.in_phase(RUNNING)._replace(started=run.started))
    except NotNow as error:
        if record.assignment:
            run.log(job.id, f"stays suspended: {error}")
            run.event.reject(printable(f"res-discovery: {error}"))
        run.log(job.id, f"resumes without its compute mode: {error}")
        return
    for step in steps.steps_for(run, record):
        step.resume(record)


def _require_own_gpus(run: JobRun, record: Record) -> None:
    """Raise NotNow if release 1 has lent this suspended job's GPUs, and they are not back."""
    if not (record.assignment and record.phase == SUSPENDED):
        return
    for other in run.records.others(record):
        if other.phase != SUSPENDED and set(record.gpus) & set(other.held_gpus()):
            raise NotNow(f"job {other.job} has its GPUs")


# A job's end.


def _end(run: JobRun, job: Job) -> None:
    is_abort = run.event.type == run.pbs.EXECJOB_ABORT
    # Another host may have requeued it. Only the first can alter a job, and it is not told why.
    if is_abort and job.is_led_here() and job.has_gpus_elsewhere():
        job.do_not_count_this_try()
    seconds = BRIEF_LOCK_SECONDS
    if run.event.type == run.pbs.EXECJOB_END:  # The MoM seldom waits for that one.
        seconds = PATIENT_LOCK_SECONDS
    with run.records.lock(job.id, seconds):
        record = run.records.get(job.id)
        if record is None or not job.is_before(record.run):
            cleaning.release(run, job.id)
