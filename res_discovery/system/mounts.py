"""Reads the mount table, which is the kernel's list of the file systems that are mounted."""

from .hints import Iterable, List, NamedTuple, Optional
from .text import system_path

MOUNTINFO = "/proc/self/mountinfo"


class Mount(NamedTuple):
    device: str  # its major and minor number, such as 8:1
    path: str
    filesystem: str
    source: str
    options: List[str]  # the mount's own, then those of its file system
    root: str = "/"  # the folder of that file system that appears at `path`


def parse(lines: Iterable[str]) -> List[Mount]:
    """Takes the lines of mountinfo or of the older /proc/mounts, and skips any other line."""
    return list(filter(None, map(_mount, lines)))


def of_cgroups(table: str) -> List[Mount]:
    """Returns the cgroup mounts of either version, with those under /sys/fs/cgroup first."""
    # A host can have thousands of mounts, so the other lines are not parsed.
    likely = parse(line for line in table.split("\n") if " cgroup" in line or " cpuset " in line)
    found = (mount for mount in likely if mount.filesystem in ("cgroup", "cgroup2", "cpuset"))
    return sorted(found, key=lambda mount: not mount.path.startswith("/sys/fs/cgroup"))


def _mount(line: str) -> Optional[Mount]:
    # Single spaces part the fields, because the source can be empty.
    before, after = (part.split(" ") for part in line.rstrip().partition(" - ")[::2])
    if len(before) >= 6 and len(after) >= 3:
        device, root, path, filesystem, source = map(_unescape, before[2:5] + after[:2])
        return Mount(device, path, filesystem, source, f"{before[5]},{after[2]}".split(","), root)
    if len(before) == 6 and after == [""]:
        source, path, filesystem = map(_unescape, before[:3])
        return Mount("", path, filesystem, source, before[3].split(","))
    return None


def _unescape(field: str) -> str:
    """The kernel writes a space, a backslash and the like as a backslash and three octal digits."""
    if "\\" not in field:
        return field
    plain, *escaped = system_path(field).split(b"\\")
    for piece in escaped:
        is_octal = len(piece) >= 3 and piece < b"4" and not piece[:3].strip(b"01234567")
        plain += bytes([int(piece[:3], 8)]) + piece[3:] if is_octal else b"\\" + piece
    return plain.decode("utf-8", "surrogateescape")
