"""Reads a program and the libraries that it brings, which it finds as the dynamic loader does."""

import os
import re
from typing import FrozenSet, List, NamedTuple, Optional, Tuple

from .elf import Elf, Linkage
from .fatbin import Fatbin, fatbins_in
from .offload_bundle import bundles_in
from .reader import Budget, Reader, shown

# Each host has its own copy of what lies here, so this machine's copy says nothing.
_SYSTEM_FOLDER = re.compile(r"/+(usr/)?(s?bin|libexec|lib|lib64)(/|\Z)")
# These pick their kernels for the card at run time, so no card runs all that they hold.
NVIDIA_LIBRARY = re.compile(
    r"lib(cudart|cublas|cudnn|cufft|cufile|cupti|curand|cusolver|cusparse|cutensor|cudss"
    r"|nccl|npp|nvjpeg|nvJitLink|nvrtc|nvshmem)"
)
AMD_LIBRARY = re.compile(r"lib(amdhip64|rccl|MIOpen|(roc|hip)(blas|fft|rand|rtc|solver|sparse))")
TORCH_LIBRARY = re.compile(r"lib(torch_(cuda|hip|nvshmem)|magma\.|aotriton)")


class File(NamedTuple):
    """`relocatable` is the device code of a build with `-rdc`, as it was before linking."""

    path: str
    family: str
    x86_level: int
    linkage: Linkage
    has_sections: bool
    fatbins: List[Fatbin]
    relocatable: List[Fatbin]
    bundles: List[Optional[FrozenSet[str]]]

    @property
    def name(self) -> str:
        return shown(os.path.basename(self.path))


def read_file(path: str, budget: Budget, with_kernels: bool) -> File:
    with Reader(path, budget) as reader:
        elf = Elf(reader)
        file = File(
            path, elf.family, elf.x86_level(), elf.linkage(), bool(elf.sections), [], [], []
        )
        if with_kernels:
            file.fatbins.extend(fatbins_in(elf, ".nv_fatbin"))
            file.relocatable.extend(fatbins_in(elf, "__nv_relfatbin"))
            file.bundles.extend(bundles_in(elf))
    # Working out a fatbin's cards costs far more than reading it.
    budget.spend(path, steps=200 * len({*file.fatbins, *file.relocatable}))
    return file


def read_with_libraries(paths: List[str], budget: Budget) -> Tuple[List[File], List[str]]:
    """Return the files, and the names of the libraries that are left for each host to find."""
    queue: List[Tuple[str, List[str]]] = [(path, []) for path in paths]
    # The loader takes each name once, which also ends any loop.
    found_names = {os.path.basename(path) for path in paths}
    needed_names = set()
    files = []
    for path, inherited in queue:
        file = read_file(path, budget, with_kernels=not _picks_its_kernels(path))
        files.append(file)
        # A RUNPATH hides each RPATH, and only an RPATH serves the libraries' libraries too.
        if file.linkage.runpath:
            folders = _own_folders(file.linkage.runpath, path, budget)
        else:
            folders = _own_folders(file.linkage.rpath, path, budget) + inherited
            inherited = folders
        budget.spend(path, steps=len(folders))
        for name in file.linkage.libraries:
            needed_names.add(name)
            if name in found_names:
                continue
            budget.spend(path, steps=2 * len(folders))
            library = _find(name, folders)
            if library:
                found_names.add(name)
                queue.append((library, inherited))
    return files, sorted(needed_names - found_names)


def is_the_systems(path: str) -> bool:
    return bool(_SYSTEM_FOLDER.match(os.path.normpath(path)))


def _picks_its_kernels(path: str) -> bool:
    name = os.path.basename(path)
    return any(kind.match(name) for kind in (NVIDIA_LIBRARY, AMD_LIBRARY, TORCH_LIBRARY))


def _own_folders(entries: List[str], path: str, budget: Budget) -> List[str]:
    budget.spend(path, steps=2 * len(entries))
    origin = os.path.dirname(path)
    folders = []
    for entry in entries:
        folder = re.sub(r"\A\$(ORIGIN|\{ORIGIN\})", lambda _: origin, entry)
        # A relative entry depends on where the job starts.
        if os.path.isabs(folder) and not is_the_systems(folder) and os.path.isdir(folder):
            folders.append(folder)
    return folders


def _find(name: str, folders: List[str]) -> Optional[str]:
    candidates = [os.path.join(folder, name) for folder in folders]
    if "/" in name:
        candidates = [name] if os.path.isabs(name) and not is_the_systems(name) else []
    for candidate in candidates:
        if os.path.lexists(candidate):
            return candidate
    return None
