"""Undoes what was done for a job, however it has ended."""

import os
import time

from ..config.schema import Settings
from ..pbs import paths
from ..system.errors import JobError, NotNow
from ..system.hints import Any, Callable, Optional
from .records import Record, Records, new_record
from .steps.fence import Fence

# How long the server may take to send the rest of a job, after the begin hook has run.
ARRIVAL_SECONDS = 120


class Cleaner:
    def __init__(
        self, records: Records, settings: Settings, mom_priv: str, log: Callable[[str, str], None]
    ) -> None:
        self.records, self.settings, self.mom_priv, self.log = records, settings, mom_priv, log
        self.this_run = new_record("")

    def release(self, job: str, asks_driver: bool = True) -> None:
        """Kills what is left of a job that has ended. The caller holds that job's lock.

        What cannot be undone now stays on record, for the next period.
        """
        record = self.records.get(job) or new_record(job)
        is_this_boot = record.boot == self.this_run.boot
        problems = [self._attempt(job, lambda: _stop_mps(record))] if record.mps_folder else []
        unkilled = self._attempt(job, lambda: Fence(self.records.folder, job).remove(is_this_boot))
        if record.earlier_modes and is_this_boot:  # A reboot resets modes.
            problems += [self._restore(record) if asks_driver else "its mode is not restored yet"]
        left_undone = "; ".join(filter(None, [unkilled, *problems]))
        if not left_undone:
            self.records.remove(job)
            return
        modes = (self.records.get(job) or record).earlier_modes
        self.records.change(
            job,
            has_ended=not unkilled,
            is_suspended=False,
            left_undone=left_undone,
            withheld=[*(record.gpus if unkilled else ()), *modes],
        )

    def restore(self, record: Record) -> bool:
        return not (record.earlier_modes and self._restore(record))

    def _restore(self, record: Record) -> str:
        from .steps import compute_mode

        records, settings = self.records, self.settings
        return self._attempt(record.job, lambda: compute_mode.restore(record, records, settings))

    def _attempt(self, job: str, action: Callable[[], None]) -> str:
        """Gives what went wrong, if anything."""
        try:
            action()
        except JobError as error:
            self.log(job, f"{error}; it will be tried again")
            return str(error)
        return ""

    def repair(self, listed: Optional[Any] = None, is_startup: bool = False) -> None:
        """Cleans up after jobs whose end the hook has missed.

        `listed` are the MoM's jobs, which only a periodic run is told. Any other run holds up the
        MoM and has one proof less, so it kills nothing.
        """
        give_up = time.monotonic() + self.settings.timeout
        for job in self.records.jobs():
            if time.monotonic() > give_up:
                return
            if not self._has_gone(job, listed, is_startup):
                if listed is not None:
                    self._catch_up_on_mode(job)
                continue
            try:
                with self.records.job_locked(job, 0):
                    may_go = listed is not None or Fence(self.records.folder, job).is_empty()
                    # Again, because the job may have come back before the lock was ours.
                    if may_go and self._has_gone(job, listed, is_startup):
                        self.log(job, "cleaning up after a job that has gone")
                        self.release(job, asks_driver=listed is not None or is_startup)
            except NotNow:  # Another run of the hook is at work on this job.
                continue

    def _catch_up_on_mode(self, job: str) -> None:
        """The driver may have failed when the job was suspended, or when it was resumed."""

        def change() -> None:
            from .steps import compute_mode

            with self.records.job_locked(job, 0):
                record = self.records.get(job)
                if not (record and _has_wrong_mode(record)):
                    return
                if record.is_suspended:
                    compute_mode.restore(record, self.records, self.settings)
                else:
                    compute_mode.apply(record.mode, record, self.records, self.settings)
                    self.records.change(job, mode_is_due=False)

        record = self.records.get(job)
        if record and _has_wrong_mode(record):
            self._attempt(job, change)

    def _has_gone(self, job: str, listed: Optional[Any], is_startup: bool) -> bool:
        """The proof is that the MoM has no file of the job now. Its list can only speak against
        that, since it was made when this run started, and lacks jobs that were arriving."""
        record = self.records.get(job)
        if record and (record.boot != self.this_run.boot or record.has_ended):
            return True
        if job in (listed or ()) or os.path.exists(paths.job_file(self.mom_priv, job)):
            return False
        ticks = self.this_run.started - (record.started if record else 0)
        if ticks <= 0 and listed is not None:  # On its other hosts, a job has no file at first.
            return False
        if not os.path.exists(paths.job_file(self.mom_priv, job, "TK")):
            return True
        if os.path.exists(Fence(self.records.folder, job).path):  # It did arrive.
            return is_startup
        # A server that dies while it sends a job leaves it half arrived for good.
        return ticks > ARRIVAL_SECONDS * os.sysconf("SC_CLK_TCK")


def _has_wrong_mode(record: Record) -> bool:
    return bool(record.earlier_modes) if record.is_suspended else record.mode_is_due


def _stop_mps(record: Record) -> None:
    from .steps import mps

    mps.stop(record)
