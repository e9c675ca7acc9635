"""Reads what PyTorch says of its own build.

Its fatbins would mislead: a few are for one card only, and are chosen at run time.
"""

import os
import re
from typing import FrozenSet, List, NamedTuple

from ...model.minimums import version_pair
from ...system.errors import CommandError
from .elf import Elf
from .fatbin import NO_VERSION, Version
from .offload_bundle import TARGET
from .reader import Budget, Reader, shown

_TARGET = rf"(?:(?:sm|compute)_[0-9]{{2,3}}[af]?|{TARGET})"
# This string is what `torch.cuda.get_arch_list()` returns.
_TARGET_LIST = re.compile(rf"\x00({_TARGET}(?:[ ;]{_TARGET}){{0,99}})(?=\x00)".encode())
_MOST_CONSTANTS = 16 << 20


class Torch(NamedTuple):
    """`targets` is empty for a build that has only CPU code."""

    name: str
    cuda: Version
    is_hip: bool
    targets: FrozenSet[str]


def libraries_of(folder: str) -> List[str]:
    """Return the libraries that `import torch` loads first."""
    paths = [f"{folder}/lib/libtorch_python.so"]
    if os.path.exists(f"{folder}/lib/libtorch_global_deps.so"):
        paths.append(f"{folder}/lib/libtorch_global_deps.so")
    return paths


def read_torch(folder: str, budget: Budget) -> Torch:
    with Reader(f"{folder}/version.py", budget) as reader:
        source = reader.read_up_to(0, 16384).decode("latin-1")
    version = _assigned("__version__", source)
    if not version:
        raise reader.damaged("it names no version")
    name = f"PyTorch {version}"
    cuda = version_pair(_assigned("cuda", source))
    is_hip = bool(_assigned("hip", source))
    if cuda == NO_VERSION and not is_hip:
        return Torch(name, cuda, is_hip, frozenset())
    return Torch(name, cuda, is_hip, targets_beside(f"{folder}/lib", budget))


def _assigned(variable: str, source: str) -> str:
    pattern = rf"""^{variable}(?:: [^=\n]{{1,40}})? ?= ?['"]([0-9A-Za-z.+_-]{{1,80}})['"]"""
    assignment = re.search(pattern, source, re.MULTILINE)
    return assignment[1] if assignment else ""


def targets_beside(library_folder: str, budget: Budget) -> FrozenSet[str]:
    path = f"{library_folder}/libtorch_python.so"
    constants = b""
    with Reader(path, budget) as reader:
        section = Elf(reader).sections.get(".rodata")
        if section:
            constants = reader.read(section.offset, min(section.size, _MOST_CONSTANTS))
    lists = _TARGET_LIST.findall(b"\0" + constants)
    if not lists:
        raise CommandError(f"{shown(path)} does not list the GPUs that PyTorch is built for")
    return frozenset(re.split("[ ;]", max(lists, key=len).decode()))
