"""Which cgroup controllers are usable, from the mount table."""

from ..base.hints import Dict, List, NamedTuple
from ..discovery.settings import Settings
from ..host.live import Host
from ..model.resources import CGROUP_CONTROLLERS
from . import Finding

# Mounting one of these as v1 makes a host v1. A bare `name=systemd` hierarchy does not.
_V1_CONTROLLERS = {*CGROUP_CONTROLLERS, "cpu", "blkio", "freezer"} - {"memsw"}


class Mount(NamedTuple):
    path: str
    filesystem: str
    options: List[str]


def discover(host: Host, settings: Settings) -> Finding:
    if "all" in settings.excluded_cgroups:
        return Finding(remark="this host is in cgroup_exclude_hosts")
    mounts = _cgroup_mounts(host)
    v1: Dict[str, str] = {}
    for mount in mounts:
        if mount.filesystem != "cgroup2":
            for controller in _V1_CONTROLLERS.intersection(mount.options):
                v1.setdefault(controller, mount.path)
    v2 = [mount.path for mount in mounts if mount.filesystem == "cgroup2"]
    if v1:
        version, present = "v1", _v1_controllers(host, v1)
    elif v2:
        version, present = "v2", _v2_controllers(host, v2[0])
    else:
        return Finding()
    usable = set(present).difference(settings.excluded_cgroups)
    return Finding({"cgroups": [name for name in CGROUP_CONTROLLERS if name in usable] + [version]})


def _v1_controllers(host: Host, paths: Dict[str, str]) -> List[str]:
    swap = "memory" in paths and host.exists(paths["memory"] + "/memory.memsw.limit_in_bytes")
    return [*paths, "memsw"] if swap else list(paths)


def _v2_controllers(host: Host, root: str) -> List[str]:
    names = (host.read(root + "/cgroup.controllers") or "").split()
    controllers = ["cpuacct" if name == "cpu" else name for name in names]
    # The root group has no swap files of its own, except in a container.
    if "memory" in names and any(
        host.exists(f"{root}/{group}/memory.swap.max") for group in [".", *_groups(host, root)]
    ):
        controllers.append("memsw")
    return controllers


def _groups(host: Host, root: str) -> List[str]:
    interface = ("cgroup.", "cpu.", "cpuset.", "io.", "memory.", "misc.")
    return [name for name in host.list(root) if not name.startswith(interface)]


def _cgroup_mounts(host: Host) -> List[Mount]:
    mounts = []
    table = host.read("/proc/self/mountinfo") or host.read("/proc/mounts") or ""
    for line in table.split("\n"):
        if " cgroup" not in line and " cpuset " not in line:
            continue
        words = line.split()
        if "-" in words[6:-3]:
            path, filesystem, options = words[4], words[words.index("-", 6) + 1], words[-1]
        elif len(words) == 6:
            path, filesystem, options = words[1:4]
        else:
            continue
        if filesystem in ("cgroup", "cgroup2", "cpuset"):
            mounts.append(
                Mount(path.replace("\\040", " "), filesystem, [filesystem, *options.split(",")])
            )
    return sorted(mounts, key=lambda mount: not mount.path.startswith("/sys/fs/cgroup"))
