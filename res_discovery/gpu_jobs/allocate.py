"""Gives a job GPUs of its own, on a host where no cgroups hook does."""

import os
import time

from ..config.schema import Settings
from ..host.live import Host
from ..model.gpus import Unit
from ..model.report import Outcome
from ..model.resources import CUSTOM
from ..probes.gpu import PROBE as gpu_probe
from ..probes.gpu import pci
from ..system.errors import NotNow
from ..system.hints import Any, Dict, List, NamedTuple, Optional, Sequence
from . import assignable, gpu_files
from .records import Record
from .steps import variables

_FAR = 1000


class Offered(NamedTuple):
    """A unit, with the place of its card."""

    name: str  # in the records: its UUID, if it has one
    vendor: str
    address: str
    numa_node: Optional[int]
    # The PCI bridges above it, from the root down.
    bridges: List[str]
    unit: Unit
    counter: str = "ngpus"
    local_cpus: Optional[str] = None  # As the kernel lists them.


def distance(one: Offered, other: Offered) -> int:
    """By a direct link, then by PCIe, then by NUMA node."""
    if one.vendor != other.vendor:
        return _FAR
    if one.address == other.address:
        return 0
    shared = 0
    while shared < len(one.bridges) and one.bridges[: shared + 1] == other.bridges[: shared + 1]:
        shared += 1
    by_pcie = max(10 - shared, 1) + (0 if one.numa_node == other.numa_node else 10)
    is_linked = other.address in one.unit.peers or one.address in other.unit.peers
    return by_pcie if is_linked else 30 + by_pcie


def choose(free: Sequence[Offered], count: int) -> List[Offered]:
    """Whole cards, or else slices. Only failing that a mix, of which CUDA would use one slice."""
    for is_slice in (False, True):
        alike = [gpu for gpu in free if gpu.unit.is_slice == is_slice]
        if len(alike) >= count:
            return _closest(alike, count)
    return _closest(free, count)


def _closest(free: Sequence[Offered], count: int) -> List[Offered]:
    """Among equals, the set that breaks up least of what is left."""
    reluctance = [gpu.unit.is_slice * 2 + gpu.unit.is_busy for gpu in free]
    apart = [[distance(one, other) for other in free] for one in free]
    everyone = range(len(free))

    def grown_from(seed: int) -> List[int]:
        chosen = [seed]
        while len(chosen) < count:
            rest = (n for n in everyone if n not in chosen)
            chosen += [min(rest, key=lambda n: (reluctance[n], sum(apart[n][c] for c in chosen)))]
        return sorted(chosen)

    def cost(chosen: List[int]) -> List[int]:
        rest = [n for n in everyone if n not in chosen]
        within = sum(apart[a][b] for a in chosen for b in chosen)
        to_the_rest = sum(apart[a][b] for a in chosen for b in rest)
        return [sum(reluctance[n] for n in chosen), within, -to_the_rest]

    return [free[n] for n in min(map(grown_from, everyone), key=cost)] if count else []


def usable_now(settings: Settings, lock_folder: str) -> List[Offered]:
    """Those that the discovery hook has counted. Raises NotNow if it cannot tell."""
    host, basis = Host(), assignable.basis(settings)
    listing = assignable.read(lock_folder, basis) or _ask_again(settings, lock_folder, basis)
    if listing.failure:
        raise NotNow(listing.failure)
    return [
        Offered(
            unit.name(),
            card.gpu.vendor,
            card.gpu.address,
            card.numa_node,
            _bridges(host, card.gpu.address),
            unit._replace(is_busy=any(os.path.exists(f"/proc/{pid}") for pid in unit.processes)),
            counter,
            card.local_cpus,
        )
        for unit, counter, card in listing.units()
    ]


