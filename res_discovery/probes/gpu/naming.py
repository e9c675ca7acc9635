"""Turns GPU records into resources. PBS chooses which GPU a job gets, so a host advertises only
what all of its GPUs satisfy."""

from ...host.live import Host
from ...model.gpus import FoundGpu, Gpu, Survey
from ...model.values import MIB, Value
from ...system.hints import Dict, Iterable, List, Optional, Sequence
from .. import Finding
from . import capability, faults, pci
from .models import is_excluded, model_names, with_profile
from .vendors import TARGET_PREFIXES, VENDORS


def conclude(
    surveys: List[Survey], exclude: List[str], host: Host, ignored: List[str], assigns: bool
) -> Finding:
    gpus = sorted((gpu for survey in surveys for gpu in survey.gpus), key=lambda gpu: gpu.address)
    gpus = pci.with_widest_link(host, gpus)
    wanted = [gpu for gpu in gpus if not is_excluded(exclude, gpu.address, gpu.name)]
    usable = [gpu for gpu in wanted if faults.is_usable(gpu, ignored)]
    of_cards = [fault for gpu in wanted for fault in faults.faults(gpu, ignored, wanted)]
    problems = [problem for survey in surveys for problem in survey.problems]
    return Finding(
        values=resources(usable),
        problems=problems + (_not_givable(usable) if assigns else []),
        remark="; ".join(filter(None, [_unknown_ids(wanted), *(each.remark for each in surveys)])),
        devices=[_describe(host, gpu, gpu not in wanted, gpu in usable) for gpu in gpus],
        faults=[fault for survey in surveys for fault in survey.faults]
        + [(fault.check, fault.detail) for fault in of_cards],
    )


def _not_givable(gpus: List[Gpu]) -> List[str]:
    return [
        f"no job can be given the GPU at {gpu.address}: that needs {vendor.given_through}"
        for vendor in VENDORS
        for gpu in gpus
        if gpu.vendor == vendor.name and vendor.is_given_to_jobs and not gpu.can_be_given
    ]


def _unknown_ids(gpus: List[Gpu]) -> str:
    names = sorted({gpu.name for gpu in gpus if gpu.name and gpu.name.startswith(pci.UNLISTED)})
    return f"this release has no name for {', '.join(names)}; override gpu_model" if names else ""


def resources(cards: Sequence[Gpu]) -> Dict[str, Value]:
    gpus = [gpu for gpu in cards if gpu.slices_mib != []]  # MIG with no slices runs nothing.
    if not gpus:
        return {}
    sizes = [size for gpu in gpus for size in _sizes(gpu)]
    parts = {(part.name, "".join(part.profiles)) for gpu in gpus for part in gpu.parts()}
    first, *others = sorted(with_profile(model_names(name), profile) for name, profile in parts)
    shared_names = [name for name in first if all(name in names for names in others)]
    return {
        "gpu_cap": _capabilities(gpus),
        "gpu_mem": min(sizes) * MIB,
        "gpu_vendor": _shared(gpu.vendor for gpu in gpus),
        "gpu_model": shared_names,
        "gpu_mix": _mix(gpus, shared_names),
        "gpu_count": len(sizes),
        "gpu_sliced": any(gpu.slices_mib for gpu in gpus),
        "gpu_driver": _shared(gpu.driver for gpu in gpus),
        "nvlink_domain": _shared(gpu.nvlink_domain for gpu in gpus),
        "cuda_version": _shared(gpu.cuda for gpu in gpus),
    }


def _mix(gpus: List[Gpu], shared_names: List[str]) -> List[str]:
    """Lists the models, the smallest first, if they differ in their short name or their size.

    The server sees no single card, so this is how it learns which pools would part them.
    """
    ordered = sorted(gpus, key=lambda gpu: (gpu.memory_mib or 0, gpu.name or ""))
    models = list(dict.fromkeys(name for gpu in ordered for name in model_names(gpu.name)[:1]))
    sizes_differ = ordered[0].memory_mib != ordered[-1].memory_mib
    if not shared_names or (sizes_differ and len(models) > 1):
        return models
    return []


def _sizes(gpu: Gpu) -> List[int]:
    return [gpu.memory_mib or 0] if gpu.slices_mib is None else gpu.slices_mib


def _shared(values: Iterable[Optional[str]]) -> Optional[str]:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _capabilities(gpus: Sequence[Gpu]) -> List[str]:
    targets = [capability.target_of(gpu.capability) for gpu in gpus]
    if all(targets):
        return capability.answers(list(filter(None, targets)))
    common = _shared(gpu.capability for gpu in gpus)
    return [common] if common and common.startswith(TARGET_PREFIXES) else []


def _describe(host: Host, gpu: Gpu, excluded: bool, is_sound: bool) -> FoundGpu:
    folder = f"{pci.DEVICES}/{gpu.address}"
    return FoundGpu(
        gpu,
        numa_node=host.read_number(folder + "/numa_node"),
        local_cpus=host.read(folder + "/local_cpulist"),
        excluded=excluded,
        usable=is_sound and gpu.slices_mib != [],
    )
