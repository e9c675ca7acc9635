"""Works out which CPU and which C library a program needs."""

import re
from typing import List, Tuple

from ...model.minimums import OLDEST_GLIBC_MINOR
from ...system.errors import CommandError
from ..wording import abridge
from .files import File
from .needs import Needs
from .reader import shown

_GLIBC_VERSION = re.compile(r"GLIBC_2\.([0-9]{1,2})(\.[0-9]+)?")
# This version marks a feature of the loader, and has no number.
_GLIBC_FEATURES = {"GLIBC_ABI_DT_RELR": 36}
_ON_EVERY_HOST = re.compile(
    r"(lib(c|m|mvec|dl|rt|util|pthread|resolv|gcc_s|cuda)\.so|ld-linux|ld64\.so)"
)


def add_glibc(needs: Needs, files: List[File], wheels: List[Tuple[int, str]]) -> None:
    minors = []
    for file in files:
        for version in file.linkage.versions:
            numbered = _GLIBC_VERSION.fullmatch(version)
            if numbered:
                minors.append((int(numbered[1]), file.name))
            elif version in _GLIBC_FEATURES:
                minors.append((_GLIBC_FEATURES[version], file.name))
    minors += wheels
    if minors:
        minor, owner = max(minors, key=lambda pair: pair[0])
        published = max(minor, OLDEST_GLIBC_MINOR)
        needs.add("glibc_min", f"2.{published}", f"{owner} needs glibc 2.{minor}")


def add_cpu(needs: Needs, files: List[File]) -> None:
    if not files:
        needs.doubt("Which kind of CPU it is built for could not be read.")
        return
    highest = max(files, key=lambda file: file.x86_level)
    for file in files:
        if file.family != highest.family:
            raise CommandError(
                f"{highest.name} is built for {highest.family}, but {file.name} for {file.family}"
            )
    target = highest.family
    if highest.x86_level > 1:
        target += f"_v{highest.x86_level}"
    else:
        needs.doubt("A build with -march may need a newer CPU, which its files do not say.")
    needs.add("cpu_arch", target, f"{highest.name} is built for {target}")


def add_unread(needs: Needs, files: List[File], missing: List[str]) -> None:
    names = [shown(name) for name in missing if not _ON_EVERY_HOST.match(name)]
    if names:
        needs.doubt(f"The host or a module must supply these, unread here: {abridge(names)}.")
    for file in files:
        if not file.has_sections:
            needs.doubt(f"{file.name} has no table of sections, so its GPU code cannot be found.")
