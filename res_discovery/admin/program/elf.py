"""Reads the few tables of a 64-bit ELF file that say what it needs.

No release of pyelftools that is still kept serves Python 3.6, and a bundle holds one version for
all Pythons. Nor does it bound its work on a hostile file.
"""

import struct
from typing import Dict, List, NamedTuple, Tuple

from ...system.errors import CommandError
from .reader import Reader, shown

MAGIC = b"\x7fELF"
_64_BIT_LITTLE_ENDIAN = b"\x02\x01"
_FAMILIES = {21: "ppc64le", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_PT_LOAD, _PT_DYNAMIC = 1, 2
_SHT_NOBITS = 8
_DT_NULL, _DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 0, 1, 5, 15, 29
_DT_VERNEED = 0x6FFFFFFE
_X86_ISA_NEEDED = struct.pack("<II", 0xC0008002, 4)
_LONGEST_NAME = 4096
_LONGEST_SEARCH_PATH = 1 << 17


class Span(NamedTuple):
    """A section or a segment."""

    address: int
    offset: int
    size: int


class Linkage(NamedTuple):
    """What the dynamic loader is told. `versions` are symbol versions, such as `GLIBC_2.28`."""

    libraries: List[str]
    rpath: List[str]
    runpath: List[str]
    versions: List[str]


class Elf:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        if reader.read_up_to(0, 4) != MAGIC:
            raise CommandError(f"{shown(reader.path)} is not a compiled program or library")
        kind, machine = reader.unpack("<4x2s12xH", 0)
        if kind != _64_BIT_LITTLE_ENDIAN or machine not in _FAMILIES:
            families = ", ".join(sorted(_FAMILIES.values()))
            raise CommandError(f"{shown(reader.path)} is built for none of these CPUs: {families}")
        self.family = _FAMILIES[machine]
        self._segments = self._read_segments()
        self.sections = self._read_sections()

    def _read_segments(self) -> List[Tuple[int, Span]]:
        table, count = self.reader.unpack("<32xQ16xH", 0)
        segments = []
        for index in range(count):
            kind, offset, address, size = self.reader.unpack("<I4xQQ8xQ", table + 56 * index)
            if kind in (_PT_LOAD, _PT_DYNAMIC):
                self.reader.check_within(offset, size)
                segments.append((kind, Span(address, offset, size)))
        return segments

    def _read_sections(self) -> Dict[str, Span]:
        table, count, names_index = self.reader.unpack("<40xQ12xHH", 0)
        if not table or not count:
            return {}
        if names_index >= count:
            raise self.reader.damaged("its sections have no names")
        (names,) = self.reader.unpack("<24xQ", table + 64 * names_index)
        sections = {}
        for index in range(count):
            name, kind, address, offset, size = self.reader.unpack(
                "<II8xQQQ24x", table + 64 * index
            )
            if kind != _SHT_NOBITS:
                self.reader.check_within(offset, size)
                sections[self.reader.text(names + name, _LONGEST_NAME)] = Span(
                    address, offset, size
                )
        return sections

    def _offset_of(self, address: int) -> int:
        for kind, segment in self._segments:
            if kind == _PT_LOAD and 0 <= address - segment.address < segment.size:
                return segment.offset + address - segment.address
        raise self.reader.damaged("it refers to an address that it does not have")

    def _dynamic_entries(self) -> List[Tuple[int, int]]:
        dynamic = dict(self._segments).get(_PT_DYNAMIC)
        if not dynamic:
            return []
        entries = []
        for offset in range(dynamic.offset, dynamic.offset + dynamic.size, 16):
            tag, value = self.reader.unpack("<QQ", offset)
            if tag == _DT_NULL:
                break
            entries.append((tag, value))
        return entries

    def linkage(self) -> Linkage:
        linkage = Linkage([], [], [], [])
        entries = self._dynamic_entries()
        values = dict(entries)
        if _DT_STRTAB not in values:
            return linkage
        strings = self._offset_of(values[_DT_STRTAB])
        for tag, value in entries:
            if tag == _DT_NEEDED:
                linkage.libraries.append(self.reader.text(strings + value, _LONGEST_NAME))
        for tag, folders in ((_DT_RPATH, linkage.rpath), (_DT_RUNPATH, linkage.runpath)):
            if tag in values:
                folders += self.reader.text(strings + values[tag], _LONGEST_SEARCH_PATH).split(":")
        if _DT_VERNEED in values:
            linkage.versions.extend(self._versions(self._offset_of(values[_DT_VERNEED]), strings))
        return linkage

    def _versions(self, offset: int, strings: int) -> List[str]:
        versions = []
        while True:
            count, to_first, to_next_library = self.reader.unpack("<2xH4xII", offset)
            version_offset = offset + to_first
            for _ in range(count):
                name, to_next = self.reader.unpack("<8xII", version_offset)
                versions.append(self.reader.text(strings + name, _LONGEST_NAME))
                version_offset += to_next
            if not to_next_library:
                return versions
            offset += to_next_library

    def x86_level(self) -> int:
        """Return 3 for x86-64-v3. Only a build with `-mneeded` says more than 1."""
        section = self.sections.get(".note.gnu.property")
        if self.family != "x86_64" or not section:
            return 1
        notes = self.reader.read(section.offset, min(section.size, 4096))
        _, _, rest = notes.partition(_X86_ISA_NEEDED)
        levels = int.from_bytes(rest[:1], "little") & 0b1111
        return max(levels.bit_length(), 1)
