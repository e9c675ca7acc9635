"""A job's suspension. It keeps the GPUs that this hook has given it, as the server does too.

A cgroups hook may give a suspended job's GPUs to others, so there the compute mode is put back.
"""

import time

from ..system.errors import JobError, NotNow
from ..system.hints import Any
from ..system.text import printable
from .job_run import JobRun
from .records import LOCK_SECONDS, Record, new_record


class Suspension(JobRun):
    def suspend(self, job: Any) -> None:
        record = self.records.get(job.id)
        if not record or record.is_assigned:
            return
        self.records.change(job.id, is_suspended=True, mode_is_due=False)
        self.cleaner.restore(self.records.get(job.id) or record)

    def resume(self, job: Any) -> None:
        record = self.records.get(job.id)
        if not (record and record.gpus and record.is_suspended):
            return
        try:
            with self.locked(job):
                self.note_as_running(record)
        except NotNow as error:
            if record.is_assigned:
                self.log(job.id, f"stays suspended: {error}")
                self.event.reject(printable(f"res-discovery: {error}"))
            self.log(job.id, f"resumes without its compute mode: {error}")
            return
        try:
            if record.mode:
                self.set_mode(record, self.settings.timeout)
        except JobError as error:  # It has its GPUs, and had better run.
            self.log(job.id, f"{error}; it will be tried again")
            self.records.change(job.id, mode_is_due=True)

    def note_as_running(self, record: Record) -> None:
        with self.records.locked(time.monotonic() + LOCK_SECONDS):
            self.require_own_gpus(record)
            record = self.records.get(record.job) or record
            now = new_record(record.job).started
            self.records.put(record._replace(is_suspended=False, started=now))
