"""The host's job hook. It hands each of PBS's events to the step that deals with it."""

from ...base.hints import Any
from .job_run import JobRun
from .start_and_end import StartAndEnd
from .suspension import Suspension
from .tasks import Tasks


def run(pbs: Any) -> None:
    event = pbs.event()
    if event.type == pbs.EXECHOST_STARTUP:
        JobRun(pbs).cleaner.repair(is_startup=True)
    elif event.type == pbs.EXECHOST_PERIODIC:
        JobRun(pbs).cleaner.repair(event.job_list or {})
    elif event.type == pbs.EXECJOB_BEGIN:
        StartAndEnd(pbs).begin(event.job)
    elif event.type == pbs.EXECJOB_LAUNCH:
        Tasks(pbs).launch(event.job)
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
