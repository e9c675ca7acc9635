"""A job's begin, which gives it GPUs or puts it off, and its end, which takes them back."""

import time

from ..pbs import exec_vnode, host_name, paths
from ..system.errors import JobError, NotNow
from ..system.hints import Any, Dict, List
from ..system.text import printable
from . import allocate, assignable, gpu_files, limits, refusals
from .job_run import JobRun, asked
from .records import LOCK_SECONDS, CannotRecord, Record, new_record
from .steps import variables

# Slows PBS's tries where the host cannot stop offering what the job has asked for.
PAUSE_SECONDS = 0.25


def _forgive(job: Any) -> None:
    """PBS holds a job after 21 tries. This one does not count."""
    job.run_count = max(int(job.run_count or 1) - 1, 0)


class StartAndEnd(JobRun):
    def begin(self, job: Any) -> None:
        wanted = self.gpus_here(job)
        needs_a_fence = self.settings.gpu.assign and (wanted or gpu_files.of_all_gpus())
        if not (needs_a_fence or asked(job, "gpu_cmode") or asked(job, "gpu_mps")):
            return
        try:
            if needs_a_fence:
                limits.require_room_for_the_hook(job, exec_vnode.terms_here(*self.where(job)))
        except JobError as error:
            self.refuse_now(job, error)
        try:
            with self.locked(job):
                self.prepare(job, wanted)
        except NotNow as error:
            if wanted or not isinstance(error, CannotRecord):
                self.put_off(job, error)
            self.log(job.id, f"not kept from other jobs' GPUs: {error}")

    def fresh_record(self, job: Any) -> Record:
        """That the MoM begins this job proves that an earlier try of it here has ended."""
        record = new_record(job.id)._replace(
            user=str(job.euser), group=str(job.egroup), run=int(job.run_version or 0)
        )
        left = self.records.get(job.id)
        if not (left and left.left_undone):  # The MoM must not wait again for what would not die.
            self.cleaner.release(job.id, asks_driver=False)
            left = self.records.get(job.id)
        if left and left.gpus and not left.has_ended:
            raise NotNow("processes of its last run here cannot be killed")
        if left and left.boot == record.boot:
            return record._replace(
                earlier_modes=left.earlier_modes, made_persistent=left.made_persistent
            )
        return record

    def prepare(self, job: Any, wanted: Dict[str, int]) -> None:
        record = self.fresh_record(job)
        try:
            record = self.with_gpus(job, record, wanted)
            if record.mode:
                self.set_mode_at_begin(job, record)
        except NotNow:
            self.cleaner.release(job.id, asks_driver=False)
            raise
        except JobError as error:
            self.cleaner.release(job.id)
            if not job.in_ms_mom():
                self.refuse_now(job, error)
            # PBS shows the owner no reason for a refusal now, but does at launch.
            left = self.records.get(job.id) or record._replace(earlier_modes={}, gpus=[])
            self.records.put(left._replace(refusal=str(error), has_ended=False))

    def set_mode_at_begin(self, job: Any, record: Record) -> None:
        """The MoM waits for this hook, but not for the launch of a job's first task."""
        from . import driver

        timeout = self.settings.timeout
        seconds = min(timeout, driver.BRIEF_SECONDS) if job.in_ms_mom() else timeout
        try:
            self.set_mode(record, seconds)
        except driver.TimedOut as silence:
            if silence.waited >= timeout:
                raise
            self.records.change(job.id, mode_is_pending=True)
        except NotNow:
            assignable.forget(self.records.folder)  # The card may have been lost since.
            raise

    def with_gpus(self, job: Any, record: Record, wanted: Dict[str, int]) -> Record:
        home = paths.mom_home(self.pbs.pbs_conf)
        mode, wants_mps = str(asked(job, "gpu_cmode") or ""), asked(job, "gpu_mps")
        has_gpus = wanted or self.has_gpus_elsewhere(job)
        if self.settings.gpu.assign and (has_gpus or not (mode or wants_mps)):
            record = self.assigned(record, wanted)
            if record.gpus and (mode or wants_mps) and record.variables.get(variables.ROCR):
                raise JobError("gpu_cmode and gpu_mps are for NVIDIA's GPUs")
        else:
            from . import cgroups_record

            count = sum(wanted.values())
            gpus = cgroups_record.job_gpus(home, job.id, str(job.exec_vnode), count)
            record = record._replace(gpus=gpus)
        record = record._replace(mode=mode if record.gpus else "")
        self.records.put(record)
        return record

    def assigned(self, record: Record, wanted: Dict[str, int]) -> Record:
        offered = allocate.usable_now(self.settings, self.records.folder) if wanted else []
        if wanted and allocate.shortage(wanted, offered, self.others(record)):
            self.cleaner.repair()
        form, counts = self.settings.gpu.visible_as, self.counts_on_its_hosts(self.event.job)
        with self.records.locked(time.monotonic() + LOCK_SECONDS):
            others = self.others(record) if wanted else []
            chosen = allocate.pick(wanted, offered, others)
            record = allocate.give(record, chosen, offered, form, counts)
            self.records.put(record)
        if record.gpus:
            self.log(record.job, "has " + ", ".join(record.gpus))
        return self.with_cpus(record, offered) if self.settings.gpu.bind and record.gpus else record

    def counts_on_its_hosts(self, job: Any) -> List[int]:
        """Only on the job's first host, which is where `mpiexec` reads the variables."""
        if not self.is_first_host(job):
            return []
        hosts, counters = str(job.exec_host2), self.settings.counters()
        counts = []
        for host in dict.fromkeys(exec_vnode.host_names(hosts)):
            terms = exec_vnode.terms_here(str(job.exec_vnode), hosts, [host])
            counts.append(sum(exec_vnode.counts(terms, counters).values()))
        return counts

    def with_cpus(self, record: Record, offered: List[allocate.Offered]) -> Record:
        from .steps import binding

        job = self.event.job
        ncpus = exec_vnode.counts(exec_vnode.terms_here(*self.where(job)), ["ncpus"]).get(
            "ncpus", 0
        )
        try:
            cpus = binding.cpus_for(record.gpus, offered, ncpus, self.is_exclusive(job))
        except binding.Unbound as reason:
            self.log(job.id, f"not bound to its GPUs' CPUs: {reason}")
            return record
        return record._replace(cpus=cpus)

    def is_exclusive(self, job: Any) -> bool:
        place = str(asked(job, "place"))
        sharing = host_name.sharing_on_server(self.cleaner.mom_priv, self.node)
        vnodes = exec_vnode.vnode_names(str(job.exec_vnode))
        for vnode, kind in sharing.items():
            applies = vnode in vnodes or kind.endswith("host")
            if applies and (kind.startswith("force") or "shared" not in place):
                return True
        return "excl" in place

    def put_off(self, job: Any, error: JobError) -> None:
        self.log(job.id, f"goes back to its queue: {error}")
        if job.in_ms_mom():
            _forgive(job)
        counters = list(self.gpus_here(job))
        if refusals.note(self.records.folder, counters, f"job {job.id}: {error}"):
            self.stop_offering(counters)
        # That alone requeues it. After `job.rerun()` here, PBS would rerun it at each later end.
        self.event.reject(printable(f"res-discovery: {self.node}: {error}"))

    def stop_offering(self, counters: List[str]) -> None:
        natural = host_name.last_used(self.cleaner.mom_priv, self.node)
        ours = [name for name in counters if name in self.settings.published()]
        if not ours or natural not in self.event.vnode_list:
            time.sleep(PAUSE_SECONDS)
            return
        for name in ours:
            self.event.vnode_list[natural].resources_available[name] = 0

    def refuse_now(self, job: Any, error: JobError) -> None:
        """Where no launch would stop the job. Its error file is the one way to reach the owner."""
        from .owner import find_owner

        message = self.explain(job, error)
        joined = str(job.Join_Path) == "oe"
        path = str(job.Output_Path if joined else job.Error_Path).split(":", 1)[-1]
        script = '[ -d "$1" ] && set -- "$1/$2"; cat >> "$1"'
        argv = ["/bin/sh", "-c", script, "sh", path, job.id + (".OU" if joined else ".ER")]
        try:
            find_owner(str(job.euser), str(job.egroup)).run(argv, 5, message + "\n")
        except JobError:  # It must not vanish with no reason, and another host may take it.
            self.put_off(job, error)
        job.delete()
        self.event.reject(message)

    def abort(self, job: Any) -> None:
        """Only the first host can alter a job, and it is not told why another has refused it."""
        if job.in_ms_mom() and self.has_gpus_elsewhere(job):
            _forgive(job)
        self.end(job)

    def end(self, job: Any) -> None:
        """PBS runs this in the background, so the job's next try may have begun here already."""
        with self.locked(job):
            record = self.records.get(job.id)
            if not (record and record.run > int(job.run_version or record.run)):
                self.cleaner.release(job.id)
