"""Gives a job GPUs of its own, on a host where no cgroups hook does."""

import os
import time

from ...base.errors import NotNow
from ...base.hints import Any, Dict, List, NamedTuple, Optional, Sequence
from ...discovery import assignable
from ...discovery.settings import Settings
from ...host.live import Host
from ...model.gpus import Unit
from ...model.report import Outcome
from ...probes.gpu import pci
from ...probes.gpu.vendors import VENDORS
from . import gpu_files
from .records import Record, Variables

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


VARIABLES = {vendor.name: vendor.variable for vendor in VENDORS if vendor.variable}
CUDA, ROCR, HIP = VARIABLES["nvidia"], VARIABLES["amd"], "HIP_VISIBLE_DEVICES"


def usable_now(settings: Settings, lock_folder: str) -> List[Offered]:
    """Those that the discovery hook has counted. Raises NotNow if it cannot tell."""
    host, basis = Host(), assignable.basis(settings)
    listing = assignable.read(lock_folder, basis) or _ask_again(settings, lock_folder, basis)
    if listing.failure:
        raise NotNow(listing.failure)
    return [
        Offered(
            unit.name(),
            card["vendor"],
            card["address"],
            card["numa_node"],
            _bridges(host, card["address"]),
            unit._replace(is_busy=any(os.path.exists(f"/proc/{pid}") for pid in unit.processes)),
            counter,
            card["local_cpus"],
        )
        for unit, counter, card in listing.units()
    ]


def _ask_again(settings: Settings, folder: str, basis: List[Any]) -> assignable.Listing:
    """The MoM waits for this, so a slow driver is left to the next period."""
    from ...discovery import runner
    from . import driver

    host, seconds = Host(), min(settings.timeout, driver.BRIEF_SECONDS)
    host.identifies, host.can_wait, host.deadline = True, False, time.monotonic() + seconds
    answer = driver.ask(lambda: tuple(runner.find_gpus(host, settings, folder)), folder, seconds)
    listing = assignable.listing_of(Outcome(*answer), basis)
    assignable.write(folder, listing)
    return listing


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


def give(
    record: Record,
    wanted: Dict[str, int],
    offered: List[Offered],
    others: Sequence[Record],
    by_index: bool,
) -> Record:
    """`wanted` is how many GPUs the job has asked for on this host, by counter."""
    if shortage(wanted, offered, others):
        raise NotNow(shortage(wanted, offered, others))
    free = free_among(offered, others)
    chosen = [
        each
        for counter in wanted
        for each in choose([k for k in free if k.counter == counter], wanted[counter])
    ]
    return record._replace(
        is_assigned=True,
        gpus=[each.name for each in chosen],
        cards={each.name: each.address for each in chosen},
        counters={each.name: each.counter for each in chosen},
        variables=variables(chosen, offered),
        fenced_variables=fenced_variables(chosen, by_index),
        devices=gpu_files.numbers(file for each in chosen for file in each.unit.files),
    )


def variables(chosen: List[Offered], offered: List[Offered]) -> Variables:
    """For a task with no fence, from which only these hide the GPUs of others."""
    vendors = {each.vendor for each in offered} if chosen else set(VARIABLES)
    hiding: Variables = {VARIABLES[vendor]: "" for vendor in vendors}
    hiding.update({HIP: ""} if "amd" in vendors else {})
    return {**hiding, **_naming(chosen, is_fenced=False, by_index=False)}


def fenced_variables(chosen: List[Offered], by_index: bool) -> Variables:
    """None for a job without GPUs: PBS logs a task's whole environment if any of it changes."""
    return _naming(chosen, is_fenced=True, by_index=by_index)


def _naming(chosen: List[Offered], is_fenced: bool, by_index: bool) -> Variables:
    """Inside a fence, programs count only the job's own GPUs, from 0."""
    nvidia, amd = ([each.unit for each in chosen if each.vendor == k] for k in ("nvidia", "amd"))
    found: Variables = {}
    if amd:
        # HIP counts within ROCR's list. It reads CUDA's variable too, so that one is removed.
        found = {ROCR: _uuids(amd), HIP: _indices(amd), CUDA: None}
        if not all(unit.uuid for unit in amd):
            found[ROCR] = _indices(amd) if is_fenced else ",".join(str(unit.rank) for unit in amd)
    if nvidia:  # CUDA has no index for a MIG slice.
        has_indices = by_index and not any(unit.is_slice for unit in nvidia)
        found[CUDA] = _indices(nvidia) if has_indices else _uuids(nvidia)
    return found


def _uuids(units: List[Unit]) -> str:
    return ",".join(unit.uuid for unit in units)


def _indices(units: Sequence[object]) -> str:
    return ",".join(map(str, range(len(units))))


def as_the_job_sees(value: str, is_fenced: bool) -> str:
    """A record of release 1.1.0 has `#` before a list of units that go by number."""
    if not value.startswith("#"):
        return value
    return _indices(value.split(",")) if is_fenced else value[1:]
