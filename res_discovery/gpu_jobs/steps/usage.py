"""With `gpu.usage`: records in `resources_used` which GPUs a job had, and what they did.

It keeps files of its own, apart from the records, so that no failure here can touch a job.
"""

import os
import time

from ...host.live import Host
from ...model.gpus import Reading
from ...system import supervisor
from ...system.errors import NotNow, ProbeError
from ...system.files import load, save
from ...system.hints import Any, Dict, List, NamedTuple, Optional, Tuple
from ...system.locks import Lock, ProbeLock
from .. import host_state
from ..job_run import SUBSTATE_SUSPENDED, Job, JobRun
from ..records import jobs_with_a_file

# For a reading while the MoM or a job waits. A helper's grace and its end keep this under 1 s.
BRIEF_SECONDS = 0.5
_LOCK_SECONDS = 0.2
_SUFFIX = ".usage"
_SILENCE = "silent_for_usage"
_JOULES_A_WATT_HOUR = 3600

# The time of a reading, with the card's energy counter and its power.
_Meter = Tuple[float, Optional[float], Optional[float]]
Readings = Dict[str, Reading]


class Tally(NamedTuple):
    """The sum of the readings of one job's GPUs on this host. It is stored by its fields' names."""

    boot: Optional[str]
    run: int  # PBS's `run_version`.
    gpus: List[str]
    # When the hook started that last began, suspended or resumed the job, in clock ticks.
    changed: int
    is_paused: bool = False
    # Whether the job has GPUs on other hosts, and this is its first.
    adds_up_others: bool = False
    is_on_a_later_host: bool = False
    # For each GPU: the sum and the number of its samples of use, and its peak of memory.
    busy: Dict[str, Tuple[int, int]] = {}
    peaks: Dict[str, float] = {}
    meters: Dict[str, _Meter] = {}
    joules: Optional[float] = None
    faults: List[str] = []

    def _own(self, readings: Readings) -> Readings:
        return {gpu: readings[gpu] for gpu in self.gpus if gpu in readings}

    def metered(self, readings: Readings, now: float) -> "Tally":
        """Add the energy since each GPU's last reading, and its faults."""
        joules = self.joules
        meters = dict(self.meters)
        faults = list(self.faults)
        for gpu, reading in self._own(readings).items():
            faults += [fault for fault in reading.faults if fault not in faults]
            if reading.shares_meter is not None and reading.shares_meter not in self.gpus:
                continue
            if reading.joules is None and reading.watts is None:
                continue
            meters[gpu] = (now, reading.joules, reading.watts)
            used = _energy(self.meters.get(gpu), meters[gpu])
            if used is not None:
                joules = (joules or 0) + used
        return self._replace(joules=joules, meters=meters, faults=faults)

    def sampled(self, readings: Readings) -> "Tally":
        """Add a period's sample. As a job starts or ends, its GPUs are not at its work."""
        busy = dict(self.busy)
        peaks = dict(self.peaks)
        for gpu, reading in self._own(readings).items():
            if reading.busy_percent is not None:
                total, samples = busy.get(gpu, (0, 0))
                busy[gpu] = (total + reading.busy_percent, samples + 1)
            if reading.memory_percent is not None:
                peaks[gpu] = max(reading.memory_percent, peaks.get(gpu, 0))
        return self._replace(busy=busy, peaks=peaks)

    def paused(self) -> "Tally":
        return self._replace(is_paused=True, meters={})

    def resumed(self) -> "Tally":
        return self._replace(is_paused=False)

    def figures(self, host: str) -> Dict[str, object]:
        """Return the values for `resources_used`. What was not measured is left out."""
        numbers = self._numbers()
        figures: Dict[str, object] = dict(numbers)
        if self.adds_up_others:  # PBS takes the other hosts' values only for names that this has.
            figures.update(gpu_ids={}, gpu_faults={}, gpu_use={})
        if self.gpus:  # A MIG slice is named by a list, with a UUID for each compute instance.
            figures["gpu_ids"] = {host: ",".join(self.gpus).split(",")}
        if self.faults:
            figures["gpu_faults"] = {host: self.faults}
        if numbers and (self.adds_up_others or self.is_on_a_later_host):
            figures["gpu_use"] = {host: numbers}
        return figures

    def _numbers(self) -> Dict[str, float]:
        numbers: Dict[str, float] = {}
        if self.busy:
            numbers["gpupercent"] = round(sum(total / count for total, count in self.busy.values()))
        if self.peaks:
            numbers["gpumemmaxpercent"] = round(sum(self.peaks.values()))
        if self.joules is not None:
            numbers["gpupowerusage"] = round(self.joules / _JOULES_A_WATT_HOUR, 4)
        return numbers


