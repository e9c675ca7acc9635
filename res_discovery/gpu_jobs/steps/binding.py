"""With `gpu.bind`: starts a job's tasks on the CPUs that are local to its GPUs.

It sets only the affinity mask, which the job is free to change.
"""

import os

from ...host.live import Host
from ...pbs import exec_vnode, host_name
from ...probes.measures import ONLINE_CPUS
from ...system.hints import Callable, List, Optional, Set
from ...system.text import spans
from ..host_state import Offered
from ..job_run import Job, Step, Task
from ..records import Record


class _Unbound(Exception):
    """Says why binding does not apply. The job runs all the same, on any CPU that it has."""


class BindToCpus(Step):
    def plan(self, job: Job, record: Record, offered: List[Offered]) -> Record:
        if record.assignment is None:
            return record
        ncpus = exec_vnode.counts(job.terms_here(), ["ncpus"]).get("ncpus", 0)
        try:
            if self._is_exclusive(job):
                raise _Unbound("it has whole vnodes or hosts")
            cpus = _cpus_for(record.gpus, offered, ncpus)
        except _Unbound as reason:
            self.run.log(job.id, f"not bound to its GPUs' CPUs: {reason}")
            return record
        return record._replace(assignment=record.assignment._replace(cpus=cpus))

    def _is_exclusive(self, job: Job) -> bool:
        """Say whether the job has whole vnodes or hosts, by its `place` or by their `sharing`."""
        place = str(job.asked("place"))
        own_vnodes = exec_vnode.vnode_names(job.exec_vnode())
        exclusive_vnodes = host_name.sharing_on_server(self.run.mom_priv, self.run.node)
        for vnode, sharing in exclusive_vnodes.items():
            applies = vnode in own_vnodes or sharing.endswith("host")
            is_waived = "shared" in place and not sharing.startswith("force")
            if applies and not is_waived:
                return True
        return "excl" in place

    def launch(self, task: Task) -> None:
        self._bind(task.record, task.pid())

    def attach(self, record: Record, pid: int, admits: Callable[[int], bool]) -> None:
        self._bind(record, pid)

    def _bind(self, record: Record, pid: int) -> None:
        if not (record.assignment and record.assignment.cpus):
            return
        try:
            _set_affinity(pid, record.assignment.cpus)
        except (_Unbound, OSError) as reason:
            self.run.log(record.job, f"a task is not bound to its GPUs' CPUs: {reason}")


def _cpus_for(names: List[str], offered: List[Offered], ncpus: int) -> List[int]:
    """Return the CPUs that are local to the named GPUs, if `ncpus` fit into their share of them."""
    online = _online_cpus()
    local = set()
    share = 0.0
    for gpu in offered:
        if gpu.name not in names:
            continue
        own = _cpus_in(gpu.local_cpus) & online
        if not own:
            raise _Unbound(f"the kernel names no CPUs as local to the GPU at {gpu.address}")
        # Cards share their local CPUs equally, and a card's slices share the card's part.
        cards = {other.address for other in offered if other.local_cpus == gpu.local_cpus}
        slices = [other for other in offered if other.address == gpu.address]
        share += len(own) / len(cards) / len(slices)
        local |= own
    if local == online:
        raise _Unbound("every CPU is local to its GPUs")
    if ncpus > round(share, 6):
        raise _Unbound(
            f"its ncpus here is {ncpus}, and its GPUs' share of their local ones is {share:.3g}"
        )
    return sorted(local)


def _set_affinity(pid: int, cpus: List[int]) -> None:
    mask = os.sched_getaffinity(pid)
    if mask != set(cpus) and not mask.issuperset(_online_cpus()):
        raise _Unbound("something else has confined it to some of the CPUs")
    for thread in os.listdir(f"/proc/{pid}/task"):
        os.sched_setaffinity(int(thread), cpus)


def _online_cpus() -> Set[int]:
    return _cpus_in(Host().read(ONLINE_CPUS))


def _cpus_in(kernel_list: Optional[str]) -> Set[int]:
    cpus: Set[int] = set()
    for span in spans(kernel_list):
        cpus.update(span)
    return cpus
