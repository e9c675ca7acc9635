"""The host's job hook. It hands each of PBS's events to the step that deals with it."""

from ..system.hints import Any, List, Sequence
from .begin import StartAndEnd
from .job_run import JobRun
from .records import new_record
from .suspension import Suspension
from .tasks import Tasks


def run(pbs: Any, usage_names: Sequence[str] = (), can_set_variables: bool = True) -> None:
    """A job's use is read while it has its GPUs: after it gets them, and before it lets them go."""
    if pbs.event().type == pbs.EXECJOB_BEGIN and _is_begun_again(pbs, pbs.event().job):
        return
    if pbs.event().type == pbs.EXECJOB_LAUNCH:
        Tasks(pbs).launch(pbs.event().job, can_set_variables)
        return
    is_starting = pbs.event().type in (pbs.EXECJOB_BEGIN, pbs.EXECJOB_PRERESUME)
    if is_starting:
        _act(pbs)
    if usage_names and pbs.event().type != pbs.EXECJOB_ATTACH:
        try:
            _record_usage(pbs, list(usage_names))
        except Exception as fault:  # No figure is worth a job.
            pbs.logmsg(pbs.LOG_WARNING, f"res_discovery_gpu: usage is not recorded: {fault!a}")
    if not is_starting:
        _act(pbs)


def _is_begun_again(pbs: Any, job: Any) -> bool:
    """OpenPBS 20 has no substate to show that a job runs on after a failed checkpoint.

    Its session is no sign of that, since a MoM can keep the session of an earlier try.
    """
    if hasattr(pbs, "JOB_SUBSTATE_RUNNING"):
        return False
    record = JobRun(pbs).records.get(job.id)
    this_try = (new_record(job.id).boot, job.run_version)
    return bool(record and (record.boot, record.run) == this_try and not record.left_undone)


def _record_usage(pbs: Any, names: List[str]) -> None:
    from .steps.usage import Usage

    event, usage = pbs.event(), Usage(pbs, names)
    if event.type == pbs.EXECHOST_PERIODIC:
        usage.period(event.job_list or {})
    elif event.type == pbs.EXECJOB_BEGIN:
        usage.begin(event.job)
    elif event.type in (pbs.EXECJOB_POSTSUSPEND, pbs.EXECJOB_PRERESUME):
        usage.switch(event.job, runs=event.type == pbs.EXECJOB_PRERESUME)
    elif event.type == pbs.EXECJOB_EPILOGUE:
        usage.finish(event.job)
    elif event.type != pbs.EXECHOST_STARTUP:
        usage.end(event.job)


def _act(pbs: Any) -> None:
    event = pbs.event()
    if event.type == pbs.EXECHOST_STARTUP:
        JobRun(pbs).cleaner.repair(is_startup=True)
    elif event.type == pbs.EXECHOST_PERIODIC:
        JobRun(pbs).cleaner.repair(event.job_list or {})
    elif event.type == pbs.EXECJOB_BEGIN:
        StartAndEnd(pbs).begin(event.job)
    elif event.type == pbs.EXECJOB_ATTACH:
        Tasks(pbs).attach(event.job)
    elif event.type == pbs.EXECJOB_POSTSUSPEND:
        Suspension(pbs).suspend(event.job)
    elif event.type == pbs.EXECJOB_PRERESUME:
        Suspension(pbs).resume(event.job)
    elif event.type == pbs.EXECJOB_ABORT:
        StartAndEnd(pbs).abort(event.job)
    else:
        StartAndEnd(pbs).end(event.job)
