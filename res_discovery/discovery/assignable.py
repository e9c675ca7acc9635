"""The GPUs that a host can give to jobs, as its driver last listed them.

The discovery hook writes that list in each period, and the job hook reads it. The MoM does nothing
else while a job begins, so it must not have to wait for the driver then.
"""

import os

from .. import BUILD
from ..base.hints import Any, Dict, List, NamedTuple, Optional
from ..base.safe_files import load, private_folder, save
from ..host.live import Host
from ..model.report import Outcome
from ..probes import gpu
from .settings import Settings

_MIG = "/proc/driver/nvidia/capabilities"
# While this file is there, the driver has just made a job's hook wait in vain.
SILENT_DRIVER = "silent_driver"


class Listing(NamedTuple):
    # What `basis` gave before the driver was asked. The list holds while that stays the same.
    basis: List[Any]
    # The probe's `devices`, with their units.
    cards: List[Dict[str, Any]]
    # Why there are none, if the driver has failed.
    failure: str


def folder_of(mom_priv: str, node: str) -> str:
    """The job hook's folder. The result is empty if it cannot be made or trusted."""
    return private_folder(mom_priv, "res_discovery", "jobs", node)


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
    return [BUILD, host.boot_id(), slices, cards, [settings[key] for key in gpu.PROBE.keys]]


def listing_of(outcome: Outcome, asked_on: List[Any]) -> Listing:
    cards = [card for card in outcome.devices if card["usable"] and card["can_be_given"]]
    return Listing(asked_on, cards, "" if cards else outcome.detail)


def read(folder: str, now: List[Any]) -> Optional[Listing]:
    stored = load(folder + "/gpus")
    return Listing(*stored) if isinstance(stored, tuple) and stored[0] == now else None


def write(folder: str, listing: Listing) -> bool:
    if not (folder and save(folder + "/gpus", tuple(listing))):
        return False
    if listing.cards and os.path.exists(f"{folder}/{SILENT_DRIVER}"):
        os.unlink(f"{folder}/{SILENT_DRIVER}")
    return True


def forget(folder: str) -> None:
    """The next start then asks the driver."""
    save(folder + "/gpus", None)


class Holdings(NamedTuple):
    """What the jobs' records mean for `ngpus`."""

    # The GPUs that jobs which have ended have not given back, each with the reason.
    withheld: Dict[str, str]
    # With more `ngpus` than these, PBS would resume a job whose GPUs another job has.
    limits: List[int]


def holdings(folder: str) -> Holdings:
    stored = (load(f"{folder}/{name}") for name in os.listdir(folder) if name.endswith(".job"))
    records = {each["job"]: each for each in stored if isinstance(each, dict)}
    withheld = {
        unit: f"job {job}: {record['left_undone']}"
        for job, record in records.items()
        for unit in record.get("withheld", ())
    }
    holders = {k for k, r in records.items() if not r.get("is_suspended") or r.get("earlier_modes")}
    holders.update(job for job, record in records.items() if record.get("runs_on"))
    limits = [each["ngpus_limit"] for each in records.values() if each.get("waits_for") in holders]
    return Holdings(withheld, limits)
