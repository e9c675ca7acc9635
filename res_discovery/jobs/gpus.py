"""The host's job hook: what happens at each event of a job, for its GPUs, their mode and MPS."""

import os
import time

from ..base import pbs_paths
from ..base.hints import Any, Callable, Optional
from ..base.text import printable
from ..probes.gpu.keys import ASSIGN
from . import JobError, NotNow, demand, giving, gpu_files, job_settings, limits
from .cleaning import Cleaner
from .fence import Fence
from .records import Lock, Record, Records, new_record

# How long a job that has found too few GPUs waits before PBS tries it again.
RETRY_SECONDS = 30


def run(pbs: Any) -> None:
    hook, event = _JobGpus(pbs), pbs.event()
    if event.type == pbs.EXECJOB_BEGIN:
        hook.begin(event.job)
    elif event.type == pbs.EXECJOB_LAUNCH:
        hook.launch(event.job)
    elif event.type == pbs.EXECJOB_ATTACH:
        hook.attach(event.job.id, int(event.pid))
    elif event.type == pbs.EXECJOB_POSTSUSPEND:
        hook.suspend(event.job.id)
    else:
        if event.type == pbs.EXECJOB_ABORT:
            hook.abort(event.job)
        with hook.locked():
            if event.type == pbs.EXECJOB_PRERESUME:
                hook.resume(event.job.id)
            elif event.type == pbs.EXECHOST_STARTUP:
                hook.cleaner.repair(is_startup=True)
            elif event.type == pbs.EXECHOST_PERIODIC:
                hook.cleaner.repair(event.job_list or {})
            else:
                hook.cleaner.release(event.job.id)


def _asked(job: Any, name: str) -> Any:
    return getattr(job.Resource_List, name, None)


def _forgive(job: Any) -> None:
    """PBS holds a job after 21 tries. This one does not count, and the next is not at once."""
    job.run_count = max(int(job.run_count or 1) - 1, 0)
    if "[" not in job.id:  # PBS counts a subjob that waits for a time as done, and never runs it.
        job.Execution_Time = int(time.time()) + RETRY_SECONDS


