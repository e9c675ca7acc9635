"""Explains each element of `node_faults` in words, and says what to do about it."""

import re
from typing import NamedTuple


class Cause(NamedTuple):
    what: str
    advice: str


# By check. The card's name goes in the braces.
_OF_A_CARD = {
    "gpu_missing": Cause(
        "{} does not answer, or has gone",
        "reboot; if it is still lost, reseat or replace it, or put its address in gpu.exclude",
    ),
    "gpu_memory": Cause(
        "{} has memory that cannot be repaired, and is not counted",
        "replace it; with an AMD card, reboot first and see whether the errors return",
    ),
    "gpu_reset": Cause(
        "the driver asks for a reset of {}, which is not counted",
        "when its jobs have ended, run `nvidia-smi -r`, or reboot",
    ),
    "gpu_fabric": Cause(
        "the NVLink fabric is not up for {}, or is unhealthy, so CUDA can fail with error 802",
        "start nvidia-fabricmanager, at the driver's own version; `nvidia-smi -q` has the state",
    ),
    "gpu_not_ready": Cause(
        "{} takes no work: it is prohibited, serves guests, or waits in confidential mode",
        "see `nvidia-smi -q` and `nvidia-smi conf-compute -grs`",
    ),
    "gpu_ecc": Cause(
        "{} has had uncorrectable memory errors, or waits to retire memory",
        "reset it when it is idle",
    ),
    "gpu_link": Cause(
        "{} has fewer PCIe lanes than before or than similar cards, or its links need recovery",
        "reseat it, unless `nvidia-smi -q` names a recovery action",
    ),
    "gpu_nvlink": Cause(
        "{} has fewer active NVLinks than the host's other cards of that model",
        "see `nvidia-smi nvlink -s`, and reset it; if it has no bridge, use health.ignore",
    ),
    "gpu_slowdown": Cause("{} is slowed by heat or by its power supply", "check cooling and power"),
}
# By the detail of `gpu_driver`.
_OF_THE_DRIVER = {
    "nvml_error_9": Cause(
        "the NVIDIA driver is not loaded", "load it, or build it for this kernel"
    ),
    "nvml_error_18": Cause(
        "NVIDIA's library was upgraded under the loaded driver", "reboot, or reload the module"
    ),
    "not_loaded": Cause("no driver is bound to its GPUs", "load one, or list them in gpu.exclude"),
    "no_library": Cause(
        "it has an NVIDIA GPU, but neither NVML nor nvidia-smi",
        "install the driver, set gpu.nvml_library, or put the card's address in gpu.exclude",
    ),
    "no_kfd": Cause(
        "amdgpu runs without KFD, which ROCm needs", "use a kernel with CONFIG_HSA_AMD; see `dmesg`"
    ),
    "timeout": Cause(
        "the GPU driver has not answered in time, three times running",
        "turn persistence mode on or raise `timeout`; reboot if it hangs",
    ),
    "crashed": Cause("the GPU driver's library crashes", "install the driver again"),
}
# By the whole element.
_OF_THE_HOST = {
    "gpu_not_ready.no_uvm": Cause(
        "CUDA needs the module nvidia-uvm and its device file, which no user can set up here",
        "run `nvidia-modprobe -u -c 0` at boot, or make that program setuid",
    ),
    "probe.fence": Cause(
        "jobs cannot be fenced in, so CUDA_VISIBLE_DEVICES is only advice; "
        "a host where that has worked since its boot gives no GPUs",
        "mount cgroup v2, and let the MoM write to its own group",
    ),
    "probe.pools": Cause(
        "some GPU meets two pools, or its pool cannot be told, so no job gets it",
        "`res-discovery show` on the host names it; mend gpu.pools",
    ),
}
_SHORTFALL = "mend the host, or change what `expect` asks of it"


def explain(element: str) -> Cause:
    """Say what an element such as `gpu_ecc.0000_1a_00.0` means, and what to do about it."""
    if element in _OF_THE_HOST:
        return _OF_THE_HOST[element]
    check, _, detail = element.partition(".")
    if check == "gpu_driver" and detail in _OF_THE_DRIVER:
        return _OF_THE_DRIVER[detail]
    if check == "probe":
        return Cause(f"probe {detail} has failed", "the host's report.json has the error")
    if check == "link_speed" and "_port_" in detail:
        return Cause(
            f"{detail.replace('_port_', ' port ')} is slower than the host's similar adapters",
            "check its cable and its switch's port; if it is meant, use health.ignore",
        )
    if detail.startswith("not_") or "_of_" in detail:
        return _shortfall(check, detail)
    if check == "gpu_driver":
        what = f"the GPU driver fails ({detail.replace('_', ' ')})"
        return Cause(what, "see `dmesg`, and reboot")
    if check in _OF_A_CARD:
        what, advice = _OF_A_CARD[check]
        return Cause(what.format(_card(detail)), advice)
    return Cause(element, "this command is too old to know that fault")


def _shortfall(check: str, detail: str) -> Cause:
    """Explain a detail such as `3_of_4` or `not_a100`."""
    actual, is_an_amount, expected = detail.partition("_of_")
    if check == "gpu_missing" and is_an_amount:
        what = f"its ngpus is {expected}, and it has {actual} usable GPUs"
        return Cause(what, "mend the host or lower ngpus; if that is meant, use health.ignore")
    if detail.startswith("not_"):
        word = detail[len("not_") :]
        return Cause(f"{check}={word} is expected, but the host does not have it", _SHORTFALL)
    return Cause(f"{check} is {actual}, and {expected} is expected", _SHORTFALL)


def _card(detail: str) -> str:
    if not detail:
        return "a GPU"
    index = re.fullmatch("index_([0-9]+)", detail)
    if index:
        return f"GPU {index[1]}"
    return f"the GPU at {detail.replace('_', ':')}"


def are_many(held: int, hosts: int) -> bool:
    """Say whether so many hosts are held that a mistake in the config is the likelier cause."""
    return held > 1 and 4 * held > hosts


def many_held(held: int, hosts: int) -> str:
    return (
        f"the gate holds {held:,} of {hosts:,} hosts, so jobs may wait though PBS shows them free"
    )
