"""A kind of host in a few words."""

from typing import Dict, Iterator, List, Tuple

from ...model import minimums
from . import profiles
from .profiles import Profile

_ROWS = {
    "CPU": {
        **dict.fromkeys(("cpu_vendor", "cpu_model", "cpu_arch"), "{}"),
        **{"ncpus": "{} CPUs", "mem": "{}"},
    },
    "GPU": {
        **{"gpu_count": "{} GPUs", "gpu_model": "{}", "gpu_mem": "{}", "gpu_cap": "{}"},
        **{"gpu_driver": "driver {}", "cuda_version": "CUDA {}"},
    },
    "network": {"infiniband_speed": "InfiniBand {}", "ethernet_speed": "Ethernet {}"},
    "software": {"os": "{}", "os_kernel": "kernel {}", "container_runtime": "{}"},
    "cgroups": {"cgroups": "{}"},
}


def _as_people_say(name: str, text: str) -> str:
    if name == "gpu_mem":  # As gpu_mem_min takes it.
        return (minimums.gpu_memories(int(profiles.amount(text))) or [text])[-1]
    if name.endswith("_speed") and text.isdigit():
        return f"{int(text) / 1000:g} Gb/s"
    return profiles.headline(name, text)


def rows(facts: Dict[str, str]) -> List[Tuple[str, str]]:
    said = {name: _as_people_say(name, text) for name, text in facts.items()}
    if "cpu_model" in said:
        said.pop("cpu_vendor", None)
    found = [
        (title, ", ".join(form.format(said[k]) for k, form in parts.items() if k in said))
        for title, parts in _ROWS.items()
    ]
    return [row for row in found if row[1]]


def differences(facts: Dict[str, str], other: Dict[str, str]) -> Iterator[Tuple[str, str]]:
    """For two kinds whose rows read the same: each resource, and how the first one's differs."""
    for name in sorted(k for k in {*facts, *other} if facts.get(k) != other.get(k)):
        own, theirs = facts.get(name, "").split(","), other.get(name, "").split(",")
        gained, lost = [k for k in own if k not in theirs], [k for k in theirs if k not in own]
        if len(own) + len(theirs) == 2 or not (gained or lost):
            yield name, f"is {facts.get(name, 'absent')}, not {other.get(name, 'absent')}"
        else:
            parts = (("has", gained), ("lacks", lost))
            yield name, " and ".join(f"{verb} {', '.join(k[:12])}" for verb, k in parts if any(k))


def in_brief(host: Profile) -> str:
    def said(name: str, form: str = "{}") -> str:
        return form.format(_as_people_say(name, host.get(name))) if host.get(name) else ""

    cards = host.get("gpu_count") or host.get("ngpus")
    gpus = [cards, "x", said("gpu_model") or said("gpu_cap") or "GPU", said("gpu_mem")]
    parts = [
        " ".join(gpus).strip() if cards else "",
        f"{said('ncpus', '{} CPUs')} {said('cpu_model', '({})') or said('cpu_arch', '({})')}",
        said("mem"),
        said("infiniband_speed", "InfiniBand {}"),
        said("os"),
    ]
    return ", ".join(part.strip() for part in parts if part.strip())