def _energy(earlier: Optional[_Meter], later: _Meter) -> Optional[float]:
    """Return the joules by the counter, or by the power if that is missing or has restarted."""
    if earlier is None:
        return None
    start, first_count, first_watts = earlier
    end, last_count, last_watts = later
    if first_count is not None and last_count is not None and last_count >= first_count:
        return last_count - first_count
    if first_watts is None or last_watts is None:
        return None
    return (first_watts + last_watts) / 2 * (end - start)


class Usage:
    """Keeps the tallies of a host's jobs, and sets each job's `resources_used` from its own."""

    def __init__(self, run: JobRun) -> None:
        self.run = run

    def on_event(self) -> None:
        pbs = self.run.pbs
        kind = self.run.event.type
        if kind == pbs.EXECHOST_PERIODIC:
            self.period()
        elif kind == pbs.EXECJOB_BEGIN:
            self.begin(Job(self.run))
        elif kind == pbs.EXECJOB_POSTSUSPEND:
            self.pause(Job(self.run))
        elif kind == pbs.EXECJOB_PRERESUME:
            self.resume(Job(self.run))
        elif kind == pbs.EXECJOB_EPILOGUE:  # It is the last event whose values reach the server.
            self.pause(Job(self.run))
            self.end(Job(self.run))
        elif kind in (pbs.EXECJOB_END, pbs.EXECJOB_ABORT):
            self.end(Job(self.run))

    def begin(self, job: Job) -> None:
        self.forget(job.id)
        settings = self.run.settings
        if not (settings.gpu.usage and settings.is_active()):
            return
        adds_up_others = job.is_led_here() and job.has_gpus_elsewhere()
        if not (job.gpus_here() or adds_up_others):
            return
        tally = Tally(
            boot=self.run.boot,
            run=job.run_version(),
            gpus=self._gpus_of(job),
            changed=self.run.started,
            adds_up_others=adds_up_others,
            is_on_a_later_host=not job.is_led_here(),
        )
        readings = self._read_briefly(tally.gpus)
        self._keep(job.in_pbs, tally.metered(readings, time.monotonic()))

    def _gpus_of(self, job: Job) -> List[str]:
        if not job.gpus_here():
            return []
        if not self.run.settings.gpu.assign:
            return job.gpus_from_cgroups_hook()
        record = self.run.records.get(job.id)
        return record.gpus if record else []

    def pause(self, job: Job) -> None:
        tally = self._get(job.id)
        if tally and not tally.is_paused:
            self._meter_and_switch(job, tally, pauses=True)

    def resume(self, job: Job) -> None:
        tally = self._get(job.id)
        if tally and tally.is_paused:
            self._meter_and_switch(job, tally, pauses=False)

    def _meter_and_switch(self, job: Job, tally: Tally, pauses: bool) -> None:
        readings = self._read_briefly(tally.gpus)
        now = time.monotonic()
        with self._lock():
            tally = self._get(job.id) or tally  # A period may have added to it meanwhile.
            tally = tally.metered(readings, now)._replace(changed=self.run.started)
            self._keep(job.in_pbs, tally.paused() if pauses else tally.resumed())

    def end(self, job: Job) -> None:
        with self._lock():
            tally = self._get(job.id)
            if tally is None or not job.is_before(tally.run):
                self.forget(job.id)

    def period(self) -> None:
        """Sample the GPUs of all running jobs at once, and drop the tallies of departed jobs."""
        listed = self.run.listed_jobs
        job_ids = jobs_with_a_file(self.run.folder, _SUFFIX)
        running = []
        gpus = []
        for job_id in job_ids:
            tally = self._get(job_id)
            if tally and job_id in listed and _is_running(listed[job_id], tally):
                running.append(job_id)
                gpus += tally.gpus
        readings = self._read_at_leisure(gpus)
        now = time.monotonic()
        with self._lock():
            for job_id in job_ids:
                tally = self._get(job_id)
                if tally is None:
                    self.forget(job_id)
                elif tally.changed >= self.run.started:  # The MoM's list is older than it.
                    continue
                elif job_id in running:
                    self._keep(
                        listed[job_id], tally.resumed().metered(readings, now).sampled(readings)
                    )
                elif job_id in listed:
                    self._keep(listed[job_id], tally.paused())
                elif self.run.mom_has_dropped(job_id, last_seen=tally.changed):
                    self.forget(job_id)

    # The driver.

    def _read_briefly(self, gpus: List[str]) -> Readings:
        """Read while a job waits. After a time-out, none does until a period has had an answer."""
        if not gpus:
            return {}
        folder = self.run.folder
        try:
            return host_state.ask_driver(lambda: self._read(gpus), folder, BRIEF_SECONDS, _SILENCE)
        except NotNow:
            return {}

    def _read_at_leisure(self, gpus: List[str]) -> Readings:
        if not gpus:
            return {}
        deadline = time.monotonic() + self.run.settings.timeout

        def read_alone() -> Readings:
            with ProbeLock(self.run.folder, "readings", deadline):
                return self._read(gpus)

        (readings,) = supervisor.run_tasks([read_alone], deadline)
        if not readings or isinstance(readings, supervisor.Unfinished):
            return {}  # The discovery hook reports a driver that is in trouble.
        host_state.end_silence(self.run.folder, _SILENCE)
        return readings

    def _read(self, gpus: List[str]) -> Readings:
        from ...probes.gpu import readings

        try:
            return readings.take(Host(), self.run.settings, gpus)
        except ProbeError:
            return {}

    # The tallies' files.

    def _lock(self) -> Lock:
        return self.run.records.lock("usage", _LOCK_SECONDS)

    def _path(self, job_id: str) -> str:
        return f"{self.run.folder}/{job_id}{_SUFFIX}"

    def _get(self, job_id: str) -> Optional[Tally]:
        stored = load(self._path(job_id))
        if not isinstance(stored, dict) or stored["boot"] != self.run.boot:
            return None
        return Tally(**{name: stored[name] for name in Tally._fields if name in stored})

    def _keep(self, pbs_job: Any, tally: Tally) -> None:
        """Store the tally, and set those of its figures that none of the site's own hooks sets."""
        import json

        save(self._path(pbs_job.id), dict(tally._asdict()))
        for name, value in tally.figures(self.run.node).items():
            if name not in self.run.usage_names:
                continue
            if isinstance(value, dict):
                value = json.dumps(value, separators=(",", ":"))
            pbs_job.resources_used[name] = value

    def forget(self, job_id: str) -> None:
        try:
            os.unlink(self._path(job_id))
        except FileNotFoundError:
            pass


def _is_running(pbs_job: Any, tally: Tally) -> bool:
    """Go by PBS's word where it gives one, as it can suspend or resume a job without the hook."""
    if pbs_job.substate:
        return bool(pbs_job.substate < SUBSTATE_SUSPENDED)
    return not tally.is_paused
