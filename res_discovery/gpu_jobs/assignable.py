"""The GPUs that a host can give to jobs, as its driver last listed them.

The discovery hook writes that list in each period, and the job hook reads it. The MoM does nothing
else while a job begins, so it must not have to wait for the driver then.
"""

import os

from .. import BUILD
from ..config.schema import KEYS, Settings
from ..host.live import Host
from ..model.gpus import FoundGpu, Unit
from ..model.report import Outcome
from ..model.resources import NGPUS
from ..system import packing
from ..system.files import load, private_folder, save
from ..system.hints import Any, Dict, List, NamedTuple, Optional, Tuple

_MIG = "/proc/driver/nvidia/capabilities"
# While this file is there, the driver has just made a job's hook wait in vain.
SILENT_DRIVER = "silent_driver"


class Listed(NamedTuple):
    unit: Unit
    counter: str  # `ngpus` or a pool. It is empty for a unit that is in two pools.
    card: FoundGpu


class Listing(NamedTuple):
    # What `basis` gave before the driver was asked. The list holds while that stays the same.
    basis: List[Any]
    cards: List[FoundGpu]
    # Why there are none, if the driver has failed.
    failure: str

    def units(self) -> List[Listed]:
        return [
            Listed(unit, counter, card)
            for card in self.cards
            for unit, counter in zip(card.gpu.units, card.counters())
        ]


def folder_of(mom_priv: str, node: str) -> str:
    """The job hook's folder. The result is empty if it cannot be made or trusted."""
    try:
        return private_folder(mom_priv, "res_discovery", "jobs", node)
    except OSError:
        return ""


def basis(settings: Settings) -> List[Any]:
    """All that would change the list, and that can be seen without asking the driver."""
    host = Host()
    # NVIDIA's driver has a folder for each GPU instance, with one for each compute instance in it.
    slices = [
        [card, instance, *host.list(f"{_MIG}/{card}/mig/{instance}")]
        for card in host.list(_MIG)
        for instance in host.list(f"{_MIG}/{card}/mig")
    ]
    cards = [host.list("/proc/driver/nvidia/gpus"), host.list("/sys/class/kfd/kfd/topology/nodes")]
    keys = [settings[key] for key in KEYS if "gpu" in key.affects]
    return [host.boot_id(), slices, cards, keys]


def listing_of(outcome: Outcome, asked_on: List[Any]) -> Listing:
    cards = [card for card in outcome.devices if card.usable and card.gpu.can_be_given]
    return Listing(asked_on, cards, "" if cards else outcome.detail)


def _stored(folder: str) -> Optional[Listing]:
    stored = load(folder + "/gpus")
    if not isinstance(stored, tuple) or stored[0] != BUILD:
        return None
    listing: Listing = packing.unpack(stored[1])
    return listing


def read(folder: str, now: List[Any]) -> Optional[Listing]:
    listing = _stored(folder)
    return listing if listing and listing.basis == now else None


def write(folder: str, listing: Listing) -> bool:
    if not (folder and save(folder + "/gpus", (BUILD, packing.pack(listing)))):
        return False
    if listing.cards and os.path.exists(f"{folder}/{SILENT_DRIVER}"):
        os.unlink(f"{folder}/{SILENT_DRIVER}")
    return True


def forget(folder: str) -> None:
    """The next start then asks the driver."""
    save(folder + "/gpus", None)


def withdraw(folder: str, cause: str) -> None:
    """No job gets a GPU until the next period has looked at the host."""
    listing = _stored(folder)
    if listing:
        write(folder, listing._replace(cards=[], failure=cause))


def fences_have_worked(folder: str) -> bool:
    """Tell whether they have in this boot. A job then gets no GPU without one."""
    stored = load(folder + "/fences")
    return stored is not None and stored == (Host().boot_id(),)


def note_that_fences_work(folder: str) -> None:
    if folder and not fences_have_worked(folder):
        save(folder + "/fences", (Host().boot_id(),))


def overlapping(held: List[str], on_cards: Dict[str, str], listed: Dict[str, str]) -> List[str]:
    """Gives the units of each card that has been cut anew since a job got `held` of it.

    They have new names, but the same hardware. Both mappings are from a unit to its card, and a
    record of an older release has no cards, so that any may be meant.
    """
    cards = {on_cards.get(unit) for unit in held if unit not in listed}
    return [unit for unit, card in listed.items() if card in cards or None in cards]


class Holdings(NamedTuple):
    """What the jobs' records mean for the counters."""

    # The GPUs that no job can have for now, each with the reason.
    withheld: Dict[str, str] = {}
    # For each GPU that a running job has, the counter in which PBS has charged it.
    charged: Dict[str, str] = {}
    # A counter and a limit each. Above it, PBS would resume a job whose GPUs another job has.
    limits: List[Tuple[str, int]] = []


def holdings(folder: str, units: List[Listed]) -> Holdings:
    stored = (load(f"{folder}/{name}") for name in os.listdir(folder) if name.endswith(".job"))
    records = {each["job"]: each for each in stored if isinstance(each, dict)}
    listed = {each.unit.name(): each.card.gpu.address for each in units}
    found, boot = Holdings({}, {}, []), Host().boot_id()
    for job, record in records.items():
        held = record["gpus"] if record["boot"] == boot and not record.get("has_ended") else []
        for unit in overlapping(held, record.get("cards", {}), listed):
            found.withheld[unit] = f"job {job} got its card, whose slices have changed since"
        for unit in listed.keys() & record.get("withheld", ()):
            found.withheld[unit] = f"job {job}: {record['left_undone']}"
        found.charged.update((k, record.get("counters", {}).get(k, NGPUS)) for k in held)
    live = [record for record in records.values() if record["boot"] == boot]
    found.limits.extend(_limits_for_lent_gpus(live))
    return found


def _limits_for_lent_gpus(records: List[Dict[str, Any]]) -> List[Tuple[str, int]]:
    """Release 1 lent a suspended job's GPUs. Offer one too few for both jobs to run at once.

    PBS would otherwise try to resume the lender, over and over, until its cycle ran out of time.
    """
    limits = []
    for lender in records:
        if not (lender.get("is_assigned") and lender.get("is_suspended")):
            continue
        for borrower in records:
            shared = set(lender["gpus"]) & set(borrower["gpus"])
            if not shared or borrower.get("is_suspended") or borrower.get("has_ended"):
                continue
            counter = lender.get("counters", {}).get(min(shared), NGPUS)
            limits.append((counter, _count(lender, counter) + _count(borrower, counter) - 1))
    return limits


def _count(record: Dict[str, Any], counter: str) -> int:
    counters = record.get("counters", {})
    return sum(counters.get(gpu, NGPUS) == counter for gpu in record["gpus"])
