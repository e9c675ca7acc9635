"""A suspended job lends its GPUs, and resumes only when it can have them back."""

import time

from ...base.errors import JobError, NotNow
from ...base.hints import Any, Optional
from ...base.text import printable
from ...rules import host_name
from . import allocate
from .fence import Fence
from .job_run import JobRun, spans_hosts
from .records import LOCK_SECONDS, Record, new_record


class Suspension(JobRun):
    def suspend(self, job: Any) -> None:
        """PBS may now give its GPUs to others, but a job on several hosts keeps them.

        If one of its hosts refused to resume it, the others would run on, and PBS could then
        neither resume nor suspend it again.
        """
        record = self.records.get(job.id)
        if not record or (record.is_assigned and spans_hosts(job)):
            return
        runs_on = record.is_assigned and not Fence(self.records.folder, job.id).has_stopped()
        self.records.change(job.id, is_suspended=True, runs_on=runs_on, mode_is_due=False)
        self.cleaner.restore(self.records.get(job.id) or record)

    def resume(self, job: Any) -> None:
        record = self.records.get(job.id)
        if not (record and record.gpus and record.is_suspended):
            return None
        try:
            with self.locked(job):
                self.take_back(record)
        except NotNow as error:
            if not record.is_assigned:  # Its GPUs are another hook's business.
                return self.log(job.id, f"resumes without its compute mode: {error}")
            self.log(job.id, f"stays suspended: {error}")
            self.keep_the_scheduler_off(record)
            self.event.reject(printable(f"res-discovery: {error}"))
        try:
            if record.mode:
                self.set_mode(record, self.settings.timeout)
        except JobError as error:  # It has its GPUs, and had better run.
            self.log(job.id, f"{error}; it will be tried again")
            self.records.change(job.id, mode_is_due=True)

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
            record = record._replace(is_suspended=False, runs_on=False)
            self.records.put(record._replace(started=now, waits_for=""))

    def keep_the_scheduler_off(self, record: Record) -> None:
        """Offers one GPU too few for this job and its borrower, so later cycles do not try again.

        The scheduler repeats a failed resume until its cycle ends. Never cut that short with
        `pbs.scheduler_restart_cycle`: if the scheduler is idle by then, it schedules no more.
        """
        borrower = self.borrower(record)
        lent = [gpu for gpu in record.gpus if borrower and gpu in allocate.held_by(borrower)]
        counter = record.counter_of([*lent, *record.gpus][0])
        sharing = [record]
        if borrower and not (borrower.left_undone or borrower.is_suspended or borrower.runs_on):
            sharing.append(borrower)  # PBS counts its GPUs.
        limit = sum(each.counter_of(gpu) == counter for each in sharing for gpu in each.gpus) - 1
        natural = host_name.last_used(self.cleaner.mom_priv, self.node)
        if counter in self.settings.resources() and natural in self.event.vnode_list:
            self.event.vnode_list[natural].resources_available[counter] = limit
        try:
            waits_for = borrower.job if borrower else ""
            self.records.change(record.job, waits_for=waits_for, ngpus_limit=limit, limited=counter)
        except NotNow:  # The next period then raises it again.
            pass
