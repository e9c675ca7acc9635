"""Which cgroup controllers are usable, from the mount table."""

from ..base import mounts
from ..base.hints import TYPE_CHECKING, Any, Dict, List, NamedTuple
from ..host.live import Host
from ..model.key import HostKey, Options, Rules
from ..model.resources import Resource
from ..model.values import ARRAY
from . import Finding, Probe

if TYPE_CHECKING:
    from ..model.field import Field

CGROUP_CONTROLLERS = ("cpuacct", "cpuset", "memory", "memsw", "devices", "hugetlb", "pids")

# Mounting one of these as v1 makes a host v1. A bare `name=systemd` hierarchy does not.
_V1_CONTROLLERS = {*CGROUP_CONTROLLERS, "cpu", "blkio", "freezer"} - {"memsw"}


class Mount(NamedTuple):  # Only for programs that were written for 1.0.0 or 1.1.0.
    path: str
    filesystem: str
    options: List[str]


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
    if v1:
        version, present = "v1", _v1_controllers(host, v1)
    elif v2:
        version, present = "v2", _v2_controllers(host, v2[0])
    else:
        return Finding()
    usable = set(present).difference(settings[EXCLUDED])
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


def _excluding(what: str, hosts: "Field") -> Rules:
    from ..model.patterns import exactly

    return [(exactly(name), what) for item in hosts.items() for name in item.typed(ARRAY)]


def _by_controller(field: "Field") -> Rules:
    rules = []
    for controller, entry in field.entries(CGROUP_CONTROLLERS).items():
        entry.entries(("exclude_hosts",))
        rules += _excluding(controller, entry["exclude_hosts"])
    return rules


def _only(host: str, hosts: "Field") -> List[str]:
    names = (name for item in hosts.items() for name in item.typed(ARRAY))
    return [name for name in names if name in (host, host.split(".")[0])]


def _controllers_of(field: "Field", host: str) -> Any:
    entries = field.entries().items()
    return {name: {"exclude_hosts": _only(host, each["exclude_hosts"])} for name, each in entries}


def _distinct(matches: List[str]) -> List[str]:
    return list(dict.fromkeys(matches))


# Both keys give one setting: "all", or the controllers that are left out.
EXCLUDED = HostKey(
    "cgroup_exclude_hosts",
    lambda field: _excluding("all", field),
    _distinct,
    setting="excluded_cgroups",
    captured=lambda field, host: _only(host, field),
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