def _ask_again(settings: Settings, folder: str, basis: List[Any]) -> assignable.Listing:
    """The MoM waits for this, so a slow driver is left to the next period."""
    from . import driver

    host, seconds = Host(), min(settings.timeout, driver.BRIEF_SECONDS)
    host.identifies, host.can_wait, host.deadline = True, False, time.monotonic() + seconds
    answer = driver.ask(lambda: _find_gpus(host, settings, folder), folder, seconds)
    listing = assignable.listing_of(answer, basis)
    assignable.write(folder, listing)
    return listing


def _find_gpus(host: Host, settings: Settings, lock_folder: str) -> Outcome:
    """Run in this process only the probes that it takes to know the GPUs and their pools."""
    from ..discovery import runner

    if not settings.gpu.pools:
        return runner.run_probe(gpu_probe, host, settings, lock_folder)
    settings = settings.with_value(Settings.publish, []).with_value(Settings.expect, {})
    settings = settings.with_value(Settings.disable, [CUSTOM + name for name in settings.custom])
    outcomes = {}
    for probe in runner.needed_probes(settings):
        outcomes[probe.name] = runner.run_probe(probe, host, settings, lock_folder)
    return runner.assemble(outcomes, settings).probes["gpu"]


def _bridges(host: Host, address: str) -> List[str]:
    path = os.fsdecode(os.path.realpath(host.locate(f"{pci.DEVICES}/{address}")))
    return [step for step in path.split("/")[:-1] if ":" in step]


def free_among(offered: List[Offered], others: Sequence[Record]) -> List[Offered]:
    taken = {gpu for record in others for gpu in record.held_gpus()}
    listed = {each.name: each.address for each in offered}
    for record in (each for each in others if not each.has_ended):
        taken.update(assignable.overlapping(record.gpus, record.cards, listed))
    return [each for each in offered if each.name not in taken]


def shortage(wanted: Dict[str, int], offered: List[Offered], others: Sequence[Record]) -> str:
    """Says which counter has too few GPUs free, if one has."""
    free = free_among(offered, others)
    for counter, count in wanted.items():
        left, total = (sum(k.counter == counter for k in units) for units in (free, offered))
        if left < count:
            which = "the GPUs" if counter == "ngpus" else counter
            return f"it needs {count} of {which} here, and {left} of {total} are free"
    return ""


def pick(wanted: Dict[str, int], offered: List[Offered], others: Sequence[Record]) -> List[Offered]:
    """Return the job's GPUs in the driver's order. `wanted` is how many it needs, by counter."""
    problem = shortage(wanted, offered, others)
    if problem:
        raise NotNow(problem)
    free = free_among(offered, others)
    chosen = []
    for counter, count in wanted.items():
        chosen += choose([gpu for gpu in free if gpu.counter == counter], count)
    return sorted(chosen, key=offered.index)


def give(
    record: Record, chosen: List[Offered], offered: List[Offered], form: str, counts: List[int]
) -> Record:
    """`form` is `gpu.visible_as`.

    `counts` has the job's number of GPUs on each host to which a task here may pass its variables.
    """
    nvidia = [gpu.unit for gpu in chosen if gpu.vendor == "nvidia"]
    amd = [gpu.unit for gpu in chosen if gpu.vendor == "amd"]
    if form == "uuid":
        fenced = variables.by_uuid(nvidia, amd)
    else:
        fenced = variables.by_index(nvidia, amd)
        has_uuids = any(unit.is_slice for unit in nvidia)
        if len(counts) > 1 and (has_uuids or len(set(counts)) > 1):
            fenced = variables.without_lists(fenced)
    files = [file[0] for gpu in offered for file in gpu.unit.files]
    return record._replace(
        is_assigned=True,
        gpus=[gpu.name for gpu in chosen],
        cards={gpu.name: gpu.address for gpu in chosen},
        counters={gpu.name: gpu.counter for gpu in chosen},
        variables=variables.without_a_fence(nvidia, amd, [gpu.vendor for gpu in offered]),
        fenced_variables=fenced,
        open_files=[path for path in files if os.access(path, os.R_OK)],
        devices=gpu_files.numbers(file for gpu in chosen for file in gpu.unit.files),
    )
