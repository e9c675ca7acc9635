"""What a host's hooks know about its GPUs, and leave for each other in the folder of the records.

The discovery hook lists the GPUs in each period, and the job hook reads that list. The MoM does
nothing else while a job begins, so it must not have to wait for the driver then. The job hook notes
in turn when the driver has not answered, and when it has had to requeue jobs.
"""

import os
import time

from .. import BUILD
from ..config.schema import KEYS, Settings
from ..host.live import Host
from ..model.gpus import FoundGpu, Unit
from ..model.report import Outcome
from ..model.resources import NGPUS
from ..system import packing
from ..system.errors import NotNow
from ..system.files import load, save
from ..system.hints import Callable, List, NamedTuple, Optional, TypeVar

# For so long a time-out is not tried again, unless the driver answers the discovery hook first.
SILENCE_SECONDS = 300
# The longest that the MoM is made to wait for what can also be done later.
BRIEF_SECONDS = 1
# An ended job can take a moment to give its GPUs back, so requeues for less than this are normal.
PATIENCE_SECONDS = 3
# Two requeues that are further apart belong to different streaks.
_STREAK_SECONDS = 30

_MIG = "/proc/driver/nvidia/capabilities"
# The files. While the last is there, the driver has just made a job's hook wait in vain.
_LISTING = "gpus"
_FENCES = "fences"
_STREAK = "refusals"
_SILENCE = "silent_driver"

Answer = TypeVar("Answer")


# The list of GPUs.


class Offered(NamedTuple):
    """A card or a slice that jobs can be given, with the place of its card."""

    name: str  # In the records: its UUID, if it has one.
    vendor: str
    address: str
    numa_node: Optional[int]
    # The PCI bridges above it, from the root down. They are filled in when a job is given GPUs.
    bridges: List[str]
    unit: Unit
    counter: str = NGPUS  # Or a pool. It is empty for a GPU that is in two pools.
    local_cpus: Optional[str] = None  # As the kernel lists them.


class Listing(NamedTuple):
    # The host's, from before the driver was asked. The list holds while that stays the same.
    fingerprint: List[object]
    cards: List[FoundGpu]
    failure: Optional[str]  # Why there are no cards, if the driver or the fence has failed.

    def gpus(self) -> List[Offered]:
        gpus = []
        for card in self.cards:
            for unit, counter in zip(card.gpu.units, card.counters()):
                gpu = Offered(
                    name=unit.name(),
                    vendor=card.gpu.vendor,
                    address=card.gpu.address,
                    numa_node=card.numa_node,
                    bridges=[],
                    unit=unit,
                    counter=counter,
                    local_cpus=card.local_cpus,
                )
                gpus.append(gpu)
        return gpus

    def failed(self, cause: str) -> "Listing":
        return self._replace(cards=[], failure=cause)


def take_fingerprint(settings: Settings) -> List[object]:
    """Return all that would change the list, and that can be seen without asking the driver."""
    host = Host()
    # NVIDIA's driver has a folder for each GPU instance, with one for each compute instance in it.
    slices = []
    for card in host.list(_MIG):
        for instance in host.list(f"{_MIG}/{card}/mig"):
            slices.append([card, instance, *host.list(f"{_MIG}/{card}/mig/{instance}")])
    nvidia_cards = host.list("/proc/driver/nvidia/gpus")
    amd_partitions = host.list("/sys/class/kfd/kfd/topology/nodes")
    config = [settings[key] for key in KEYS if "gpu" in key.affects]
    return [host.boot_id(), slices, nvidia_cards, amd_partitions, config]


def listing_of(outcome: Outcome, fingerprint: List[object]) -> Listing:
    """Make the list from what the GPU probe has found."""
    cards = [card for card in outcome.devices if card.usable and card.gpu.can_be_given]
    if not cards and outcome.detail:
        return Listing(fingerprint, [], outcome.detail)
    return Listing(fingerprint, cards, None)


def read_listing(folder: str) -> Optional[Listing]:
    stored = load(f"{folder}/{_LISTING}")
    if not isinstance(stored, tuple) or stored[0] != BUILD:
        return None
    listing: Listing = packing.unpack(stored[1])
    return listing