class _JobGpus:
    def __init__(self, pbs: Any) -> None:
        self.pbs, self.event = pbs, pbs.event()
        self.node, mom_priv = str(pbs.get_local_nodename()), pbs_paths.mom_priv(pbs.pbs_conf)
        self.names = [self.node, os.uname().nodename]
        self.records = Records(mom_priv, self.node)
        self.settings = job_settings.current(mom_priv, self.node, self.records.folder)
        self.cleaner = Cleaner(self.records, self.settings, mom_priv, self.log)

    def log(self, job_id: str, line: str) -> None:
        self.pbs.logmsg(self.pbs.LOG_WARNING, printable(f"res_discovery_gpu: {job_id}: {line}"))

    def locked(self) -> Lock:
        return self.records.locked(time.monotonic() + self.settings.timeout)

    def begin(self, job: Any) -> None:
        wants_more = _asked(job, "gpu_cmode") or _asked(job, "gpu_mps")
        if not (wants_more or self.settings[ASSIGN]):
            return
        record = new_record(job.id)._replace(user=str(job.euser), group=str(job.egroup))
        where = (str(job.exec_vnode), str(job.exec_host), self.names)
        count = demand.gpus_wanted(*where)
        try:
            if self.settings[ASSIGN] and gpu_files.of_all_gpus():
                limits.require_room_for_the_hook(job, demand.terms_here(*where))
        except JobError as error:
            self.refuse_now(job, error)
        if not (count or wants_more or job.id in self.records.jobs()):
            self.records.put(giving.give(record, 0, [], []))  # It waits for no other job's driver.
            return
        try:
            with self.locked():
                self.prepare(job, record, count)
        except JobError as error:  # Only what may pass comes this far.
            self.put_off(job, error)

    def prepare(self, job: Any, record: Record, count: int) -> None:
        self.cleaner.release(job.id)  # An earlier try of the same job may have left something.
        left = self.records.get(job.id)
        if left and not left.has_ended:
            raise NotNow("processes of its last run here cannot be killed")
        if left:
            record = record._replace(
                earlier_modes=left.earlier_modes, made_persistent=left.made_persistent
            )
        try:
            record = self.with_gpus(job, record, count)
            self.records.put(record)
            if record.mode:
                from . import compute_mode

                compute_mode.apply(record.mode, record, self.records, self.settings)
                self.log(job.id, f"compute mode {record.mode} on {', '.join(record.gpus)}")
        except NotNow:
            raise
        except JobError as error:
            self.cleaner.release(job.id)
            if not job.in_ms_mom():
                self.refuse_now(job, error)
            # PBS shows the owner no reason for a refusal now, but does at launch.
            left = self.records.get(job.id) or record._replace(earlier_modes={}, gpus=[])
            self.records.put(left._replace(refusal=str(error), has_ended=False))

    def with_gpus(self, job: Any, record: Record, count: int) -> Record:
        home = pbs_paths.mom_home(self.pbs.pbs_conf)
        mode, wants_mps = str(_asked(job, "gpu_cmode") or ""), _asked(job, "gpu_mps")
        if self.settings[ASSIGN] and (
            count or not (mode or wants_mps) or demand.gpus_in_all(str(job.exec_vnode))
        ):
            record = self.assigned(record, count)
            if (
                record.gpus
                and (mode or wants_mps)
                and record.variables.get(giving.VARIABLES["amd"])
            ):
                raise JobError("gpu_cmode and gpu_mps are for NVIDIA's GPUs")
        else:
            from . import assignment

            gpus = assignment.job_gpus(home, job.id, str(job.exec_vnode), self.node)
            record = record._replace(gpus=gpus)
        return record._replace(mode=mode if record.gpus else "")

    def assigned(self, record: Record, count: int) -> Record:
        offered = giving.usable_now(self.settings, self.records.folder) if count else []

        def others() -> Any:
            found = self.records.all()
            return [each for each in found if each.job != record.job and each.boot == record.boot]

        if len(giving.free_among(offered, others())) < count:
            self.cleaner.repair()
        record = giving.give(record, count, offered, others())
        if record.gpus:
            self.log(record.job, "has " + ", ".join(record.gpus))
        return record

    def put_off(self, job: Any, error: JobError) -> None:
        self.log(job.id, f"goes back to its queue: {error}")
        if job.in_ms_mom():
            _forgive(job)
        # That alone requeues it. After `job.rerun()` here, PBS would rerun it at each later end.
        self.event.reject(printable(f"res-discovery: {self.node}: {error}"))

    def abort(self, job: Any) -> None:
        """Only the first host can alter a job, and it is not told why another has refused it."""
        vnodes = str(job.exec_vnode)
        here = demand.gpus_wanted(vnodes, str(job.exec_host), self.names)
        if job.in_ms_mom() and demand.gpus_in_all(vnodes) > here:
            _forgive(job)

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
        except JobError:
            pass
        job.delete()
        self.event.reject(message)

    def launch(self, job: Any) -> None:
        """It runs for each task on this host, as a child of the process that becomes the task."""
        record = self.records.get(job.id)
        if record is None and not (_asked(job, "gpu_cmode") or _asked(job, "gpu_mps")):
            return  # It began before GPUs were assigned here.
        try:
            if record is None or record.refusal:
                raise JobError(record.refusal if record else "its GPUs were not prepared")
            is_fenced = self.enclose(record, os.getppid())
            for name, value in record.variables.items():
                self.set_variable(
                    name, giving.as_the_job_sees(value, is_fenced) if value else value
                )
            if record.gpus and _asked(job, "gpu_mps"):
                self.give_mps(record)
        except NotNow as error:
            job.rerun()
            self.event.reject(self.explain(job, error))
        except (JobError, OSError) as error:
            message = self.explain(job, error)
            self.records.change(job.id, refusal=str(error))
            os.write(2, message.encode() + b"\n")
            self.event.reject(message)

    def set_variable(self, name: str, value: Optional[str]) -> None:
        if value is not None:
            self.event.env[name] = value.replace(",", "\\,")  # PBS would split it there.
        elif name in self.event.env:
            self.event.env[name] = None

    def attach(self, job_id: str, pid: int) -> None:
        import pwd

        record, fence = self.records.get(job_id), Fence(self.records.folder, job_id)
        if record is None or not record.is_assigned:
            return
        uid = pwd.getpwnam(record.user).pw_uid
        with open(pbs_paths.mom_lock(pbs_paths.mom_priv(self.pbs.pbs_conf)), "rb") as lock:
            mom = int(lock.read())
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

        if not record.mps_is_running:
            with self.locked():  # Another of its tasks may be starting it.
                record = self.records.get(record.job) or record
                if not record.mps_folder:
                    record = mps.start(record, self.records, self.settings)
        for name, value in mps.client_variables(record).items():
            self.set_variable(name, value)
        # A client that misses the daemon runs without it, on whatever it can see.
        self.set_variable(giving.VARIABLES["nvidia"], ",".join(record.gpus))

    def suspend(self, job_id: str) -> None:
        """PBS may now give its GPUs to others."""
        self.records.change(job_id, is_suspended=True)  # Even if the lock is not to be had.
        with self.locked():
            record = self.records.get(job_id)
            if record:
                self.cleaner.restore(record)

    def resume(self, job_id: str) -> None:
        record = self.records.get(job_id)
        if record is None:
            return
        for other in self.records.all() if record.is_assigned else ():
            shared = set(record.gpus).intersection(giving.held_by(other))
            if (
                shared
                and other.job != job_id
                and other.boot == record.boot
                and not other.is_suspended
            ):
                self.log(job_id, f"stays suspended while {other.job} has {min(shared)}")
                self.event.reject(f"res-discovery: its GPUs are lent to job {other.job}")
        record = record._replace(started=new_record(job_id).started, is_suspended=False)
        self.records.put(record)
        if record.mode:
            from . import compute_mode

            try:
                compute_mode.apply(record.mode, record, self.records, self.settings)
            except JobError as error:  # It has its GPUs, and had better run.
                self.log(job_id, str(error))
