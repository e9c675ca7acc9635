"""Finds what a venv or a conda environment holds."""

import glob
import os
import re
from typing import List, Optional, Tuple

from ...system.errors import CommandError
from .files import is_the_systems
from .reader import Budget, Reader, shown

_OLD_TAGS = {"1": 5, "2010": 12, "2014": 17}


def environment_at(path: str) -> Optional[str]:
    """Return the environment's folder, given that folder or its `bin/python`."""
    # Not realpath, since a venv's python is a link that leads out of it.
    folder = os.path.abspath(path)
    parent, name = os.path.split(folder)
    is_python = re.fullmatch(r"python[0-9.]*t?", name) and os.path.basename(parent) == "bin"
    if is_python and os.path.lexists(folder):
        folder = os.path.dirname(parent)
    if os.path.isfile(f"{folder}/pyvenv.cfg") or os.path.isdir(f"{folder}/conda-meta"):
        return folder
    return None


def own_interpreter(environment: str) -> Optional[str]:
    link = f"{environment}/bin/python"
    if not os.path.isfile(link):
        return None
    interpreter = os.path.realpath(link)
    if is_the_systems(interpreter):
        return None
    return interpreter


def _installed(environment: str, pattern: str) -> List[str]:
    paths = glob.glob(f"{glob.escape(environment)}/lib*/python3*/site-packages/{pattern}")
    # `lib64` and conda's `python3.1` are links.
    return sorted({os.path.realpath(os.path.dirname(path)) for path in paths})


def torch_in(environment: str) -> Optional[str]:
    folders = _installed(environment, "torch/version.py")
    if len(folders) > 1:
        raise CommandError(f"{shown(environment)} has PyTorch for more than one Python")
    return folders[0] if folders else None


def wheel_glibcs(environment: str, budget: Budget) -> List[Tuple[int, str]]:
    """Return the glibc minor that each wheel's `manylinux` tag promises, and the wheel's name."""
    glibcs = []
    for folder in _installed(environment, "*.dist-info/WHEEL"):
        with Reader(f"{folder}/WHEEL", budget) as reader:
            text = reader.read_up_to(0, 4096).decode("latin-1")
        minors = [int(minor) for minor in re.findall(r"-manylinux_2_([0-9]{1,2})_", text)]
        minors += [_OLD_TAGS[tag] for tag in re.findall(r"-manylinux(1|2010|2014)_", text)]
        if minors:
            name = shown(os.path.splitext(os.path.basename(folder))[0])
            glibcs.append((min(minors), f"the wheel {name}"))
    return glibcs
