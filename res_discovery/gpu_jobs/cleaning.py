"""Undoes what was done for a job, however it has ended."""

import time

from ..system.errors import JobError, NotNow
from ..system.hints import List
from .job_run import CannotKill, JobRun, Postponed
from .records import ENDED, RUNNING, Leftover, Record
from .steps import steps_for
from .steps.fence import Fence


def release(run: JobRun, job_id: str, may_wait_for_driver: bool = True) -> None:
    """Kill what is left of a job that has ended, and undo its steps. Hold the job's lock for this.

    What cannot be undone stays on record, for the next period.
    """
    record = run.records.get(job_id) or run.new_record(job_id)
    failures: List[JobError] = []
    for step in reversed(steps_for(run, record)):
        try:
            step.end(record, may_wait_for_driver)
        except JobError as error:
            failures.append(error)
            if not isinstance(error, Postponed):
                run.log_retry(job_id, error)
    if failures:
        run.records.update(job_id, lambda stored: _with_leftover(stored, failures))
    else:
        run.records.remove(job_id)


def _with_leftover(record: Record, failures: List[JobError]) -> Record:
    failed_kills = [str(error) for error in failures if isinstance(error, CannotKill)]
    others = [str(error) for error in failures if not isinstance(error, CannotKill)]
    record = record._replace(phase=RUNNING if failed_kills else ENDED)
    return record._replace(leftover=Leftover("; ".join(failed_kills + others), record.held_gpus()))


def repair(run: JobRun) -> None:
    """Clean up after jobs whose end the hook has missed. A period also catches up on the rest."""
    give_up = time.monotonic() + run.settings.timeout
    for job_id in run.records.jobs():
        if time.monotonic() > give_up:
            return
        if _has_gone(run, job_id):
            _release_if_still_gone(run, job_id)
        elif run.is_periodic:
            _catch_up(run, job_id)


def _has_gone(run: JobRun, job_id: str) -> bool:
    record = run.records.get(job_id)
    if record is None:
        return run.mom_has_dropped(job_id, last_seen=0)
    if record.boot != run.boot or record.phase == ENDED:
        return True
    return run.mom_has_dropped(job_id, last_seen=record.started)


def _release_if_still_gone(run: JobRun, job_id: str) -> None:
    try:
        with run.records.lock(job_id, 0):
            # Any run but a period holds up the MoM and lacks its list of jobs, so it kills nothing.
            if not run.is_periodic and not Fence(run.folder, job_id).is_empty():
                return
            if _has_gone(run, job_id):  # It may have come back before the lock was ours.
                run.log(job_id, "cleaning up after a job that has gone")
                release(run, job_id, may_wait_for_driver=run.is_periodic or run.is_startup)
    except NotNow:  # Another run of the hook is at work on this job.
        pass


def _catch_up(run: JobRun, job_id: str) -> None:
    record = run.records.get(job_id)
    if record:
        for step in steps_for(run, record):
            step.period(record)
