"""Binding starts a job's tasks on the CPUs that are local to its GPUs.

It sets only the affinity mask, which the job is free to change. Each function raises Unbound, with
the reason, where binding does not apply.
"""

import os

from ...host.live import Host
from ...probes.measures import ONLINE_CPUS
from ...system.hints import List, Optional
from ...system.text import spans
from ..allocate import Offered


class Unbound(Exception):
    """The job runs all the same, on any of the CPUs that it has."""


def _numbers(text: Optional[str]) -> "set[int]":
    return {cpu for span in spans(text) for cpu in span}


def cpus_for(gpus: List[str], offered: List[Offered], ncpus: int, is_exclusive: bool) -> List[int]:
    """Cards share their local CPUs equally, and a card's slices share the card's part."""
    if is_exclusive:
        raise Unbound("it has whole vnodes or hosts")
    online, local, share = _numbers(Host().read(ONLINE_CPUS)), set(), 0.0
    for gpu in (each for each in offered if each.name in gpus):
        own = _numbers(gpu.local_cpus) & online
        if not own:
            raise Unbound(f"the kernel names no CPUs as local to the GPU at {gpu.address}")
        cards = {each.address for each in offered if each.local_cpus == gpu.local_cpus}
        share += len(own) / len(cards) / sum(each.address == gpu.address for each in offered)
        local |= own
    if local == online:
        raise Unbound("every CPU is local to its GPUs")
    if ncpus > round(share, 6):
        raise Unbound(
            f"its ncpus here is {ncpus}, and its GPUs' share of their local ones is {share:.3g}"
        )
    return sorted(local)


def bind(pid: int, cpus: List[int]) -> None:
    try:
        mask = os.sched_getaffinity(pid)
        if mask != set(cpus) and not mask >= _numbers(Host().read(ONLINE_CPUS)):
            raise Unbound("something else has confined it to some of the CPUs")
        for thread in os.listdir(f"/proc/{pid}/task"):
            os.sched_setaffinity(int(thread), cpus)
    except OSError as error:
        raise Unbound(str(error)) from None
