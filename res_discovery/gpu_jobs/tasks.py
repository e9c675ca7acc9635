"""The start of each of a job's processes, which gets the job's fence and variables."""

import os

from ..host.live import Host
from ..pbs import paths
from ..system import processes
from ..system.errors import JobError, NotNow
from ..system.hints import Any, Callable, Optional
from . import assignable
from .job_run import PRERUN, JobRun, asked
from .records import LOCK_SECONDS, Record
from .steps import variables
from .steps.fence import Fence

_DAMAGED_TEXT = (
    "PBS would damage an argument or a variable of this task, such as one that has a line break "
    "or is not UTF-8; put it in a script"
)


def _task_process(record: Record) -> int:
    """If the MoM has killed it, the hook's parent is now init, and the parent of everything."""
    parent = processes.describe(os.getppid())
    if parent is None or parent.started < record.started:
        raise JobError("its task was killed while it started")
    return parent.pid


class Tasks(JobRun):
    def launch(self, job: Any, can_set_variables: bool) -> None:
        """It runs for each task on this host, as a child of the process that becomes the task."""
        try:
            with self.locked(job):
                record = self.records.get(job.id)
                if record and not record.has_ended:
                    self.set_up_task(job, record, can_set_variables)
                elif self.has_lost_its_record(job):
                    raise NotNow("its GPUs were not prepared")
        except JobError as error:
            message = self.explain(job, error)
            if isinstance(error, NotNow) and self.is_first_task(job):
                job.rerun()
            else:
                os.write(2, message.encode() + b"\n")
            self.event.reject(message)

    def has_lost_its_record(self, job: Any) -> bool:
        """As opposed to a job that was running before GPUs were assigned here."""
        if not self.gpus_here(job):
            return False
        wants_more = asked(job, "gpu_cmode") or asked(job, "gpu_mps")
        return bool(wants_more or (self.settings.gpu.assign and self.is_first_task(job)))

    def is_first_task(self, job: Any) -> bool:
        is_new = job.substate == PRERUN if job.substate else not job.session_id
        return bool(job.in_ms_mom() and is_new)

    def set_up_task(self, job: Any, record: Record, can_set_variables: bool) -> None:
        if record.refusal:
            raise JobError(record.refusal)
        self.require_own_gpus(record)
        if self.has_another_fence(record):
            self.stand_down(job)
            return
        if record.mode_is_pending:
            self.set_mode(record, self.settings.timeout)
            self.records.change(job.id, mode_is_pending=False)
        pid = _task_process(record)
        is_fenced = self.enclose(record, pid)
        self.bind(record, pid)
        if not can_set_variables:
            if record.gpus and (asked(job, "gpu_mps") or (record.is_assigned and not is_fenced)):
                raise JobError(_DAMAGED_TEXT)
            return
        self.name_the_gpus(record, is_fenced)
        try:
            if record.gpus and asked(job, "gpu_mps"):
                self.give_mps(record)
        except (JobError, OSError) as error:
            self.records.change(job.id, refusal=str(error))
            raise JobError(str(error)) from None

    def has_another_fence(self, record: Record) -> bool:
        """PBS Professional fences GPUs itself. Two fences could leave the job no GPU at all."""
        if os.path.exists(Fence(self.records.folder, record.job).path):
            return False
        return any(Host().exists(k) and not os.access(k, os.R_OK) for k in record.open_files)

    def stand_down(self, job: Any) -> None:
        from . import gpu_duty
        from .steps.usage import Usage

        self.log(job.id, "its cgroup has a filter for GPUs already, so that gives them from now on")
        gpu_duty.leave_to_another_hook(self.cleaner.mom_priv, self.node, self.records.folder)
        self.cleaner.release(job.id)
        Usage(self.pbs, []).forget(job.id)  # It is of the GPUs that we had picked.
        if asked(job, "gpu_cmode") or asked(job, "gpu_mps"):
            raise NotNow("it was prepared for other GPUs than it has")

    def name_the_gpus(self, record: Record, is_fenced: bool) -> None:
        changes = record.variables
        if is_fenced and record.fenced_variables is not None:
            changes = record.fenced_variables
        for name, value in changes.items():
            if name == variables.CUDA_ORDER and name in self.event.env:
                continue  # The job has chosen its own.
            self.set_variable(name, value and variables.as_the_job_sees(value, is_fenced))

    def set_variable(self, name: str, value: Optional[str]) -> None:
        if value is not None:
            self.event.env[name] = value.replace(",", "\\,")  # PBS would split it there.
        elif name in self.event.env:
            self.event.env[name] = None

    def attach(self, job: Any) -> None:
        import pwd

        with open(paths.mom_lock(paths.mom_priv(self.pbs.pbs_conf)), "rb") as lock:
            mom = int(lock.read())
        pid, fence = int(self.event.pid), Fence(self.records.folder, job.id)
        with self.records.job_locked(job.id, LOCK_SECONDS):
            record = self.records.get(job.id)
            if record and record.is_assigned and not record.has_ended:
                uid = pwd.getpwnam(record.user).pw_uid
                if fence.admits(pid, uid, mom):
                    self.enclose(record, pid, lambda child: fence.admits(child, uid, mom))
                    self.bind(record, pid)

    def bind(self, record: Record, pid: int) -> None:
        if record.cpus:
            from .steps import binding

            try:
                binding.bind(pid, record.cpus)
            except binding.Unbound as reason:
                self.log(record.job, f"a task is not bound to its GPUs' CPUs: {reason}")

    def enclose(self, record: Record, pid: int, admits: Callable[[int], bool] = bool) -> bool:
        if not record.is_assigned:
            return False
        try:
            return Fence(self.records.folder, record.job).enclose(pid, record, admits)
        except (ImportError, JobError, OSError) as error:
            if record.gpus and assignable.fences_have_worked(self.records.folder):
                assignable.withdraw(self.records.folder, f"jobs cannot be fenced in: {error}")
                raise NotNow(f"it cannot be fenced in: {error}") from None
            self.log(record.job, f"not kept from other jobs' GPUs: {error}")
            return False

    def give_mps(self, record: Record) -> None:
        from .steps import mps

        if not record.mps_folder:
            record = mps.start(record, self.records, self.settings)
        for name, value in mps.client_variables(record).items():
            self.set_variable(name, value)
        if not record.is_assigned:  # A client that misses the daemon runs on whatever it can see.
            self.set_variable(variables.CUDA, ",".join(record.gpus))
