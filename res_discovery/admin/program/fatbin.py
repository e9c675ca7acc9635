"""Reads the headers of CUDA's fatbins. NVIDIA does not document them; `cuobjdump` is the oracle.

Each source file leaves one fatbin, which has its kernels once for each target.
"""

import re
import struct
from typing import FrozenSet, List, NamedTuple, Set, Tuple

from .elf import MAGIC, Elf, Span
from .reader import Reader

Version = Tuple[int, int]
NO_VERSION = (0, 0)

_FATBIN_MAGIC = 0xBA55ED50
_LINKED_WRAPPER = (0x466243B1, 2)
_PTX, _BINARY = 1, 2
_FLAG_A, _FLAG_F = 1 << 20, 1 << 21
_ENTRY = "<H2xIQ8xHHI8xQ"
_SHF_ALLOC = 2
# A binary with no code is about 1.5 kB, and a toolkit's name is near the start.
_HEAD_SIZE = 8192
_RELEASE = re.compile(rb"Cuda compilation tools, release ([0-9]{1,2})\.([0-9]),")
# The newest toolkit that writes each PTX version, where that is not PTX's plus 4.0.
_PTX_TOOLKITS = {
    **{(6, 3): (10, 0), (6, 4): (10, 1), (6, 5): (10, 2)},
    **{(8, 5): (12, 6), (8, 6): (12, 7), (8, 7): (12, 8), (8, 8): (12, 9)},
}


class Fatbin(NamedTuple):
    """`binaries` are such as `sm_90a`, and `ptx` such as `compute_80`.

    `is_linked` says that the device linker made it. `is_empty` says that it has no code or data,
    and `is_opaque` that its binaries are compressed.
    """

    binaries: FrozenSet[str]
    ptx: FrozenSet[str]
    toolkit: Version
    is_linked: bool
    is_empty: bool
    is_opaque: bool


def fatbins_in(elf: Elf, section_name: str) -> List[Fatbin]:
    section = elf.sections.get(section_name)
    if not section:
        return []
    reader = elf.reader
    linked_addresses = _linked_addresses(elf)
    fatbins = []
    offset = section.offset
    end = section.offset + section.size
    while offset + 16 <= end:
        magic, header_size, size = reader.unpack("<I2xHQ", offset)
        if magic == 0:  # The linker's padding.
            offset += 8
            continue
        if magic != _FATBIN_MAGIC or header_size < 16 or offset + header_size + size > end:
            raise reader.damaged("its CUDA code has a wrong header")
        address = section.address + offset - section.offset
        body = Span(address, offset + header_size, size)
        fatbins.append(_read_fatbin(reader, body, address in linked_addresses))
        offset += header_size + size
    return fatbins


def _linked_addresses(elf: Elf) -> Set[int]:
    """Find the device linker's fatbins. Where a linker leaves the addresses blank, none is."""
    section = elf.sections.get(".nvFatBinSegment")
    if not section:
        return set()
    addresses = set()
    for offset in range(section.offset, section.offset + section.size - 23, 24):
        magic, version, address = elf.reader.unpack("<IIQ", offset)
        if (magic, version) == _LINKED_WRAPPER and address:
            addresses.add(address)
    return addresses


def _read_fatbin(reader: Reader, body: Span, is_linked: bool) -> Fatbin:
    binaries: Set[str] = set()
    ptx = set()
    toolkit = NO_VERSION
    head = b""
    offset = body.offset
    end = body.offset + body.size
    while offset < end:
        kind, header_size, size, minor, major, number, flags = reader.unpack(_ENTRY, offset)
        if header_size < struct.calcsize(_ENTRY) or offset + header_size + size > end:
            raise reader.damaged("its CUDA code has a wrong size")
        if kind in (_PTX, _BINARY) and not 10 <= number < 300:
            raise reader.damaged("its CUDA code is for a target that does not exist")
        if kind == _PTX:
            ptx.add(f"compute_{number}{_suffix(flags)}")
            if major > 50 or minor > 9:
                raise reader.damaged("its PTX has a version that does not exist")
            toolkit = max(toolkit, _PTX_TOOLKITS.get((major, minor), (major + 4, minor)))
        if kind == _BINARY:
            if not binaries:
                head = reader.read(offset + header_size, min(size, _HEAD_SIZE))
            binaries.add(f"sm_{number}{_suffix(flags)}")
        offset += header_size + size
    is_plain = head.startswith(MAGIC) and len(head) >= 64
    if is_plain and not ptx:
        toolkit = _toolkit_of(head)
    is_empty = body.size == 0 or (is_plain and _loads_nothing(head))
    return Fatbin(frozenset(binaries), frozenset(ptx), toolkit, is_linked, is_empty, not is_plain)


def _suffix(flags: int) -> str:
    if flags & _FLAG_A:
        return "a"
    if flags & _FLAG_F:
        return "f"
    return ""


def _toolkit_of(binary: bytes) -> Version:
    release = _RELEASE.search(binary)
    if release:
        return int(release[1]), int(release[2])
    # Before that note, CUDA 12.4 wrote 124 as the ELF version.
    (number,) = struct.unpack_from("<I", binary, 20)
    if 50 <= number < 130:
        return number // 10, number % 10
    return NO_VERSION


def _loads_nothing(binary: bytes) -> bool:
    table, count = struct.unpack_from("<40xQ12xH", binary)
    if not count or table + 64 * count > len(binary):
        return False
    for index in range(count):
        flags, size = struct.unpack_from("<8xQ16xQ", binary, table + 64 * index)
        if flags & _SHF_ALLOC and size:
            return False
    return True
