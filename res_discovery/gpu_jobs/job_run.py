"""What every event of the host's job hook starts from."""

import os

from ..config.schema import Settings
from ..pbs import exec_vnode, paths
from ..system.errors import NotNow
from ..system.hints import Any, Dict, List, Tuple
from ..system.locks import Lock
from ..system.text import printable
from . import job_settings
from .cleaning import Cleaner
from .records import Record, Records

# How long a launch or an end waits for another run of the same job. The MoM seldom waits for them.
PATIENT_SECONDS = 20
# Two of a job's substates. OpenPBS 20 has no names for them, and gives a hook 0 for each.
PRERUN, SUSPENDED = 41, 43


def asked(job: Any, name: str) -> Any:
    return getattr(job.Resource_List, name, None)


class JobRun:
    def __init__(self, pbs: Any) -> None:
        self.pbs, self.event = pbs, pbs.event()
        self.node, mom_priv = str(pbs.get_local_nodename()), paths.mom_priv(pbs.pbs_conf)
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
        hosts = str(job.exec_host2)  # A MoM is not sent `exec_host`.
        first = exec_vnode.host_names(hosts)[:1] if job.in_ms_mom() else []
        return str(job.exec_vnode), hosts, [self.node, os.uname().nodename, *first]

    def is_first_host(self, job: Any) -> bool:
        """At a begin, `in_ms_mom` is False on a first host that still has the job's last try."""
        _, hosts, own_names = self.where(job)
        return bool(job.in_ms_mom()) or exec_vnode.is_first_host(hosts, own_names)

    def gpus_here(self, job: Any) -> Dict[str, int]:
        """Gives how many GPUs the job has asked for on this host, by counter."""
        return exec_vnode.counts(exec_vnode.terms_here(*self.where(job)), self.settings.counters())

    def has_gpus_elsewhere(self, job: Any) -> bool:
        in_all = exec_vnode.gpus_in_all(str(job.exec_vnode), self.settings.gpu.pools)
        return in_all > sum(self.gpus_here(job).values())

    def others(self, record: Record) -> List[Record]:
        return [r for r in self.records.all() if r.job != record.job and r.boot == record.boot]

    def require_own_gpus(self, record: Record) -> None:
        """Raise NotNow if release 1 has lent this suspended job's GPUs, and they are not back."""
        if not (record.is_assigned and record.is_suspended):
            return
        for other in self.others(record):
            if not other.is_suspended and set(record.gpus) & set(other.held_gpus()):
                raise NotNow(f"job {other.job} has its GPUs")

    def set_mode(self, record: Record, seconds: float) -> None:
        from .steps import compute_mode

        settings = self.settings.with_value(Settings.timeout, seconds)
        compute_mode.apply(record.mode, record, self.records, settings)
        self.log(record.job, f"compute mode {record.mode} on {', '.join(record.gpus)}")

    def explain(self, job: Any, error: object) -> str:
        self.log(job.id, f"refused: {error}")
        return printable(f"res-discovery: job {job.id} cannot start on {self.node}: {error}")
