"""The steps that are taken for a job once it has its GPUs. This is the one place that lists them.

Each has a module, which is loaded only for a job that needs it. `job_run.Step` has their methods.
"""

from ...system.errors import JobError
from ...system.hints import List, Optional
from ..job_run import Job, JobRun, Step
from ..records import Record
from . import fence, variables

# The job-wide resources by which a job asks for a step.
_MODE = "gpu_cmode"
_MPS = "gpu_mps"


def steps_for(run: JobRun, record: Record, job: Optional[Job] = None) -> List[Step]:
    """List a job's steps in the order in which they are taken. They are undone in reverse.

    Without `job`, it lists only those that the record has a trace of.
    """
    steps: List[Step] = []
    # Before the fence, which takes in the launch hook too. So it is undone after the job's kill.
    if record.mode or record.mode_changes() or (job and job.asked(_MODE)):
        from . import compute_mode

        steps.append(compute_mode.SetComputeMode(run))
    steps.append(fence.FenceIn(run))
    if record.gpus and record.assignment and (record.assignment.cpus or run.settings.gpu.bind):
        from . import binding

        steps.append(binding.BindToCpus(run))
    steps.append(variables.NameGpus(run))
    # After the fence, so that the daemon starts inside it, and can quit before the job's kill.
    if record.mps_daemon() or (job and job.asked(_MPS)):
        from . import mps

        steps.append(mps.StartMps(run))
    return steps


def are_requested(job: Job) -> bool:
    """Say whether the job has asked for a step. It then must not run without a record."""
    return bool(job.asked(_MODE) or job.asked(_MPS))


def require_suitable_gpus(job: Job, record: Record) -> None:
    """Raise JobError if the job has asked for a step that its GPUs cannot have."""
    if not (are_requested(job) and record.gpus and record.assignment):
        return
    if record.assignment.unfenced_variables.get(variables.ROCR):
        raise JobError(f"{_MODE} and {_MPS} are for NVIDIA's GPUs")


def watch(run: JobRun) -> None:
    """Show the event to the steps that only read: those need no record, and can fail no job."""
    if not run.usage_names:
        return
    try:
        from . import usage

        usage.Usage(run).on_event()
    except Exception as fault:  # No figure is worth a job.
        run.pbs.logmsg(run.pbs.LOG_WARNING, f"res_discovery_gpu: usage is not recorded: {fault!a}")


def stop_watching(run: JobRun, job: Job) -> None:
    """Drop what those steps have read for the job."""
    from . import usage

    usage.Usage(run).forget(job.id)
