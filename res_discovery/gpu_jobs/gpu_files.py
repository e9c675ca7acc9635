"""The device numbers of the host's GPUs."""

import os
import stat

from ..host.live import Host
from ..system.hints import Dict, Iterable, List, Tuple

# /dev/nvidiactl and /dev/nvidia-modeset come after it, and every job may have those.
_LAST_CARD = 253
_MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"
# What that file says on every driver so far.
_USUAL_MIG_MINORS = "config 1\ngpu0/gi0/access 3\ngpu31/gi14/ci7/access 4322"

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
    files: List[File] = [(path, "", 0) for path in paths]
    if host.exists("/sys/class/kfd"):
        from ..probes.gpu import amd

        files += amd.device_files(host)
    majors = _majors(host)
    spans = [(majors["nvidia"], 0, _LAST_CARD)] if "nvidia" in majors else []
    if "nvidia-caps" in majors:
        spans += [(majors["nvidia-caps"], first, last) for first, last in _mig_minors(host)]
    others = (number for number in numbers(files) if number[0] != majors.get("nvidia"))
    return spans + [(major, minor, minor) for major, minor in others]


def _mig_minors(host: Host) -> List[Tuple[int, int]]:
    """Those that change slices or open one. The rest, such as for monitoring, stay open."""
    words = (host.read(_MIG_MINORS) or _USUAL_MIG_MINORS).split()
    minors = dict(zip(words[::2], map(int, words[1::2])))
    slices = [minor for name, minor in minors.items() if name.startswith("gpu")]
    return [(minors["config"], minors["config"]), (min(slices), max(slices))]
