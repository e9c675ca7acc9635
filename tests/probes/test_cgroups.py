import pytest

from ..support import CASES, needs_cases

V2 = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 1 0:27 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 1 0:28 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
)
NAMED = "33 1 0:29 / /run/systemd-v1 rw - cgroup cgroup rw,name=systemd\n"
CPUSET = "34 1 0:30 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
ON_V2 = "sys/fs/cgroup/cgroup.controllers"
CONTROLLERS = {ON_V2: "cpuset cpu io memory pids\n"}
MEMSW = {"sys/fs/cgroup/memory/memory.memsw.limit_in_bytes": "1"}
SWAP = {"sys/fs/cgroup/system.slice/memory.swap.max": "max"}


@pytest.mark.parametrize(
    ("mounts", "files", "expected"),
    [
        (V1, {}, "cpuacct,memory,v1"),
        (V1, MEMSW, "cpuacct,memory,memsw,v1"),
        (V2 + V1, {}, "cpuacct,memory,v1"),
        (V2 + V1, {ON_V2: "pids"}, "cpuacct,memory,pids,v1"),
        (V2 + CPUSET, {ON_V2: "memory", **SWAP}, "cpuset,memory,memsw,v1"),
        (V2 + CPUSET, {ON_V2: "cpu memory pids"}, "cpuacct,cpuset,memory,pids,v2"),
        (V2 + CPUSET.replace("cpuset", "freezer"), {ON_V2: "memory"}, "memory,v2"),
        (V2, CONTROLLERS, "cpuacct,cpuset,memory,pids,v2"),
        (V2.replace("cgroup2 cgroup2", "cgroup2 "), CONTROLLERS, "cpuacct,cpuset,memory,pids,v2"),
        (V2 + NAMED, {**CONTROLLERS, **SWAP}, "cpuacct,cpuset,memory,memsw,pids,v2"),
        ("34 1 0:30 / /dev/cpuset rw - cpuset none rw\n", {}, "cpuset,v1"),
    ],
)
def test_controllers(show, mounts, files, expected):
    found = show({"proc/self/mountinfo": mounts, **files})["resources"]
    assert found["cgroups"] == expected.split(",")


def test_exclusions(show):
    files = {"proc/self/mountinfo": V1}
    partly = show(files, cgroup={"memory": {"exclude_hosts": "node1"}})
    assert partly["resources"]["cgroups"] == ["cpuacct", "v1"]
    assert show(files, cgroup_exclude_hosts="node1")["resources"]["cgroups"] is None


@needs_cases
def test_a_mixed_host_from_the_field(show):
    assert show(root=CASES / "cgroups-mixed")["resources"]["cgroups"] == ["cpuset", "memory", "v1"]
