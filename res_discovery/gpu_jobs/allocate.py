"""Picks a job's GPUs, on a host where no cgroups hook does."""

import os
import time

from ..config.schema import Settings
from ..host.live import Host
from ..model.gpus import DeviceFile
from ..model.report import Outcome
from ..model.resources import CUSTOM, NGPUS
from ..probes.gpu import PROBE as GPU_PROBE
from ..probes.gpu import pci
from ..system.errors import NotNow
from ..system.hints import Dict, List, Optional, Sequence, Tuple
from . import host_state
from .host_state import Listing, Offered
from .records import Assignment, Record
from .steps import fence, variables

# The parts of the distance between two GPUs. Each outweighs all those below it.
_OTHER_VENDOR = 1000
_NO_DIRECT_LINK = 30
_OTHER_NUMA_NODE = 10
_NO_SHARED_BRIDGE = 10


# The host's GPUs.


def offered_gpus(settings: Settings, folder: str) -> List[Offered]:
    """Return the GPUs that the discovery hook has counted. Raises NotNow if they are not known."""
    fingerprint = host_state.take_fingerprint(settings)
    listing = host_state.read_listing(folder)
    if listing is None or listing.fingerprint != fingerprint:
        listing = list_again(settings, folder, fingerprint)
    if listing.failure:
        raise NotNow(listing.failure)
    gpus = []
    for gpu in listing.gpus():
        is_busy = any(os.path.exists(f"/proc/{pid}") for pid in gpu.unit.processes)
        unit = gpu.unit._replace(is_busy=is_busy)
        gpus.append(gpu._replace(unit=unit, bridges=_bridges_above(gpu.address)))
    return gpus


def list_again(settings: Settings, folder: str, fingerprint: List[object]) -> Listing:
    """Ask the driver for the list. The MoM waits, so a slow driver is left to the next period."""
    seconds = min(settings.timeout, host_state.BRIEF_SECONDS)
    host = Host()
    host.identifies = True
    host.can_wait = False
    host.deadline = time.monotonic() + seconds
    outcome = host_state.ask_driver(lambda: _find_gpus(host, settings, folder), folder, seconds)
    listing = host_state.listing_of(outcome, fingerprint)
    host_state.write_listing(folder, listing)
    return listing


def _find_gpus(host: Host, settings: Settings, lock_folder: str) -> Outcome:
    """Run in this process only the probes that it takes to know the GPUs and their pools."""
    from ..discovery import runner

    if not settings.gpu.pools:
        return runner.run_probe(GPU_PROBE, host, settings, lock_folder)
    settings = settings.with_value(Settings.publish, [])
    settings = settings.with_value(Settings.expect, {})
    settings = settings.with_value(Settings.disable, [CUSTOM + name for name in settings.custom])
    outcomes = {}
    for probe in runner.needed_probes(settings):
        outcomes[probe.name] = runner.run_probe(probe, host, settings, lock_folder)
    return runner.assemble(outcomes, settings).probes["gpu"]


def _bridges_above(address: str) -> List[str]:
    path = os.fsdecode(os.path.realpath(Host().locate(f"{pci.DEVICES}/{address}")))
    return [folder for folder in path.split("/")[:-1] if ":" in folder]


# Those that a job gets. `wanted` is how many it needs by counter, and `others` are the other jobs.


def shortage(
    wanted: Dict[str, int], offered: List[Offered], others: Sequence[Record]
) -> Optional[str]:
    """Describe the first counter that has too few GPUs free, if there is one."""
    free = _free_among(offered, others)
    for counter, count in wanted.items():
        left = len(_counted_in(counter, free))
        if left < count:
            total = len(_counted_in(counter, offered))
            which = "the GPUs" if counter == NGPUS else counter
            return f"it needs {count} of {which} here, and {left} of {total} are free"
    return None


def pick(wanted: Dict[str, int], offered: List[Offered], others: Sequence[Record]) -> List[Offered]:
    """Return the job's GPUs in the driver's order. Raises NotNow if too few are free."""
    problem = shortage(wanted, offered, others)
    if problem:
        raise NotNow(problem)
    free = _free_among(offered, others)
    chosen = []
    for counter, count in wanted.items():
        chosen += choose(_counted_in(counter, free), count)
    return sorted(chosen, key=offered.index)


