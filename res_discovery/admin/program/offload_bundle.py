"""Reads the headers of clang's offload bundles, which hold a HIP program's code for AMD GPUs."""

import re
from typing import FrozenSet, List, Optional, Tuple

from .elf import Elf
from .reader import Reader

_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_MAGIC = b"CCOB"
# Where each version of a compressed bundle has its size. The first version has none.
_SIZE_LAYOUTS = {2: "<8xI", 3: "<8xQ"}
TARGET = r"gfx[0-9a-f]{1,4}(?:(?:-[0-9])?-generic)?(?::(?:xnack|sramecc)[+-]){0,2}"


def bundles_in(elf: Elf) -> List[Optional[FrozenSet[str]]]:
    """Return each bundle's targets, such as `gfx90a:xnack+`, or None if it is compressed."""
    section = elf.sections.get(".hip_fatbin")
    if not section:
        return []
    reader = elf.reader
    bundles: List[Optional[FrozenSet[str]]] = []
    offset = section.offset
    end = section.offset + section.size
    while offset < end:
        page = reader.read(offset, min(4096, end - offset))
        if page == bytes(len(page)):  # Far quicker than lstrip.
            offset += len(page)
            continue
        padding = len(page) - len(page.lstrip(b"\0"))
        if padding:
            offset += padding
            continue
        if page.startswith(_COMPRESSED_MAGIC):
            bundles.append(None)
            (version,) = reader.unpack("<4xH", offset)
            if version not in _SIZE_LAYOUTS:
                break
            (size,) = reader.unpack(_SIZE_LAYOUTS[version], offset)
        elif page.startswith(_MAGIC):
            targets, size = _read_bundle(reader, offset)
            bundles.append(targets)
        else:
            raise reader.damaged("its HIP code has a wrong header")
        if not size or offset + size > end:
            raise reader.damaged("its HIP code has a wrong size")
        offset += size
    return bundles


def _read_bundle(reader: Reader, start: int) -> Tuple[FrozenSet[str], int]:
    """Return a bundle's targets and its size."""
    (count,) = reader.unpack("<24xQ", start)
    position = 32
    size = position
    targets = set()
    for _ in range(count):
        code_offset, code_size, name_size = reader.unpack("<QQQ", start + position)
        if not 0 < name_size < 256:
            raise reader.damaged("its HIP code has a wrong name")
        name = reader.read(start + position + 24, name_size).decode("latin-1")
        target = re.search(rf"-({TARGET})\Z", name)
        if target:
            targets.add(target[1])
        position += 24 + name_size
        size = max(size, position, code_offset + code_size)
    return frozenset(targets), size
