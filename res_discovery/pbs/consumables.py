"""Which resources a suspended job gives back: the server's `restrict_res_to_release_on_suspend`.

With `gpu.assign` that is every consumable except the GPUs, so that no job is sent to use them.
"""

from typing import Dict, List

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
    return "n" in flags or "f" in flags or "q" in flags


def of_the_site(path: str) -> List[str]:
    """Return the consumables in PBS's `resourcedef` file, spelt as they are defined."""
    names = []
    with open(path, encoding="utf-8", errors="replace") as file:
        for line in file:
            words = line.split()
            attributes: Dict[str, str] = {}
            for word in words[1:]:
                key, _, value = word.partition("=")
                attributes[key] = value
            if is_consumable(attributes.get("flag", "")):
                names.append(words[0])
    return names
