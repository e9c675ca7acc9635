"""Finds in the mount table which cgroup controllers are usable, and their version."""

from ..model.values import ARRAY
from ..system import mounts
from ..system.hints import Dict, List
from . import Finding, Host, Probe, Resource, Settings

CGROUP_CONTROLLERS = ("cpuacct", "cpuset", "memory", "memsw", "devices", "hugetlb", "pids")

# A v1 hierarchy counts if it has one of these. A bare `name=systemd` has none.
_V1_CONTROLLERS = {*CGROUP_CONTROLLERS, "cpu", "blkio", "freezer"} - {"memsw"}
_INTERFACE_FILES = ("cgroup.", "cpu.", "cpuset.", "io.", "memory.", "misc.")


def discover(host: Host, settings: Settings) -> Finding:
    if settings.has_no_cgroups:
        return Finding(remark="this host is in cgroup_exclude_hosts")
    table = host.read(mounts.MOUNTINFO) or host.read("/proc/mounts") or ""
    hierarchies = mounts.of_cgroups(table)
    v2_roots = [mount.path for mount in hierarchies if mount.filesystem == "cgroup2"]
    on_v1 = _v1_controllers(host, [mount for mount in hierarchies if mount.filesystem != "cgroup2"])
    if not on_v1 and not v2_roots:
        return Finding()
    on_v2 = _v2_controllers(host, v2_roots[0]) if v2_roots else []
    present = [name for name in CGROUP_CONTROLLERS if name in on_v1 or name in on_v2]
    usable = [name for name in present if name not in settings.hidden_cgroups]
    # `memsw` is a part of the memory controller, and so has no vote.
    voters = set(present) - {"memsw"}
    is_mostly_v1 = on_v1 and 2 * len(voters.intersection(on_v1)) >= len(voters)
    return Finding({"cgroups": [*usable, "v1" if is_mostly_v1 else "v2"]})


def _v1_controllers(host: Host, hierarchies: List[mounts.Mount]) -> List[str]:
    roots: Dict[str, str] = {}
    for mount in hierarchies:
        for controller in _V1_CONTROLLERS.intersection([mount.filesystem, *mount.options]):
            roots.setdefault(controller, mount.path)
    controllers = list(roots)
    if "memory" in roots and host.exists(roots["memory"] + "/memory.memsw.limit_in_bytes"):
        controllers.append("memsw")
    return controllers


def _v2_controllers(host: Host, root: str) -> List[str]:
    controllers = (host.read(root + "/cgroup.controllers") or "").split()
    if "cpu" in controllers:  # It does the accounting too.
        controllers.append("cpuacct")
    if "memory" in controllers:
        # The root group has no swap files of its own, except in a container.
        groups = [name for name in host.list(root) if not name.startswith(_INTERFACE_FILES)]
        if any(host.exists(f"{root}/{group}/memory.swap.max") for group in [".", *groups]):
            controllers.append("memsw")
    return controllers


PROBE = Probe(
    "cgroups",
    discover,
    [Resource("cgroups", ARRAY, meaning="usable cgroup controllers, then v1 or v2")],
    kept_lines={r"/proc/(self/mountinfo|mounts)": r".* (cgroup2?|cpuset) "},
)
