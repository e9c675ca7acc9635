"""Builds the stand-in NVIDIA driver, and says which cards it has."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple, Optional

HERE = Path(__file__).parent


class Card(NamedTuple):
    name: str
    capability: str
    mib: int
    error: int = 0
    slices: Optional[list] = None  # (GPU instance, MiB, profile if any) for each compute instance
    set_mode_error: int = 0
    facts: dict = {}

    def having(self, **facts):
        return self._replace(facts={**self.facts, **facts})


# What healthy cards of each generation say. Idle, and capped by software, are not slowdowns.
ANY = {"link_width": 16, "slot_width": 16, "slowdown": 0x1 | 0x4 | 0x20}
RETIRING = {**ANY, "volatile_uncorrectable": 0, "retired_pages": 62, "retirement_pending": 0}
REMAPPING = {**ANY, "volatile_uncorrectable": 0, "remap_failed": 0, "remap_pending": 0}
ON_A_FABRIC = {**REMAPPING, "recovery_action": 0, "unrepairable": 0, "fabric_state": 3}

T4 = Card("Tesla T4", "7.5", 15360, facts={**RETIRING, "link_width": 8})
V100 = Card("Tesla V100-SXM2-16GB", "7.0", 16384, facts=RETIRING)
A100 = Card("NVIDIA A100-SXM4-40GB", "8.0", 40960, facts={**REMAPPING, "fabric_state": 0})
H100 = Card("NVIDIA H100 80GB HBM3", "9.0", 81559, facts=ON_A_FABRIC)


def sliced(*profiles):
    """An A100 of 40 GiB, with a MIG instance of each profile."""
    mib = {"1g.5gb": 4864, "2g.10gb": 9856, "3g.20gb": 20096}
    return A100._replace(slices=[(n + 1, mib[name], name) for n, name in enumerate(profiles)])


# The stand-in's functions that the real libraries of these drivers do not export.
LACKED = {"R535": ["nvmlDeviceGetUnrepairableMemoryFlag_v1", "nvmlDeviceGetGpuFabricInfoV"]}
LACKED["R470"] = [
    *LACKED["R535"],
    "nvmlDeviceGetComputeRunningProcesses_v3",
    "nvmlDeviceGetCurrentClocksEventReasons",
    "nvmlDeviceGetGpuFabricInfo",
    "nvmlDeviceGetMemoryInfo_v2",
    "nvmlSystemGetConfComputeGpusReadyState",
    "nvmlSystemGetConfComputeState",
]
LIBRARIES = {"newest": "libnvidia-ml.so.1", **{k: f"libnvidia-ml-{k}.so" for k in LACKED}}


def build(folder):
    folder.mkdir(parents=True, exist_ok=True)
    shared = ["-shared", "-fPIC", HERE / "nvml.c"]
    for release, names in LACKED.items():
        (folder / release).write_text(f"{{ local: {'; '.join(names)}; }};")
    for name, options in {
        "libnvidia-ml.so.1": shared,
        **{LIBRARIES[k]: [*shared, f"-Wl,--version-script={folder / k}"] for k in LACKED},
        "libnvidia-ml-old.so": [*shared, "-DOLD_DRIVER"],
        "nvidia-smi": [HERE / "nvidia_smi.c"],
    }.items():
        subprocess.run(["cc", "-o", folder / name, *options], check=True)
    shutil.copy(HERE / "mps_control.sh", folder / "nvidia-cuda-mps-control")
    return folder


def address(index):
    return f"0000:{0x1A + index:02x}:00.0"


def uuid(index):
    return f"GPU-00000000-0000-0000-0000-{index:012}"


def pci_device(vendor="0x10de", kind="0x030200", device="0x20b0", **more):
    return {"vendor": vendor, "class": kind, "device": device, **more}


class Driver:
    """The folder that $STANDIN_NVML names."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def has(self, *cards, cuda=12040, quirks=()):
        lines = ["driver 550.54.15", f"cuda {cuda}", *quirks]
        for card in cards:
            numbers = [card.mib, card.error, int(card.slices is not None), card.set_mode_error]
            words = [*card.capability.split("."), *map(str, numbers), card.name]
            lines.append("gpu " + " ".join(words))
            lines += ["slice " + " ".join(map(str, each)) for each in card.slices or ()]
            lines += [f"fact {name} {number}" for name, number in card.facts.items()]
        draft = self.folder / "draft"
        draft.write_bytes("\n".join([*lines, ""]).encode("latin-1"))
        draft.replace(self.folder / "machine")

    def reads(self, index, busy=-1, mib=-1, joules=-1, watts=-1, instance=0):
        draft = self.folder / "draft"
        draft.write_text(f"{busy} {mib} {joules} {watts}")
        draft.replace(self.folder / f"reading.{index + 100 * instance}")

    def inits(self):
        path = self.folder / "inits"
        return path.stat().st_size if path.exists() else 0

    def mode(self, index):
        path = self.folder / f"mode.{index}"
        return int(path.read_text() or -1) if path.exists() else 0
