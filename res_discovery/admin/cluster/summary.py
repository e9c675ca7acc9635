"""Describes a kind of host in a few words, such as `4 x a100 40gb, 64 CPUs (zen3), 251gb`."""

from typing import Dict, Iterator, List, Tuple

from ...model import minimums
from .model import Profile, amount, headline

_ROWS = {
    "CPU": ("cpu_vendor", "cpu_model", "cpu_arch", "ncpus", "mem"),
    "GPU": ("gpu_count", "gpu_model", "gpu_mem", "gpu_cap", "gpu_driver", "cuda_version"),
    "network": ("infiniband_speed", "ethernet_speed"),
    "software": ("os", "os_kernel", "container_runtime"),
    "cgroups": ("cgroups",),
}
_PHRASES = {
    **{"ncpus": "{} CPUs", "gpu_count": "{} GPUs", "gpu_driver": "driver {}"},
    **{"cuda_version": "CUDA {}", "os_kernel": "kernel {}"},
    **{"infiniband_speed": "InfiniBand {}", "ethernet_speed": "Ethernet {}"},
}


def _phrase(name: str, text: str) -> str:
    if name == "gpu_mem":  # A user can then ask for this size with gpu_mem_min.
        text = (minimums.gpu_memories(int(amount(text))) or [text])[-1]
    elif name.endswith("_speed") and text.isdigit():
        text = f"{int(text) / 1000:g} Gb/s"
    phrase = _PHRASES.get(name, "{}")
    return (phrase.rstrip("s") if text == "1" else phrase).format(headline(name, text))


def rows(facts: Dict[str, str]) -> List[Tuple[str, str]]:
    """Gives the rows of a table with two columns: a title, and what the kind has of that."""
    said = {name: _phrase(name, text) for name, text in facts.items()}
    if "cpu_model" in said:
        said.pop("cpu_vendor", None)
    texts = {title: ", ".join(said[k] for k in row if k in said) for title, row in _ROWS.items()}
    return [(title, text) for title, text in texts.items() if text]


def differences(facts: Dict[str, str], other: Dict[str, str]) -> Iterator[Tuple[str, str]]:
    """Yields each resource in which the first kind differs from the other, and words for how."""
    for name in sorted(k for k in {*facts, *other} if facts.get(k) != other.get(k)):
        own, theirs = facts.get(name, "").split(","), other.get(name, "").split(",")
        gained, lost = [k for k in own if k not in theirs], [k for k in theirs if k not in own]
        if len(own) + len(theirs) == 2 or not (gained or lost):
            yield name, f"is {facts.get(name, 'absent')}, not {other.get(name, 'absent')}"
        else:
            parts = (("has", gained), ("lacks", lost))
            yield name, " and ".join(f"{verb} {', '.join(k[:12])}" for verb, k in parts if any(k))


def in_brief(host: Profile) -> str:
    def said(name: str) -> str:
        return host.get(name) and _phrase(name, host.get(name))

    # What is said of the GPUs holds for those in `ngpus`, and others may be in pools.
    counts = [host.get("ngpus"), "" if host.pools else host.get("gpu_count")]
    cards = min(filter(None, counts), key=amount, default="")
    cpu, pools = (
        said("cpu_model") or said("cpu_arch"),
        [f"{n} x {k}" for k, n in host.pools.items()],
    )
    gpus = cards and f"{cards} x {said('gpu_model') or said('gpu_cap') or 'GPU'} {said('gpu_mem')}"
    cpus = f"{said('ncpus')} ({cpu})" if cpu else said("ncpus")
    parts = (gpus, *pools, cpus, said("mem"), said("infiniband_speed"), said("os"))
    return ", ".join(part.strip() for part in parts if part.strip())
