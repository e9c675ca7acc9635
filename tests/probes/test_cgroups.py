import pytest

V2 = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 1 0:27 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 1 0:28 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
)
NAMED = "33 1 0:29 / /run/systemd-v1 rw - cgroup cgroup rw,name=systemd\n"
CONTROLLERS = {"sys/fs/cgroup/cgroup.controllers": "cpuset cpu io memory pids\n"}
MEMSW = {"sys/fs/cgroup/memory/memory.memsw.limit_in_bytes": "1"}
SWAP = {"sys/fs/cgroup/system.slice/memory.swap.max": "max"}


@pytest.mark.parametrize(
    ("mounts", "files", "expected"),
    [
        (V1, {}, "cpuacct,memory,v1"),
        (V1, MEMSW, "cpuacct,memory,memsw,v1"),
        (V2 + V1, CONTROLLERS, "cpuacct,memory,v1"),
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
