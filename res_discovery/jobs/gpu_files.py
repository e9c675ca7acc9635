"""The device numbers of the host's GPUs."""

import os
import stat

from ..base.hints import Dict, Iterable, List, Tuple
from ..host.live import Host

# /dev/nvidiactl and /dev/nvidia-modeset come after it, and every job may have those.
_LAST_CARD = 253
_LAST_MINOR = 2**20 - 1

File = Tuple[str, str, int]


def _majors(host: Host) -> Dict[str, int]:
    """Of the character drivers, by name."""
    lines = (host.read("/proc/devices") or "").partition("Block devices")[0].split("\n")
    pairs = (line.replace("nvidia-frontend", "nvidia").split() for line in lines)
    return {pair[1]: int(pair[0]) for pair in pairs if len(pair) == 2 and pair[0].isdigit()}


def numbers(files: Iterable[File]) -> List[Tuple[int, int]]:
    """A file that is not there yet is made on first use, with its driver's major number."""
    host, found = Host(), []
    majors = _majors(host)
    for path, driver, minor in files:
        try:
            status = os.stat(host.locate(path))
        except OSError:
            found += [(majors[driver], minor)] if driver in majors else []
            continue
        if stat.S_ISCHR(status.st_mode):
            found.append((os.major(status.st_rdev), os.minor(status.st_rdev)))
    return sorted(set(found))


def of_all_gpus() -> List[Tuple[int, int, int]]:
    """As spans of minor numbers. No driver is asked, so a job without GPUs never waits for one."""
    host = Host()
    paths = [
        f"/dev/{name}" for name in host.list("/dev") if name[:6] == "nvidia" and name[6:].isdigit()
    ]
    paths += [f"/dev/nvidia-caps/{name}" for name in host.list("/dev/nvidia-caps")]
    files: List[File] = [(path, "", 0) for path in paths]
    if host.exists("/sys/class/kfd"):
        from ..probes.gpu import amd

        files += amd.device_files(host)
    majors, whole = _majors(host), {"nvidia": _LAST_CARD, "nvidia-caps": _LAST_MINOR}
    spans = [(majors[driver], 0, last) for driver, last in whole.items() if driver in majors]
    covered = {major for major, _, _ in spans}
    return spans + [
        (major, minor, minor) for major, minor in numbers(files) if major not in covered
    ]