def write_listing(folder: str, listing: Listing) -> bool:
    """Store the list, and return whether that worked. One with cards ends the driver's silence."""
    if not save(f"{folder}/{_LISTING}", (BUILD, packing.pack(listing))):
        return False
    if listing.cards:
        end_silence(folder)
    return True


def forget_listing(folder: str) -> None:
    """Make the next job's start ask the driver."""
    save(f"{folder}/{_LISTING}", None)


def withdraw_gpus(folder: str, cause: str) -> None:
    """Let no job have a GPU until the next period has looked at the host."""
    listing = read_listing(folder)
    if listing:
        write_listing(folder, listing.failed(cause))


# Fences.


def fences_have_worked(folder: str) -> bool:
    """Say whether they have in this boot. A job then gets no GPU without one."""
    stored = load(f"{folder}/{_FENCES}")
    return stored is not None and stored == (Host().boot_id(),)


def note_that_fences_work(folder: str) -> None:
    if not fences_have_worked(folder):
        save(f"{folder}/{_FENCES}", (Host().boot_id(),))


# A driver that does not answer.


class DriverTimeout(NotNow):
    """The driver has lately given no answer within `waited` seconds."""

    def __init__(self, waited: float) -> None:
        super().__init__(f"the GPUs' driver did not answer in time ({waited:g} s)")
        self.waited = waited


def ask_driver(
    task: "Callable[[], Answer]", folder: str, seconds: float, memo: str = _SILENCE
) -> "Answer":
    """Return what the task returns in a helper process. Raises NotNow if it gives no answer.

    A time-out is noted in the file `memo`, so that a hung driver holds up the MoM only once.
    """
    from ..system import supervisor

    path = f"{folder}/{memo}"
    boot = Host().boot_id()
    last_timeout = load(path)
    if isinstance(last_timeout, tuple):
        its_boot, silent_until, waited = last_timeout
        if its_boot == boot and time.monotonic() < silent_until and seconds <= waited:
            raise DriverTimeout(waited)
    (answer,) = supervisor.run_tasks([task], time.monotonic() + seconds)
    if not isinstance(answer, supervisor.Unfinished):
        return answer
    if answer.crashed:
        raise NotNow("the GPUs' driver crashed")
    save(path, (boot, time.monotonic() + SILENCE_SECONDS, seconds))
    raise DriverTimeout(seconds)


def end_silence(folder: str, memo: str = _SILENCE) -> None:
    """Let jobs wait for the driver again, since it has answered."""
    try:
        os.unlink(f"{folder}/{memo}")
    except FileNotFoundError:
        pass


# A host that keeps requeueing GPU jobs stops offering its GPUs for a period.
#
# PBS tries such a job again at once, and on the same host. Giving the job a time to wait is no way
# out: a subjob would never run, and `qrun` can then make PBS run a job twice.


class Streak(NamedTuple):
    """Requeues that have closely followed each other. The times are on the monotonic clock."""

    first: float
    last: float
    closed_counters: List[str]  # The next period is to publish these as 0.
    cause: str  # Of the last one.


def note_requeue(folder: str, counters: List[str], cause: str) -> bool:
    """Add one to the streak. Return True if the host should stop offering these counters."""
    now = time.monotonic()
    streak = _read_streak(folder) or Streak(now, now, [], cause)
    if not 0 <= now - streak.last < _STREAK_SECONDS:
        streak = streak._replace(first=now)
    streak = streak._replace(last=now, cause=cause)
    is_lasting = now - streak.first >= PATIENCE_SECONDS
    if is_lasting:
        streak = streak._replace(closed_counters=sorted({*streak.closed_counters, *counters}))
    is_noted = save(f"{folder}/{_STREAK}", tuple(streak))
    return is_lasting or not is_noted


def take_lasting_streak(folder: str) -> Optional[Streak]:
    """Return the streak and end it, if it has closed some counter."""
    streak = _read_streak(folder)
    if not (streak and streak.closed_counters):
        return None
    try:
        os.unlink(f"{folder}/{_STREAK}")
    except OSError:
        pass
    return streak


def _read_streak(folder: str) -> Optional[Streak]:
    stored = load(f"{folder}/{_STREAK}")
    return Streak(*stored) if isinstance(stored, tuple) else None
