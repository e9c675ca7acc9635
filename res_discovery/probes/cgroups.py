"""Finds in the mount table which cgroup controllers are usable, and their version."""

from ..model.key import Rules
from ..model.values import ARRAY
from ..system import mounts
from ..system.hints import TYPE_CHECKING, Any, Dict, List
from . import Finding, Host, HostKey, Options, Probe, Resource

if TYPE_CHECKING:
    from ..model.field import Field

CGROUP_CONTROLLERS = ("cpuacct", "cpuset", "memory", "memsw", "devices", "hugetlb", "pids")

# A v1 hierarchy counts if it has one of these. A bare `name=systemd` has none.
_V1_CONTROLLERS = {*CGROUP_CONTROLLERS, "cpu", "blkio", "freezer"} - {"memsw"}
_INTERFACE_FILES = ("cgroup.", "cpu.", "cpuset.", "io.", "memory.", "misc.")


def discover(host: Host, settings: Options) -> Finding:
    if "all" in settings[EXCLUDED]:
        return Finding(remark="this host is in cgroup_exclude_hosts")
    found = mounts.of_cgroups(host.read(mounts.MOUNTINFO) or host.read("/proc/mounts") or "")
    v1: Dict[str, str] = {}
    for mount in found:
        if mount.filesystem != "cgroup2":
            for controller in _V1_CONTROLLERS.intersection([mount.filesystem, *mount.options]):
                v1.setdefault(controller, mount.path)
    v2 = [mount.path for mount in found if mount.filesystem == "cgroup2"]
    if not v1 and not v2:
        return Finding()
    on_v1 = _v1_controllers(host, v1)
    on_v2 = _v2_controllers(host, v2[0]) if v2 else []
    present = [name for name in CGROUP_CONTROLLERS if name in on_v1 or name in on_v2]
    usable = [name for name in present if name not in settings[EXCLUDED]]
    # `memsw` is a part of the memory controller, and so has no vote.
    voters = set(present) - {"memsw"}
    is_mostly_v1 = v1 and 2 * len(voters.intersection(on_v1)) >= len(voters)
    return Finding({"cgroups": [*usable, "v1" if is_mostly_v1 else "v2"]})


def _v1_controllers(host: Host, paths: Dict[str, str]) -> List[str]:
    swap = "memory" in paths and host.exists(paths["memory"] + "/memory.memsw.limit_in_bytes")
    return [*paths, "memsw"] if swap else list(paths)


def _v2_controllers(host: Host, root: str) -> List[str]:
    names = (host.read(root + "/cgroup.controllers") or "").split()
    controllers = ["cpuacct" if name == "cpu" else name for name in names]
    if "memory" not in names:
        return controllers
    # The root group has no swap files of its own, except in a container.
    groups = [".", *(name for name in host.list(root) if not name.startswith(_INTERFACE_FILES))]
    swap = any(host.exists(f"{root}/{group}/memory.swap.max") for group in groups)
    return [*controllers, "memsw"] if swap else controllers


def _excluding(what: str, hosts: "Field") -> Rules:
    from ..model.patterns import exactly

    return [(exactly(name), what) for item in hosts.items() for name in item.typed(ARRAY)]


def _by_controller(field: "Field") -> Rules:
    rules = []
    for controller, entry in field.entries(CGROUP_CONTROLLERS).items():
        entry.entries(("exclude_hosts",))
        rules += _excluding(controller, entry["exclude_hosts"])
    return rules


def _names_of(hosts: "Field", host: str) -> List[str]:
    names = (name for item in hosts.items() for name in item.typed(ARRAY))
    return [name for name in names if name in (host, host.split(".")[0])]


def _controllers_of(field: "Field", host: str) -> Any:
    entries = field.entries().items()
    return {k: {"exclude_hosts": _names_of(each["exclude_hosts"], host)} for k, each in entries}


def _distinct(matches: List[str]) -> List[str]:
    return list(dict.fromkeys(matches))


# Both keys give one setting: "all", or the controllers that are left out.
EXCLUDED = HostKey(
    "cgroup_exclude_hosts",
    lambda field: _excluding("all", field),
    _distinct,
    setting="excluded_cgroups",
    captured=_names_of,
    empty=list,
)
_BY_CONTROLLER = HostKey("cgroup", _by_controller, _distinct, EXCLUDED.setting, _controllers_of)

PROBE = Probe(
    "cgroups",
    discover,
    [Resource("cgroups", ARRAY, meaning="usable cgroup controllers, then v1 or v2")],
    keys=[EXCLUDED, _BY_CONTROLLER],
    kept_lines={r"/proc/(self/mountinfo|mounts)": r".* (cgroup2?|cpuset) "},
)
