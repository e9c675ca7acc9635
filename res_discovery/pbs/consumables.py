"""A consumable is a resource that PBS books for a job, as it does CPUs. Its flags say where.

With `n` or `f` it is booked on the job's hosts. With `q` it is booked on the server and the queue,
as a licence is.
"""

from typing import List

from . import definitions

# The server's list of those that a suspended job gives back. With `gpu.assign` it has every
# consumable except the GPUs, so that no job is sent to use them.
ATTRIBUTE = "restrict_res_to_release_on_suspend"
OF_PBS = (
    "ncpus",
    "mem",
    "vmem",
    "hbmem",
    "hpm",
    "mpiprocs",
    "nodect",
    "naccelerators",
    "accelerator_memory",
)


def is_consumable(flags: str) -> bool:
    """Say whether PBS books such a resource anywhere."""
    return is_booked_on_hosts(flags) or "q" in flags


def is_booked_on_hosts(flags: str) -> bool:
    """Say whether each chunk takes an amount from its host, so that a total can be shared out."""
    return "n" in flags or "f" in flags


def of_the_site(path: str) -> List[str]:
    """Return the consumables in PBS's `resourcedef` file, spelt as they are defined."""
    defined = definitions.read_as_spelt(path, "flag")
    return [name for name, flags in defined.items() if is_consumable(flags)]
