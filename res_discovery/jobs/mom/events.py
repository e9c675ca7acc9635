"""The host's job hook: what happens at each event of a job, for its GPUs, their mode and MPS."""

import os
import time

from ...base import pbs_paths, processes
from ...base.errors import JobError, NotNow
from ...base.hints import Any, Callable, List, Optional, Tuple
from ...base.text import printable
from ...discovery import assignable
from ...probes.gpu.keys import ASSIGN, VISIBLE_AS
from ...rules import exec_vnode, host_name
from . import allocate, gpu_files, job_settings, limits
from .cleaning import Cleaner
from .fence import Fence
from .records import LOCK_SECONDS, CannotRecord, Lock, Record, Records, new_record

# How long a job that has found too few GPUs waits before PBS tries it again.
RETRY_SECONDS = 30
# How long a run that does not hold up the MoM waits for another one of the same job.
PATIENT_SECONDS = 20


def run(pbs: Any) -> None:
    hook, event = _JobGpus(pbs), pbs.event()
    if event.type == pbs.EXECHOST_STARTUP:
        hook.cleaner.repair(is_startup=True)
    elif event.type == pbs.EXECHOST_PERIODIC:
        hook.cleaner.repair(event.job_list or {})
    else:
        steps = {
            pbs.EXECJOB_BEGIN: hook.begin,
            pbs.EXECJOB_LAUNCH: hook.launch,
            pbs.EXECJOB_ATTACH: hook.attach,
            pbs.EXECJOB_POSTSUSPEND: hook.suspend,
            pbs.EXECJOB_PRERESUME: hook.resume,
            pbs.EXECJOB_ABORT: hook.abort,
        }
        steps.get(event.type, hook.end)(event.job)


def _asked(job: Any, name: str) -> Any:
    return getattr(job.Resource_List, name, None)


def _forgive(job: Any) -> None:
    """PBS holds a job after 21 tries. This one does not count, and the next is not at once."""
    job.run_count = max(int(job.run_count or 1) - 1, 0)
    if "[" not in job.id:  # PBS counts a subjob that waits for a time as done, and never runs it.
        job.Execution_Time = int(time.time()) + RETRY_SECONDS


def _task_process(record: Record) -> int:
    """If the MoM has killed it, the hook's parent is now init, and the parent of everything."""
    parent = processes.describe(os.getppid())
    if parent is None or parent.started < record.started:
        raise JobError("its task was killed while it started")
    return parent.pid


