"""Undoes what was done for a job, however it has ended."""

import os
import time

from ..base import pbs_paths
from ..base.hints import Any, Callable, Optional
from ..discovery.settings import Settings
from . import JobError
from .fence import Fence
from .records import Record, Records, new_record

ARRIVAL_SECONDS = 120


class Cleaner:
    """Its caller holds the records' lock."""

    def __init__(
        self, records: Records, settings: Settings, mom_priv: str, log: Callable[[str, str], None]
    ) -> None:
        self.records, self.settings, self.mom_priv, self.log = records, settings, mom_priv, log
        self.this_run = new_record("")

    def release(self, job: str) -> None:
        """What cannot be undone now stays on record, for the next period."""
        record = self.records.get(job)
        is_this_boot = record is None or record.boot == self.this_run.boot
        is_done = (
            record is None or not record.mps_folder or self._attempt(job, lambda: _stop_mps(record))
        )
        is_empty = self._attempt(job, lambda: Fence(self.records.folder, job).remove(is_this_boot))
        is_done &= record is None or self.restore(record)
        if is_done and is_empty:
            self.records.remove(job)
        else:
            self.records.change(job, has_ended=is_empty, is_suspended=False)

    def restore(self, record: Record) -> bool:
        if not record.earlier_modes or record.boot != self.this_run.boot:  # A reboot resets modes.
            return True
        from . import compute_mode

        return self._attempt(
            record.job, lambda: compute_mode.restore(record, self.records, self.settings)
        )

    def _attempt(self, job: str, action: Callable[[], None]) -> bool:
        try:
            action()
        except JobError as error:
            self.log(job, f"{error}; it will be tried again")
            return False
        return True

    def repair(self, listed: Optional[Any] = None, is_startup: bool = False) -> None:
        """`listed` are the MoM's jobs, where the event has them."""
        give_up = time.monotonic() + self.settings.timeout
        for job in self.records.jobs():
            if time.monotonic() < give_up and not self._is_alive(job, listed, is_startup):
                self.log(job, "cleaning up after a job that has gone")
                self.release(job)

    def _is_alive(self, job: str, listed: Optional[Any], is_startup: bool) -> bool:
        record = self.records.get(job)
        if record and (record.boot != self.this_run.boot or record.has_ended):
            return False
        # The MoM lists a job only some messages after its begin hook has run.
        age = (
            (self.this_run.started - record.started) / os.sysconf("SC_CLK_TCK") if record else None
        )
        has_launched = os.path.exists(Fence(self.records.folder, job).path)
        if age is not None and age < ARRIVAL_SECONDS and not (has_launched or is_startup):
            return True
        if listed is None:  # A job that the MoM still knows will end as any other does.
            return os.path.exists(pbs_paths.job_file(self.mom_priv, job))
        # The list was made as this run started, so it lacks a job that has begun since.
        return job in listed or (record is not None and record.started >= self.this_run.started)


def _stop_mps(record: Record) -> None:
    from . import mps

    mps.stop(record)
