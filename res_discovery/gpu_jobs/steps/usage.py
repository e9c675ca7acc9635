"""With `gpu.usage`, this records in `resources_used` which GPUs a job had, and what they did.

It keeps files of its own, apart from the records, so that no failure here can touch a job.
"""

import contextlib
import os
import time

from ...host.live import Host
from ...model.gpus import Reading
from ...pbs import paths
from ...system import supervisor
from ...system.errors import NotNow, ProbeError
from ...system.files import load, save
from ...system.hints import Any, Dict, List, Optional
from ...system.locks import Lock, ProbeLock
from .. import driver
from ..cleaning import ARRIVAL_SECONDS
from ..job_run import SUSPENDED, JobRun
from ..records import LOCK_SECONDS
from ..tally import Tally

# For a reading while the MoM or a job waits. A helper's grace and its end keep this under 1 s.
BRIEF_SECONDS = 0.5
_SUFFIX, _SILENT = ".usage", "silent_for_usage"


class Usage(JobRun):
    def __init__(self, pbs: Any, names: List[str]) -> None:
        """`names` leaves out those that the site's own hooks set."""
        super().__init__(pbs)
        self.names, self.this_run = names, self.cleaner.this_run

    def begin(self, job: Any) -> None:
        self.forget(job.id)
        wanted = sum(self.gpus_here(job).values())
        adds_up_others = job.in_ms_mom() and self.has_gpus_elsewhere(job)
        if not (
            self.settings.gpu.usage and self.settings.is_active() and (wanted or adds_up_others)
        ):
            return
        gpus = self.given_to(job, wanted) if wanted else []
        tally = Tally(self.this_run.boot, int(job.run_version or 0), gpus, self.this_run.started)
        tally = tally._replace(
            adds_up_others=bool(adds_up_others), is_on_a_later_host=not job.in_ms_mom()
        )
        self.keep(job, tally.metered(self.read_briefly(gpus), time.monotonic()))

    def given_to(self, job: Any, count: int) -> List[str]:
        record = self.records.get(job.id)
        if self.settings.gpu.assign:
            return record.gpus if record else []
        from .. import cgroups_record

        home = paths.mom_home(self.pbs.pbs_conf)
        return cgroups_record.job_gpus(home, job.id, str(job.exec_vnode), count)

    def switch(self, job: Any, runs: bool) -> None:
        """Takes a reading as the job resumes, or as it is suspended or ends."""
        tally = self.get(job.id)
        if tally and tally.is_paused == runs:
            readings, now = self.read_briefly(tally.gpus), time.monotonic()
            with self.tallies_locked():
                tally = (self.get(job.id) or tally).metered(readings, now)
                tally = tally._replace(is_paused=False, changed=self.this_run.started)
                self.keep(job, tally if runs else tally.paused())

    def finish(self, job: Any) -> None:
        """The epilogue is the last event whose values reach the server."""
        self.switch(job, runs=False)
        self.end(job)

    def end(self, job: Any) -> None:
        """PBS runs this in the background, so the job's next try may have begun here already."""
        with self.tallies_locked():
            tally = self.get(job.id)
            if not (tally and tally.run > int(job.run_version or tally.run)):
                self.forget(job.id)

    def period(self, listed: Any) -> None:
        names = (name for name in os.listdir(self.records.folder) if name.endswith(_SUFFIX))
        jobs = [name[: -len(_SUFFIX)] for name in names]
        running = [job for job in jobs if job in listed and self.is_running(listed[job])]
        gpus = [gpu for tally in filter(None, map(self.get, running)) for gpu in tally.gpus]
        readings, now = self.read_at_leisure(gpus), time.monotonic()
        with self.tallies_locked():
            for job in jobs:
                tally = self.get(job)
                if tally and tally.changed >= self.this_run.started:  # The list is older than it.
                    continue
                if tally and job in running:
                    tally = tally._replace(is_paused=False).metered(readings, now)
                    self.keep(listed[job], tally.sampled(readings))
                elif tally and job in listed:
                    self.keep(listed[job], tally.paused())
                elif not (tally and self.is_known_to_the_mom(job, tally)):
                    self.forget(job)

    def is_running(self, job: Any) -> bool:
        """PBS can suspend or resume a job without the hook, so any word of its own counts."""
        tally = self.get(job.id)
        return bool(job.substate < SUSPENDED if job.substate else tally and not tally.is_paused)

    def is_known_to_the_mom(self, job: str, tally: Tally) -> bool:
        """A job whose sending was cut short stays half arrived for good, and does not count."""
        mom_priv = self.cleaner.mom_priv
        if os.path.exists(paths.job_file(mom_priv, job)):
            return True
        seconds = (self.this_run.started - tally.changed) / os.sysconf("SC_CLK_TCK")
        is_arriving = os.path.exists(paths.job_file(mom_priv, job, "TK"))
        return is_arriving and seconds <= ARRIVAL_SECONDS

    def read_briefly(self, gpus: List[str]) -> Dict[str, Reading]:
        """After one time-out, no job waits again until a period has had an answer."""
        try:
            ask, folder = driver.ask, self.records.folder
            return (
                self.unpack(ask(lambda: self.take(gpus), folder, BRIEF_SECONDS, _SILENT))
                if gpus
                else {}
            )
        except NotNow:
            return {}

    def read_at_leisure(self, gpus: List[str]) -> Dict[str, Reading]:
        deadline = time.monotonic() + self.settings.timeout

        def alone() -> Any:
            with ProbeLock(self.records.folder, "readings", deadline):
                return self.take(gpus)

        (answer,) = supervisor.run_tasks([alone], deadline) if gpus else [{}]
        if not answer or isinstance(answer, supervisor.Unfinished):
            return {}  # Discovery reports a driver that is in trouble.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{self.records.folder}/{_SILENT}")
        return self.unpack(answer)

    def take(self, gpus: List[str]) -> Dict[str, Any]:
        from ...probes.gpu import readings

        try:
            return {
                k: tuple(each) for k, each in readings.take(Host(), self.settings, gpus).items()
            }
        except ProbeError:
            return {}

    def unpack(self, answer: Dict[str, Any]) -> Dict[str, Reading]:
        return {gpu: Reading(*fields) for gpu, fields in answer.items()}

    def tallies_locked(self) -> Lock:
        return self.records.job_locked("usage", LOCK_SECONDS / 10)

    def get(self, job: str) -> Optional[Tally]:
        stored = load(f"{self.records.folder}/{job}{_SUFFIX}")
        if not isinstance(stored, dict) or stored["boot"] != self.this_run.boot:
            return None
        return Tally(**{key: stored[key] for key in Tally._fields if key in stored})

    def keep(self, job: Any, tally: Tally) -> None:
        import json

        save(f"{self.records.folder}/{job.id}{_SUFFIX}", dict(tally._asdict()))
        for name, value in tally.figures(self.node).items():
            if name in self.names:
                text = isinstance(value, dict) and json.dumps(value, separators=(",", ":"))
                job.resources_used[name] = text or value

    def forget(self, job: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{self.records.folder}/{job}{_SUFFIX}")
