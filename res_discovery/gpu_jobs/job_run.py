"""What each event of the job hook works with: the run, its job, a task, and the base of a step."""

import os

from .. import BUILD
from ..config.file import Config, read_config_file
from ..config.schema import Settings
from ..host.live import Host
from ..pbs import exec_vnode, host_name, paths
from ..system import packing, processes
from ..system.errors import ConfigError, JobError
from ..system.files import load, save
from ..system.hints import Any, Callable, Dict, List, NamedTuple, Optional, Sequence
from ..system.text import printable
from . import cgroups_hook
from .host_state import Offered
from .records import Record, Records, fence_file

# How long the server may take to send the rest of a job, after the begin hook has run.
ARRIVAL_SECONDS = 120
# How long a run waits for another run of the same job: while the MoM waits too, and otherwise.
BRIEF_LOCK_SECONDS = 0.5
PATIENT_LOCK_SECONDS = 20
# Two of a job's substates. OpenPBS 20 has no names for them, and gives a hook 0 for each.
SUBSTATE_PRERUN = 41
SUBSTATE_SUSPENDED = 43


class JobRun:
    """One run of the job hook. `usage_names` are those of `resources_used` that it may set."""

    def __init__(self, pbs: Any, usage_names: Sequence[str]) -> None:
        self.pbs = pbs
        self.event = pbs.event()
        self.usage_names = usage_names
        self.node = str(pbs.get_local_nodename())
        self.mom_priv = paths.mom_priv(pbs.pbs_conf)
        self.records = Records(self.mom_priv, self.node)
        self.folder = self.records.folder
        self.settings = self._effective_settings()
        self.boot = Host().boot_id()
        this_process = processes.describe(os.getpid())
        self.started = this_process.started if this_process else 0  # In clock ticks since boot.
        self.is_startup: bool = self.event.type == pbs.EXECHOST_STARTUP
        self.is_periodic: bool = self.event.type == pbs.EXECHOST_PERIODIC
        # The MoM's jobs as this run started, by id. Only a periodic run is told them.
        self.listed_jobs: Dict[str, Any] = {}
        if self.is_periodic:
            self.listed_jobs = self.event.job_list or {}

    def _effective_settings(self) -> Settings:
        settings = _discovery_settings(self.mom_priv, self.node, self.folder)
        if not settings.is_active():
            return settings.without_assigning()
        if settings.gpu.assign and cgroups_hook.gives_gpus(self.mom_priv, self.node, self.folder):
            return settings.without_assigning()
        return settings

    def log(self, job_id: str, line: str) -> None:
        self.pbs.logmsg(self.pbs.LOG_WARNING, printable(f"res_discovery_gpu: {job_id}: {line}"))

    def log_retry(self, job_id: str, error: JobError) -> None:
        self.log(job_id, f"{error}; it will be tried again")

    def new_record(self, job_id: str) -> Record:
        return Record(job_id, self.boot, self.started)

    def mom_has_dropped(self, job_id: str, last_seen: int) -> bool:
        """Say whether a job has left this host. `last_seen` is when its last hook started.

        The proof is that the MoM has no file of the job. Its list can only speak against that,
        since it was made when this run started, and lacks jobs that were arriving.
        """
        if job_id in self.listed_jobs or os.path.exists(paths.job_file(self.mom_priv, job_id)):
            return False
        seconds_unseen = (self.started - last_seen) / os.sysconf("SC_CLK_TCK")
        if self.is_periodic and seconds_unseen <= 0:
            return False  # On its other hosts, a job has no file at first.
        if not os.path.exists(paths.job_file(self.mom_priv, job_id, "TK")):
            return True
        if os.path.exists(fence_file(self.folder, job_id)):  # It did arrive.
            return self.is_startup
        # A server that dies while it sends a job leaves it half arrived for good.
        return seconds_unseen > ARRIVAL_SECONDS


def _discovery_settings(mom_priv: str, node: str, folder: str) -> Settings:
    """Return the discovery hook's settings. They are cached, or each job would pay for parsing.

    Under an invalid config the last good one stands, so that jobs stay fenced in.
    """
    path = folder + "/settings"
    last_good = _read_cached_settings(path, node)
    name = host_name.last_used(mom_priv, node)
    try:
        config = read_config_file(paths.hook_file(mom_priv, "CF"))
        if (config, name, BUILD) == (last_good.config, last_good.host, last_good.build):
            return Settings(packing.unpack(last_good.packed_values))
        settings = Config(config).for_host(name)
    except ConfigError:  # The discovery hook reports that.
        # It is parsed again at each event, since another build may have packed the values.
        return Config(last_good.config).for_host(last_good.host)
    save(path, ((config, name, BUILD), packing.pack(settings.values)))
    return settings


class _CachedSettings(NamedTuple):
    config: bytes
    host: str
    build: Optional[str] = None
    packed_values: bytes = b""


def _read_cached_settings(path: str, node: str) -> _CachedSettings:
    stored = load(path)
    if not isinstance(stored, tuple):
        return _CachedSettings(b"{}", node)
    source, packed_values = stored
    if len(source) == 2:  # Release 1.1.0 stored only the config and its build.
        return _CachedSettings(source[0], node)
    config, host, build = source
    return _CachedSettings(config, host, build, packed_values)


