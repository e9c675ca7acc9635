"""Reads what a program needs of a host. Nothing here runs or imports the program."""

import os
from typing import List, Optional

from ...system.errors import CommandError
from . import amd, nvidia, pytorch, system
from .elf import MAGIC
from .environment import environment_at, own_interpreter, torch_in, wheel_glibcs
from .fatbin import NO_VERSION
from .files import TORCH_LIBRARY, File, read_with_libraries
from .needs import Needs
from .reader import Budget, Reader, shown

__all__ = ["Needs", "is_a_program", "needs_of"]


def is_a_program(path: str) -> bool:
    """Say whether this is an ELF file, a Python environment, or an environment's `bin/python`."""
    if not path or "\0" in path:
        return False
    return environment_at(path) is not None or _is_elf(path)


def needs_of(path: str) -> Needs:
    """Raises CommandError if a file cannot be read, or if no host could run the program."""
    if not path or "\0" in path:
        raise CommandError(f"'{shown(path)}' is not a valid path")
    needs = Needs([], [], [])
    budget = Budget()
    environment = environment_at(path)
    if environment:
        _read_environment(needs, environment, budget)
    else:
        _read_program(needs, path, budget)
    return needs


def _is_elf(path: str) -> bool:
    try:
        with Reader(path, Budget()) as reader:
            return reader.read_up_to(0, 4) == MAGIC
    except CommandError:
        return False


def _read_program(needs: Needs, path: str, budget: Budget) -> None:
    # A program's $ORIGIN is where its links lead. A bad link is left for the reader to explain.
    if os.path.isfile(path):
        path = os.path.realpath(path)
    files, missing = read_with_libraries([path], budget)
    _add_gpu(needs, files, missing, _linked_torch(files, budget))
    system.add_glibc(needs, files, [])
    system.add_cpu(needs, files)
    system.add_unread(needs, files, missing)
    needs.doubt("Libraries that it loads, and kernels that it compiles, at run time are not seen.")


def _linked_torch(files: List[File], budget: Budget) -> Optional[pytorch.Torch]:
    for file in files:
        if TORCH_LIBRARY.match(file.name) and file.name.startswith("libtorch"):
            targets = pytorch.targets_beside(os.path.dirname(file.path), budget)
            package = os.path.dirname(os.path.dirname(file.path))
            if os.path.isfile(f"{package}/version.py"):
                return pytorch.read_torch(package, budget)
            # Without PyTorch's version, nothing says which driver its PTX needs.
            binaries = frozenset(name for name in targets if not name.startswith("compute_"))
            is_hip = any(name.startswith("gfx") for name in targets)
            return pytorch.Torch("PyTorch", NO_VERSION, is_hip, binaries)
    return None


def _read_environment(needs: Needs, environment: str, budget: Budget) -> None:
    paths = []
    torch = None
    torch_folder = torch_in(environment)
    if torch_folder:
        torch = pytorch.read_torch(torch_folder, budget)
        paths += pytorch.libraries_of(torch_folder)
    interpreter = own_interpreter(environment)
    if interpreter and _is_elf(interpreter):
        paths.append(interpreter)
    files, missing = read_with_libraries(paths, budget)
    if not torch:
        needs.doubt("It has no PyTorch of its own, and no other package's GPU code is read.")
    elif not torch.targets:
        needs.doubt(f"{torch.name} has no CUDA or ROCm, and no other package's GPU code is read.")
    else:
        _add_gpu(needs, files, missing, torch)
        needs.doubt("Other packages, and kernels compiled at run time, may need a newer card.")
    system.add_glibc(needs, files, wheel_glibcs(environment, budget))
    system.add_cpu(needs, files)
    system.add_unread(needs, files, missing)


def _add_gpu(
    needs: Needs, files: List[File], missing: List[str], torch: Optional[pytorch.Torch]
) -> None:
    names = [file.name for file in files] + missing
    nvidia.add_needs(needs, files, names, torch)
    has_cuda = bool(needs.terms)
    amd_needs = Needs([], [], needs.unknown)
    amd.add_needs(amd_needs, files, names, torch)
    if has_cuda and amd_needs.terms:
        # One request cannot ask for a CUDA driver on only some of its hosts.
        resource, text = amd_needs.terms[0]
        needs.doubt(f"It has HIP code too, so {resource}={text} may do in place of NVIDIA's terms.")
    else:
        needs.terms.extend(amd_needs.terms)
        needs.evidence.extend(amd_needs.evidence)
