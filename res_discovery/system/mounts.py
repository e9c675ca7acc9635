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

    def covers(self, path: str) -> bool:
        """Say whether `path` is the mount point or lies under it."""
        return f"{path}/".startswith(self.path.rstrip("/") + "/")


def parse(lines: Iterable[str]) -> List[Mount]:
    """Parse the lines of mountinfo or of the older /proc/mounts, and skip any other line."""
    return [mount for mount in map(_parse_line, lines) if mount]


def of_cgroups(table: str) -> List[Mount]:
    """List the cgroup mounts of either version, with those under /sys/fs/cgroup first."""
    # A host can have thousands of mounts, so the other lines are not parsed.
    likely = parse(line for line in table.split("\n") if " cgroup" in line or " cpuset " in line)
    cgroups = [mount for mount in likely if mount.filesystem in ("cgroup", "cgroup2", "cpuset")]
    return sorted(cgroups, key=lambda mount: not mount.path.startswith("/sys/fs/cgroup"))


def leading_to(path: str, table: str) -> List[Mount]:
    """List the mounts on the way to `path`, which has no link in it. The last one holds it."""
    covering = [mount for mount in parse(table.split("\n")) if mount.covers(path)]
    # Of two mounts at one path, the later hides the earlier, and the sort keeps their order.
    return sorted(covering, key=lambda mount: len(mount.path))


def _parse_line(line: str) -> Optional[Mount]:
    head, _, tail = line.rstrip().partition(" - ")
    # Single spaces part the fields, because the source can be empty.
    before = head.split(" ")
    after = tail.split(" ")
    if len(before) >= 6 and len(after) >= 3:  # mountinfo
        device, root, path = map(_unescape, before[2:5])
        filesystem, source = map(_unescape, after[:2])
        options = before[5].split(",") + after[2].split(",")
        return Mount(device, path, filesystem, source, options, root)
    if len(before) == 6 and not tail:  # /proc/mounts
        source, path, filesystem = map(_unescape, before[:3])
        return Mount("", path, filesystem, source, before[3].split(","))
    return None


def _unescape(field: str) -> str:
    """Undo the kernel's escapes. It writes a space and the like as a backslash and octal digits."""
    if "\\" not in field:
        return field
    plain, *pieces = system_path(field).split(b"\\")
    for piece in pieces:
        digits = piece[:3]
        is_octal = len(digits) == 3 and not digits.strip(b"01234567")
        if is_octal and int(digits, 8) < 256:
            plain += bytes([int(digits, 8)]) + piece[3:]
        else:
            plain += b"\\" + piece
    return plain.decode("utf-8", "surrogateescape")