class _JobGpus:
    def __init__(self, pbs: Any) -> None:
        self.pbs, self.event = pbs, pbs.event()
        self.node, mom_priv = str(pbs.get_local_nodename()), pbs_paths.mom_priv(pbs.pbs_conf)
        self.records = Records(mom_priv, self.node)
        self.settings = job_settings.current(mom_priv, self.node, self.records.folder)
        self.cleaner = Cleaner(self.records, self.settings, mom_priv, self.log)

    def log(self, job_id: str, line: str) -> None:
        self.pbs.logmsg(self.pbs.LOG_WARNING, printable(f"res_discovery_gpu: {job_id}: {line}"))

    def locked(self, job: Any) -> Lock:
        is_patient = self.event.type in (self.pbs.EXECJOB_LAUNCH, self.pbs.EXECJOB_END)
        return self.records.job_locked(job.id, PATIENT_SECONDS if is_patient else 0.5)

    def where(self, job: Any) -> Tuple[str, str, List[str]]:
        """The job's vnodes and hosts, and the names that this host may have among them."""
        hosts = str(job.exec_host)
        first = [hosts.split("/")[0]] if job.in_ms_mom() else []
        return str(job.exec_vnode), hosts, [self.node, os.uname().nodename, *first]

    def begin(self, job: Any) -> None:
        where = self.where(job)
        count = exec_vnode.gpus_wanted(*where)
        needs_a_fence = self.settings[ASSIGN] and (count or gpu_files.of_all_gpus())
        if not (needs_a_fence or _asked(job, "gpu_cmode") or _asked(job, "gpu_mps")):
            return
        try:
            if needs_a_fence:
                limits.require_room_for_the_hook(job, exec_vnode.terms_here(*where))
        except JobError as error:
            self.refuse_now(job, error)
        try:
            with self.locked(job):
                self.prepare(job, count)
        except NotNow as error:
            if count or not isinstance(error, CannotRecord):
                self.put_off(job, error)
            self.log(job.id, f"not fenced in: {error}")

    def fresh_record(self, job: Any) -> Record:
        """That the MoM begins this job proves that an earlier try of it here has ended."""
        record = new_record(job.id)._replace(
            user=str(job.euser), group=str(job.egroup), run=int(job.run_version or 0)
        )
        left = self.records.get(job.id)
        if not (left and left.left_undone):  # The MoM must not wait again for what would not die.
            self.cleaner.release(job.id, asks_driver=False)
            left = self.records.get(job.id)
        if left and left.gpus and not left.has_ended:
            raise NotNow("processes of its last run here cannot be killed")
        if left and left.boot == record.boot:
            return record._replace(
                earlier_modes=left.earlier_modes, made_persistent=left.made_persistent
            )
        return record

    def prepare(self, job: Any, count: int) -> None:
        record = self.fresh_record(job)
        try:
            record = self.with_gpus(job, record, count)
            if record.mode:
                self.set_mode_at_begin(job, record)
        except NotNow:
            self.cleaner.release(job.id, asks_driver=False)
            raise
        except JobError as error:
            self.cleaner.release(job.id)
            if not job.in_ms_mom():
                self.refuse_now(job, error)
            # PBS shows the owner no reason for a refusal now, but does at launch.
            left = self.records.get(job.id) or record._replace(earlier_modes={}, gpus=[])
            self.records.put(left._replace(refusal=str(error), has_ended=False))

    def set_mode_at_begin(self, job: Any, record: Record) -> None:
        """The MoM waits for this hook, but not for the launch of a job's first task."""
        from . import driver

        timeout = self.settings.timeout
        try:
            self.set_mode(
                record, min(timeout, driver.BRIEF_SECONDS) if job.in_ms_mom() else timeout
            )
        except driver.TimedOut as silence:
            if silence.waited >= timeout:
                raise
            self.records.change(job.id, mode_is_pending=True)
        except NotNow:
            assignable.forget(self.records.folder)  # The card may have been lost since.
            raise

    def set_mode(self, record: Record, seconds: float) -> None:
        from . import compute_mode

        compute_mode.apply(
            record.mode, record, self.records, self.settings._replace(timeout=seconds)
        )
        self.log(record.job, f"compute mode {record.mode} on {', '.join(record.gpus)}")

    def with_gpus(self, job: Any, record: Record, count: int) -> Record:
        home = pbs_paths.mom_home(self.pbs.pbs_conf)
        mode, wants_mps = str(_asked(job, "gpu_cmode") or ""), _asked(job, "gpu_mps")
        if self.settings[ASSIGN] and (
            count or not (mode or wants_mps) or exec_vnode.gpus_in_all(str(job.exec_vnode))
        ):
            record = self.assigned(record, count)
            if record.gpus and (mode or wants_mps) and record.variables.get(allocate.ROCR):
                raise JobError("gpu_cmode and gpu_mps are for NVIDIA's GPUs")
        else:
            from . import cgroups_record

            gpus = cgroups_record.job_gpus(home, job.id, str(job.exec_vnode), self.node, count)
            record = record._replace(gpus=gpus)
        record = record._replace(mode=mode if record.gpus else "")
        self.records.put(record)
        return record

    def assigned(self, record: Record, count: int) -> Record:
        offered = allocate.usable_now(self.settings, self.records.folder) if count else []

        if count and len(allocate.free_among(offered, self.others(record))) < count:
            self.cleaner.repair()
        with self.records.locked(time.monotonic() + LOCK_SECONDS):
            others, by_index = (
                self.others(record) if count else [],
                self.settings[VISIBLE_AS] == "index",
            )
            record = allocate.give(record, count, offered, others, by_index)
            self.records.put(record)
        if record.gpus:
            self.log(record.job, "has " + ", ".join(record.gpus))
        return record

    def others(self, record: Record) -> List[Record]:
        return [r for r in self.records.all() if r.job != record.job and r.boot == record.boot]

    def put_off(self, job: Any, error: JobError) -> None:
        self.log(job.id, f"goes back to its queue: {error}")
        if job.in_ms_mom():
            _forgive(job)
        # That alone requeues it. After `job.rerun()` here, PBS would rerun it at each later end.
        self.event.reject(printable(f"res-discovery: {self.node}: {error}"))

    def abort(self, job: Any) -> None:
        """Only the first host can alter a job, and it is not told why another has refused it."""
        here = exec_vnode.gpus_wanted(*self.where(job))
        if job.in_ms_mom() and exec_vnode.gpus_in_all(str(job.exec_vnode)) > here:
            _forgive(job)
        self.end(job)

    def end(self, job: Any) -> None:
        """PBS runs this in the background, so the job's next try may have begun here already."""
        with self.locked(job):
            record = self.records.get(job.id)
            if not (record and record.run > int(job.run_version or record.run)):
                self.cleaner.release(job.id)

    def explain(self, job: Any, error: object) -> str:
        self.log(job.id, f"refused: {error}")
        return printable(f"res-discovery: job {job.id} cannot start on {self.node}: {error}")

    def refuse_now(self, job: Any, error: JobError) -> None:
        """Where no launch would stop the job. Its error file is the one way to reach the owner."""
        from . import as_user

        message = self.explain(job, error)
        joined = str(job.Join_Path) == "oe"
        path = str(job.Output_Path if joined else job.Error_Path).split(":", 1)[-1]
        script = '[ -d "$1" ] && set -- "$1/$2"; cat >> "$1"'
        argv = ["/bin/sh", "-c", script, "sh", path, job.id + (".OU" if joined else ".ER")]
        try:
            as_user.run(str(job.euser), str(job.egroup), argv, {}, message + "\n", 5)
        except JobError:  # It must not vanish with no reason, and another host may take it.
            self.put_off(job, error)
        job.delete()
        self.event.reject(message)

    def launch(self, job: Any) -> None:
        """It runs for each task on this host, as a child of the process that becomes the task."""
        try:
            with self.locked(job):
                record = self.records.get(job.id)
                if record and not record.has_ended:
                    self.set_up_task(job, record)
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
        if not exec_vnode.gpus_wanted(*self.where(job)):
            return False
        wants_more = _asked(job, "gpu_cmode") or _asked(job, "gpu_mps")
        return bool(wants_more or (self.settings[ASSIGN] and self.is_first_task(job)))

    def is_first_task(self, job: Any) -> bool:
        return bool(job.in_ms_mom() and job.substate == self.pbs.JOB_SUBSTATE_PRERUN)

    def set_up_task(self, job: Any, record: Record) -> None:
        if record.refusal:
            raise JobError(record.refusal)
        if record.mode_is_pending:
            self.set_mode(record, self.settings.timeout)
            self.records.change(job.id, mode_is_pending=False)
        if record.is_suspended and record.gpus:
            self.start_stopped()
        is_fenced = self.enclose(record, _task_process(record))
        variables = record.fenced_variables if is_fenced else None
        for name, value in (record.variables if variables is None else variables).items():
            self.set_variable(name, allocate.as_the_job_sees(value, is_fenced) if value else value)
        try:
            if record.gpus and _asked(job, "gpu_mps"):
                self.give_mps(record)
        except (JobError, OSError) as error:
            self.records.change(job.id, refusal=str(error))
            raise JobError(str(error)) from None

    def start_stopped(self) -> None:
        """PBS resumes a job's hosts one by one, and one that runs may start a task on one that
        does not. That task waits for the signal with which PBS resumes the job here."""
        program, arguments = str(self.event.progname), list(self.event.argv)[1:]
        self.event.progname = "/bin/sh"
        self.event.argv = ["sh", "-c", 'kill -STOP $$; exec "$0" "$@"', program, *arguments]

    def set_variable(self, name: str, value: Optional[str]) -> None:
        if value is not None:
            self.event.env[name] = value.replace(",", "\\,")  # PBS would split it there.
        elif name in self.event.env:
            self.event.env[name] = None

    def attach(self, job: Any) -> None:
        import pwd

        with open(pbs_paths.mom_lock(pbs_paths.mom_priv(self.pbs.pbs_conf)), "rb") as lock:
            mom = int(lock.read())
        pid, fence = int(self.event.pid), Fence(self.records.folder, job.id)
        with self.records.job_locked(job.id, LOCK_SECONDS):
            record = self.records.get(job.id)
            if record and record.is_assigned and not record.has_ended:
                uid = pwd.getpwnam(record.user).pw_uid
                if fence.admits(pid, uid, mom):
                    self.enclose(record, pid, lambda child: fence.admits(child, uid, mom))

    def enclose(self, record: Record, pid: int, admits: Callable[[int], bool] = bool) -> bool:
        if not record.is_assigned:
            return False
        try:
            return Fence(self.records.folder, record.job).enclose(pid, record, admits)
        except (ImportError, JobError, OSError) as error:
            self.log(record.job, f"not fenced in, so its list of GPUs is only advice: {error}")
            return False

    def give_mps(self, record: Record) -> None:
        from . import mps

        if not record.mps_folder:
            record = mps.start(record, self.records, self.settings)
        for name, value in mps.client_variables(record).items():
            self.set_variable(name, value)
        if not record.is_assigned:  # A client that misses the daemon runs on whatever it can see.
            self.set_variable(allocate.CUDA, ",".join(record.gpus))

    def suspend(self, job: Any) -> None:
        """PBS may now give its GPUs to others."""
        self.records.change(job.id, is_suspended=True)
        record = self.records.get(job.id)
        if record:
            self.cleaner.restore(record)

    def resume(self, job: Any) -> None:
        record = self.records.get(job.id)
        if not (record and record.gpus):
            return
        try:
            with self.locked(job):
                self.take_back(record)
        except NotNow as error:
            self.log(job.id, f"stays suspended: {error}")
            self.keep_the_scheduler_off(record)
            self.event.reject(printable(f"res-discovery: {error}"))
        try:
            if record.mode:
                self.set_mode(record, self.settings.timeout)
        except JobError as error:  # It has its GPUs, and had better run.
            self.log(job.id, f"{error}; it will be tried again")

    def borrower(self, record: Record) -> Optional[Record]:
        """Gives the smallest of the jobs that have a suspended job's GPUs now."""
        others = self.others(record) if record.is_assigned else []
        found = (each for each in others if set(record.gpus) & set(allocate.held_by(each)))
        return min(found, key=lambda each: len(each.gpus), default=None)

    def take_back(self, record: Record) -> None:
        with self.records.locked(time.monotonic() + LOCK_SECONDS):
            borrower, now = self.borrower(record), new_record(record.job).started
            if borrower:
                raise NotNow(f"its GPUs are lent to job {borrower.job}")
            record = self.records.get(record.job) or record
            self.records.put(record._replace(started=now, is_suspended=False, waits_for=""))

    def keep_the_scheduler_off(self, record: Record) -> None:
        """Offers one GPU too few for this job and its borrower, so later cycles do not try again.

        The scheduler repeats a failed resume until its cycle ends. Never cut that short with
        `pbs.scheduler_restart_cycle`: if the scheduler is idle by then, it schedules no more.
        """
        borrower = self.borrower(record)
        limit = len(record.gpus) - 1 + (len(borrower.gpus) if borrower else 0)
        natural = host_name.last_used(self.cleaner.mom_priv, self.node)
        is_ours = record.is_assigned and "ngpus" in self.settings.resources()
        if is_ours and natural in self.event.vnode_list:
            self.event.vnode_list[natural].resources_available["ngpus"] = limit
        try:
            waits_for = borrower.job if borrower else ""
            self.records.change(record.job, waits_for=waits_for, ngpus_limit=limit)
        except NotNow:  # The next period then raises it again.
            pass