class Job:
    """The event's job, as this host sees it. `in_pbs` is PBS's own object."""

    def __init__(self, run: JobRun) -> None:
        self._run = run
        self.in_pbs = run.event.job
        self.id: str = self.in_pbs.id

    def asked(self, resource: str) -> Any:
        """Return the job's request for a job-wide resource, or None."""
        return getattr(self.in_pbs.Resource_List, resource, None)

    def exec_vnode(self) -> str:
        return str(self.in_pbs.exec_vnode)

    def exec_host(self) -> str:
        return str(self.in_pbs.exec_host2)  # A MoM is not sent `exec_host`.

    def run_version(self) -> int:
        """Return the number of this try of the job, or 0 if that is not known."""
        return int(self.in_pbs.run_version or 0)

    def is_before(self, run_version: int) -> bool:
        """Say whether this event is of an earlier try than that one.

        PBS runs a job's end hooks in the background, so its next try may have begun here already.
        """
        return 0 < self.run_version() < run_version

    def is_led_here(self) -> bool:
        """Say whether PBS takes this for the job's first host. Only that one can alter the job."""
        return bool(self.in_pbs.in_ms_mom())

    def is_first_host(self) -> bool:
        """Say whether it is, even where PBS denies it: at a begin, with the last try still here."""
        return self.is_led_here() or exec_vnode.is_first_host(self.exec_host(), self._own_names())

    def is_first_task(self) -> bool:
        """Say whether this launch is that of the job's script."""
        if not self.is_led_here():
            return False
        if self.in_pbs.substate:
            return bool(self.in_pbs.substate == SUBSTATE_PRERUN)
        return not self.in_pbs.session_id

    def _own_names(self) -> List[str]:
        """List the names that this host may have among the job's."""
        names = [self._run.node, os.uname().nodename]
        if self.is_led_here():
            names += exec_vnode.host_names(self.exec_host())[:1]
        return names

    def terms_here(self) -> List[str]:
        """Return what the job's chunks on this host ask for, such as `ncpus=4`."""
        return exec_vnode.terms_here(self.exec_vnode(), self.exec_host(), self._own_names())

    def gpus_here(self) -> Dict[str, int]:
        """Return how many GPUs the job has asked for on this host, by counter."""
        return exec_vnode.counts(self.terms_here(), self._run.settings.counters())

    def has_gpus_elsewhere(self) -> bool:
        in_all = exec_vnode.gpus_in_all(self.exec_vnode(), self._run.settings.gpu.pools)
        return in_all > sum(self.gpus_here().values())

    def gpus_from_cgroups_hook(self) -> List[str]:
        """Return the GPUs that a cgroups hook has given the job here. Raises JobError."""
        home = paths.mom_home(self._run.pbs.pbs_conf)
        count = sum(self.gpus_here().values())
        return cgroups_hook.job_gpus(home, self.id, self.exec_vnode(), count)

    def do_not_count_this_try(self) -> None:
        """Take one off the job's `run_count`, since PBS holds a job after 21 tries."""
        self.in_pbs.run_count = max(int(self.in_pbs.run_count or 1) - 1, 0)

    def log_refusal(self, error: JobError) -> str:
        """Log why the job cannot start, and return the message for its owner."""
        self._run.log(self.id, f"refused: {error}")
        return printable(f"res-discovery: job {self.id} cannot start on {self._run.node}: {error}")


class Task:
    """A process that PBS is launching for a job. The hook runs as its child."""

    def __init__(self, job: Job, record: Record, event: Any, can_set_variables: bool) -> None:
        self.job = job
        self.record = record
        self._event = event
        # It cannot where PBS must get no answer from the hook. See `task_text`.
        self.can_set_variables = can_set_variables
        self.is_fenced = False
        self._pid: Optional[int] = None

    def pid(self) -> int:
        """Return the task's process. Raises JobError if the MoM has killed it."""
        if self._pid is None:
            parent = processes.describe(os.getppid())
            # The hook's parent is then init, which is the parent of everything.
            if parent is None or parent.started < self.record.started:
                raise JobError("its task was killed while it started")
            self._pid = parent.pid
        return self._pid

    def require_variables(self) -> None:
        """Raise JobError if the task would start without our variables."""
        if not self.can_set_variables:
            raise JobError(
                "PBS would damage an argument or a variable of this task, such as one that has a "
                "line break or is not UTF-8; put it in a script"
            )

    def has_variable(self, name: str) -> bool:
        return name in self._event.env

    def set_variable(self, name: str, value: Optional[str]) -> None:
        """Set a variable of the task. None removes it."""
        if value is not None:
            self._event.env[name] = value.replace(",", "\\,")  # PBS would split it there.
        elif self.has_variable(name):
            self._event.env[name] = None


class Step:
    """One thing that is done for a job with a record. A step overrides the methods that it needs.

    Raising NotNow requeues a job that is starting, and raising another JobError refuses it.
    """

    def __init__(self, run: JobRun) -> None:
        self.run = run

    def plan(self, job: Job, record: Record, offered: List[Offered]) -> Record:
        """Return the new record with what the job is to have. `offered` are the host's GPUs."""
        return record

    def begin(self, job: Job, record: Record) -> None:
        """Act on the plan, which has been stored. The MoM waits for this."""

    def launch(self, task: Task) -> None:
        """Set up each of the job's tasks on this host."""

    def attach(self, record: Record, pid: int, admits: Callable[[int], bool]) -> None:
        """Set up a process that `pbs_attach` brings in, and each descendant that `admits` takes."""

    def suspend(self, record: Record) -> None:
        """Make the job's GPUs fit for others, to whom a cgroups hook may give them."""

    def resume(self, record: Record) -> None:
        """Take back the GPUs after that."""

    def period(self, record: Record) -> None:
        """Catch up on what has failed earlier, for a job that is still here."""

    def end(self, record: Record, may_wait_for_driver: bool) -> None:
        """Undo the step. After a JobError, this is called again in each period."""


class CannotKill(JobError):
    """From a step's `end`: the job may still have processes, so it keeps all its GPUs."""


class Postponed(JobError):
    """From a step's `end`: nothing has failed, but the work would have to wait for the driver."""
