"""The host's job hook: what happens at each event of a job that asks for gpu_cmode or gpu_mps."""

import contextlib
import os
import time
from typing import Any, Callable

from ..base import pbs_paths
from ..base.errors import ConfigError
from ..base.text import printable
from ..config.file import Config
from ..discovery.settings import Settings, read_config_file
from . import JobError, as_user, assignment, compute_mode, mps
from .records import Record, Records, new_record


def run(pbs: Any) -> None:
    hook, kind = _JobGpus(pbs), pbs.event().type
    with hook.records.locked(time.monotonic() + hook.settings.timeout):
        if kind == pbs.EXECJOB_BEGIN:
            hook.begin(pbs.event().job)
        elif kind == pbs.EXECJOB_LAUNCH:
            hook.launch(pbs.event().job)
        elif kind == pbs.EXECJOB_POSTSUSPEND:
            hook.suspend(pbs.event().job.id)
        elif kind == pbs.EXECJOB_PRERESUME:
            hook.resume(pbs.event().job.id)
        elif kind in (pbs.EXECHOST_STARTUP, pbs.EXECHOST_PERIODIC):
            hook.repair()
        else:
            hook.release(pbs.event().job.id)


def _settings(mom_priv: str) -> Settings:
    try:
        return Config(read_config_file(pbs_paths.hook_file(mom_priv, "CF"))).shared
    except ConfigError:  # Discovery reports that. Modes must be restored all the same.
        return Settings()


class _JobGpus:
    def __init__(self, pbs: Any) -> None:
        self.pbs, self.event = pbs, pbs.event()
        self.node, self.home = str(pbs.get_local_nodename()), pbs_paths.mom_home(pbs.pbs_conf)
        self.mom_priv = pbs_paths.mom_priv(pbs.pbs_conf)
        self.settings = _settings(self.mom_priv)
        self.records = Records(self.mom_priv, self.node)

    def log(self, job_id: str, line: str) -> None:
        self.pbs.logmsg(self.pbs.LOG_WARNING, printable(f"res_discovery_gpu: {job_id}: {line}"))

    def begin(self, job: Any) -> None:
        self.release(job.id)  # An earlier try of the same job may have left something.
        record = new_record(job.id)._replace(user=str(job.euser), group=str(job.egroup))
        left = self.records.get(job.id)
        if left:
            record = record._replace(earlier_modes=left.earlier_modes)
        try:
            gpus = assignment.job_gpus(self.home, job.id, str(job.exec_vnode), self.node)
            mode = str(getattr(job.Resource_List, "gpu_cmode", None) or "") if gpus else ""
            record = record._replace(gpus=gpus, mode=mode)
            self.records.put(record)
            if mode:
                compute_mode.apply(mode, record, self.records, self.settings)
                self.log(job.id, f"compute mode {mode} on {', '.join(gpus)}")
        except JobError as error:
            self.release(job.id)
            if not job.in_ms_mom():
                self.refuse_on_sister(job, error)
            # PBS shows the owner no reason for a refusal now, but does at launch.
            self.records.put((self.records.get(job.id) or record)._replace(refusal=str(error)))

    def explain(self, job: Any, error: object) -> str:
        self.log(job.id, f"refused: {error}")
        return printable(f"res-discovery: job {job.id} cannot start on {self.node}: {error}")

    def refuse_on_sister(self, job: Any, error: JobError) -> None:
        """Only a refusal now stops the job. Its error file is the one way to reach the owner."""
        message = self.explain(job, error)
        joined = str(job.Join_Path) == "oe"
        path = str(job.Output_Path if joined else job.Error_Path).split(":", 1)[-1]
        script = '[ -d "$1" ] && set -- "$1/$2"; cat >> "$1"'
        argv = ["/bin/sh", "-c", script, "sh", path, job.id + (".OU" if joined else ".ER")]
        with contextlib.suppress(JobError):
            as_user.run(str(job.euser), str(job.egroup), argv, {}, message + "\n", 5)
        job.delete()
        self.event.reject(message)

    def launch(self, job: Any) -> None:
        """It runs for each of the job's tasks on this host, with the task's standard error."""
        record = self.records.get(job.id)
        try:
            if record is None or record.refusal:
                raise JobError(record.refusal if record else "its GPUs were not prepared")
            if record.gpus and getattr(job.Resource_List, "gpu_mps", None):
                self.give_mps(record)
        except (JobError, OSError) as error:
            message = self.explain(job, error)
            if record:
                self.records.put((self.records.get(job.id) or record)._replace(refusal=str(error)))
            os.write(2, message.encode() + b"\n")
            self.event.reject(message)

    def give_mps(self, record: Record) -> None:
        if not record.mps_folder:
            record = mps.start(record, self.records, self.settings)
        for name, value in mps.client_variables(record).items():
            self.event.env[name] = value
        # NVIDIA: a client must not set it, since the daemon has chosen the GPUs already.
        self.event.env["CUDA_VISIBLE_DEVICES"] = None

    def suspend(self, job_id: str) -> None:
        """pbs_cgroups gives a suspended job's GPUs to others."""
        record = self.records.get(job_id)
        if record and self.restore(record):
            self.records.put(record._replace(earlier_modes={}))

    def resume(self, job_id: str) -> None:
        record = self.records.get(job_id)
        if record and record.mode:
            record = record._replace(started=new_record(job_id).started)
            compute_mode.apply(record.mode, record, self.records, self.settings)

    def restore(self, record: Record) -> bool:
        if record.boot != new_record(record.job).boot:
            return True  # A reboot has reset the modes already.
        return self.attempt(
            record.job, lambda: compute_mode.restore(record, self.records, self.settings)
        )

    def release(self, job_id: str) -> None:
        """What cannot be undone now stays on record, for the next period."""
        record, done = self.records.get(job_id), True
        if record and record.mps_folder:
            done &= self.attempt(job_id, lambda: mps.stop(record))
        if record:
            done &= self.restore(record)
        if done:
            self.records.remove(job_id)

    def attempt(self, job_id: str, action: Callable[[], None]) -> bool:
        try:
            action()
        except JobError as error:
            self.log(job_id, f"{error}; it will be tried again")
            return False
        return True

    def repair(self) -> None:
        this_run, give_up = new_record(""), time.monotonic() + self.settings.timeout
        for job_id in self.records.jobs():
            record = self.records.get(job_id)
            if time.monotonic() < give_up and not (record and self.is_alive(record, this_run)):
                self.log(job_id, "cleaning up after a job that has gone")
                self.release(job_id)

    def is_alive(self, record: Record, this_run: Record) -> bool:
        if record.boot != this_run.boot:
            return False
        if self.event.type == self.pbs.EXECHOST_STARTUP:
            # There is no job list yet. A job that the MoM still knows will end as any other does.
            return os.path.exists(pbs_paths.job_file(self.mom_priv, record.job))
        # The list was made as this run started, so it lacks a job that has begun since.
        return record.job in self.event.job_list or record.started >= this_run.started