def _free_among(offered: List[Offered], others: Sequence[Record]) -> List[Offered]:
    card_of = {gpu.name: gpu.address for gpu in offered}
    taken = set()
    for record in others:
        taken.update(record.held_gpus())
        taken.update(record.resliced_gpus(card_of))
    return [gpu for gpu in offered if gpu.name not in taken]


def _counted_in(counter: str, gpus: List[Offered]) -> List[Offered]:
    return [gpu for gpu in gpus if gpu.counter == counter]


def choose(free: List[Offered], count: int) -> List[Offered]:
    """Take whole cards, or else slices. The last resort is a mix, of which CUDA uses one slice."""
    cards = [gpu for gpu in free if not gpu.unit.is_slice]
    if len(cards) >= count:
        return _closest(cards, count)
    slices = [gpu for gpu in free if gpu.unit.is_slice]
    if len(slices) >= count:
        return _closest(slices, count)
    return _closest(free, count)


def _closest(free: List[Offered], count: int) -> List[Offered]:
    """Return GPUs that are close together. Among equals, break up least of what is left.

    It grows a set from each GPU in turn, and takes the best. In here, a GPU is its index in `free`.
    """
    everyone = range(len(free))
    reluctance = [_reluctance(gpu) for gpu in free]
    distances = [[_distance(gpu, other) for other in free] for gpu in free]

    def distance_to(gpu: int, group: List[int]) -> int:
        return sum(distances[gpu][other] for other in group)

    def left_by(chosen: List[int]) -> List[int]:
        return [gpu for gpu in everyone if gpu not in chosen]

    def grown_from(first: int) -> List[int]:
        chosen = [first]
        while len(chosen) < count:
            nearest = min(
                left_by(chosen), key=lambda gpu: (reluctance[gpu], distance_to(gpu, chosen))
            )
            chosen.append(nearest)
        return sorted(chosen)

    def cost(chosen: List[int]) -> Tuple[int, int, int]:
        rest = left_by(chosen)
        within = sum(distance_to(gpu, chosen) for gpu in chosen)
        to_the_rest = sum(distance_to(gpu, rest) for gpu in chosen)
        return sum(reluctance[gpu] for gpu in chosen), within, -to_the_rest

    best = min((grown_from(first) for first in everyone), key=cost)
    return [free[gpu] for gpu in best]


def _reluctance(gpu: Offered) -> int:
    """Rank a GPU: whole cards come before slices, and within each, idle ones before busy ones."""
    rank = 0
    if gpu.unit.is_slice:
        rank += 2
    if gpu.unit.is_busy:
        rank += 1
    return rank


def _distance(one: Offered, other: Offered) -> int:
    """Say how far apart two GPUs are, by a direct link, their NUMA nodes and their PCIe bridges."""
    if one.vendor != other.vendor:
        return _OTHER_VENDOR
    if one.address == other.address:
        return 0
    shared_bridges = 0
    for own_bridge, other_bridge in zip(one.bridges, other.bridges):
        if own_bridge != other_bridge:
            break
        shared_bridges += 1
    distance = max(_NO_SHARED_BRIDGE - shared_bridges, 1)
    if one.numa_node != other.numa_node:
        distance += _OTHER_NUMA_NODE
    if other.address not in one.unit.peers and one.address not in other.unit.peers:
        distance += _NO_DIRECT_LINK
    return distance


# What its tasks then get.


def assignment(
    chosen: List[Offered], offered: List[Offered], settings: Settings, gpus_per_host: List[int]
) -> Assignment:
    """Work out the job's devices and variables. See `variables.in_a_fence` for `gpus_per_host`."""
    nvidia = [gpu.unit for gpu in chosen if gpu.vendor == "nvidia"]
    amd = [gpu.unit for gpu in chosen if gpu.vendor == "amd"]
    vendors_here = [gpu.vendor for gpu in offered]
    return Assignment(
        devices=fence.device_numbers(_files_of(chosen)),
        fenced_variables=variables.in_a_fence(nvidia, amd, settings.gpu.visible_as, gpus_per_host),
        unfenced_variables=variables.without_a_fence(nvidia, amd, vendors_here),
        cards={gpu.name: gpu.address for gpu in chosen},
        counters={gpu.name: gpu.counter for gpu in chosen},
        open_files=[path for path, _, _ in _files_of(offered) if os.access(path, os.R_OK)],
    )


def _files_of(gpus: List[Offered]) -> List[DeviceFile]:
    files = []
    for gpu in gpus:
        files += gpu.unit.files
    return files
