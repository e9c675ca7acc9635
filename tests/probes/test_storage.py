"""The sources of `custom` that look at a file system or at the host's name."""

import json
import os
import time

import pytest

from res_discovery.config.file import Config
from res_discovery.host.live import Host
from res_discovery.probes import storage
from res_discovery.system.errors import ConfigError

from ..support import CASES, cli, needs_cases, write_config, write_tree

ROOT = "1 0 8:1 / / rw - ext4 /dev/sda1 rw"
SSD, HDD = ({"queue/rotational": number} for number in (0, 1))


def mount(kind, path="/scratch", source="none", options="rw", device="0:40"):
    return f"2 1 {device} / {path} {options} shared:1 - {kind} {source} {options}"


@pytest.fixture
def value(show):
    def run(mounts, **source):
        files = {"proc/self/mountinfo": "\n".join([ROOT, *mounts])}
        found = show(files, custom={"local": source})["resources"]
        assert found["discovery_errors"] is None
        return found["local"]

    return run


@pytest.mark.parametrize(
    ("mounts", "expected"),
    [
        ([mount("nfs4")], True),
        ([mount("tmpfs", source="")], True),
        ([], False),
        ([mount("nfs4", "/scratch2"), mount("nfs4", "/scratch/deeper")], False),
        ([mount("nfs4", options="ro")], False),
        (["2 1 8:2 / /scratch rw - ext4 /dev/sda2 ro,errors=remount-ro"], False),
        ([mount("autofs", options="rw,indirect")], True),
        ([mount("autofs", options="rw,direct")], False),
        ([mount("autofs", options="rw,direct"), mount("lustre")], True),
    ],
)
def test_mounted(value, mounts, expected):
    assert value(mounts, mounted="/scratch/") is expected


@pytest.mark.parametrize(
    ("options", "plain", "with_read_only"),
    [
        ("rw,errors=remount-ro", True, True),
        ("ro", False, True),
        ("rw,errors=remount-ro,emergency_ro", False, False),
        ("rw,shutdown", False, False),
    ],
)
def test_read_only_by_design_and_by_failure(value, options, plain, with_read_only):
    mounts = [mount("ext4", options=options)]
    assert value(mounts, mounted="/scratch", read_only=False) is plain
    assert value(mounts, mounted="/scratch", read_only=True) is with_read_only
    assert value([], mounted="/scratch", read_only=True) is False


AUTOFS = mount("autofs", "/net", options="rw,indirect")


@pytest.mark.parametrize(
    ("mounts", "path", "expected"),
    [
        ([mount("lustre", "/net/a")], "/link", True),
        ([mount("lustre", "/net/a", options="ro")], "/link", False),
        ([], "/link", False),
        ([mount("lustre", "/net/a")], "/net/a/b", False),
        ([AUTOFS, mount("nfs", "/net/a")], "/net/a", True),
        ([AUTOFS, mount("nfs", "/net/a")], "/net/a/b", True),
        *(([AUTOFS, mount("nfs", "/net/c")], path, False) for path in ("/net/a", "/link")),
    ],
)
def test_a_path_within_a_mount(value, tmp_path, mounts, path, expected):
    (write_tree(tmp_path / "root", {"net/a/b": {}}) / "link").symlink_to("/net/a/b")
    assert value(mounts, mounted=path) is expected


@pytest.mark.parametrize("path", ["/home", "/link"])
@pytest.mark.parametrize("is_exported", [True, False])
def test_an_export_that_root_may_not_enter(tmp_path, monkeypatch, path, is_exported):
    table = {"proc/self/mountinfo": ROOT + "\n" + mount("nfs", "/home"), "home/a": {}}
    (write_tree(tmp_path, table) / "link").symlink_to("home/a")
    host, statvfs = Host(), os.statvfs
    host.locate = lambda name: os.fsencode(f"{tmp_path}{name}")

    def squashed(name):
        if name.endswith(b"/.") or not is_exported:
            raise PermissionError()
        return statvfs(name)

    monkeypatch.setattr(os, "statvfs", squashed)
    assert storage.mounted(host, path) is is_exported


def test_a_link_to_a_mount_and_a_space_in_its_name(value, tmp_path):
    (write_tree(tmp_path / "root", {"my disk": {}}) / "home").symlink_to("/my disk")
    assert value([mount("nfs", r"/my\040disk")], mounted="/home") is True


@pytest.mark.parametrize(
    ("name", "disks", "expected"),
    [
        ("nvme0n1p2", {"nvme0n1/nvme0n1p2/partition": 2}, ["nvme", "ssd"]),
        ("sdb1", {"sdb": {**SSD, "sdb1/partition": 1}}, ["ssd"]),
        ("sdb", {"sdb": HDD}, ["hdd"]),
        (
            "dm-0",
            {"dm-0": {**HDD, "slaves/md0": {}}, "md0/slaves": {"nvme0n1": {}, "nvme1n1": {}}},
            ["nvme", "ssd"],
        ),
        (
            "md0",
            {"md0/slaves": {"nvme0n1": {}, "sdb1": {}}, "sdb": {**HDD, "sdb1/partition": 1}},
            ["hdd"],
        ),
        ("nvme3n1", {"nvme3n1/device/transport": "tcp"}, ["network"]),
        ("nvme3n1", {"nvme3n1/device/nvme3/transport": "rdma"}, ["network"]),
        ("rbd0", {"rbd0": SSD}, ["network"]),
        ("loop0", {"loop0": SSD}, None),
        ("md0", {"md0/slaves/md0": {}}, None),
    ],
)
def test_disk_type_goes_through_partitions_lvm_and_raid(value, tmp_path, name, disks, expected):
    sys = write_tree(tmp_path / "root/sys", {"block": disks, "class/block": {}, "dev/block": {}})
    for folder in [*sys.glob("block/*"), *(path.parent for path in sys.rglob("partition"))]:
        (sys / "class/block" / folder.name).symlink_to("../../" + str(folder.relative_to(sys)))
    (sys / "dev/block/9:9").symlink_to(f"../../class/block/{name}")
    mounts = [mount("xfs", device="9:9")]
    assert value(mounts, disk_type="/scratch") == expected
    assert value(mounts, disk_type="/scratch/jobs", type="string") == (expected or [None])[0]


def test_disk_type_of_what_has_no_one_disk(value, tmp_path):
    assert value([mount("tmpfs")], disk_type="/scratch") == ["tmpfs"]
    assert value([mount("lustre")], disk_type="/scratch") == ["network"]
    assert value([mount("rootfs")], disk_type="/scratch") == ["tmpfs"]
    assert value([mount("ext4", source="/dev/zram0")], disk_type="/scratch") == ["tmpfs"]
    pool = {"fs/btrfs/x/devices": {"sdb": {}, "sdc": {}}, "class/block": {"sdb": SSD, "sdc": HDD}}
    write_tree(tmp_path / "root/sys", pool)
    assert value([mount("btrfs", source="/dev/sdb")], disk_type="/scratch") == ["hdd"]


def test_disk_type_of_an_overlay_is_that_of_its_upper_layer(show):
    mounts = (
        "1 1 0:2 / / rw - overlay overlay rw,lowerdir=/image,upperdir=/run/upper\n"
        "2 1 0:3 / /run rw - tmpfs tmpfs rw\n"
    )
    report = show({"proc/self/mountinfo": mounts}, custom={"tmp": {"disk_type": "/tmp"}})
    assert report["resources"]["tmp"] == ["tmpfs"]


@needs_cases
def test_disk_type_of_a_stateless_host_from_the_field(show):
    report = show(root=CASES / "disk-type-unlisted", custom={"tmp": {"disk_type": "/tmp"}})
    assert report["resources"]["tmp"] == ["tmpfs"]


def test_the_live_machine_and_its_capture(tmp_path):
    custom = {
        "there": {"mounted": "/proc", "read_only": True},
        "not_there": {"mounted": str(tmp_path)},
        "size": {"capacity": "/"},
        "no_size": {"capacity": str(tmp_path)},
        "disk": {"disk_type": "/"},
        "rack": {"hostname": r"^(x\d+)c"},
    }
    config = write_config(tmp_path / "config", custom=custom)
    options = ["--json", "--config", config, "--hostname", "x12c3"]
    live = json.loads(cli("capture", "-o", tmp_path / "c.tgz", *options).stdout)["resources"]
    root = os.statvfs("/")
    assert live["size"] == f"{root.f_blocks * root.f_frsize >> 20}mb"
    assert live["not_there"] is False
    assert live["no_size"] is None
    assert live["rack"] == "x12"
    assert (
        json.loads(cli("show", "--root", tmp_path / "c.tgz", "--json").stdout)["resources"] == live
    )


def test_a_dead_mount_costs_its_own_value_and_then_holds_the_host(mom, monkeypatch):
    mom.define(nfs="boolean")
    source = {"mounted": "/proc", "read_only": True}
    mom.configure(timeout=1, custom={"nfs": source}, expect={".": {"nfs": True}})
    mom.run()
    monkeypatch.setattr(os, "statvfs", lambda *_: time.sleep(1000))
    found, seen = mom.memory["node1"], []
    for _ in range(3):
        mom.run()
        seen.append((found["nfs"], found["degraded"], found["discovery_errors"]))
    assert seen == [*[(True, False, "custom.nfs")] * 2, (False, True, "custom.nfs")]


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [("x12c3", "string", "12"), ("x12c3.site.org", "long", 12), ("login1", "string", None)],
)
def test_hostname(show, name, kind, expected):
    custom = {"rack": {"hostname": r"^x(\d+)c\d$", "type": kind}}
    assert show(hostname=name, custom=custom)["resources"]["rack"] == expected


@pytest.mark.parametrize("kind", ["string", "long"])
def test_a_name_that_does_not_match_assigns_nothing(mom, kind):
    mom.define(rack=kind)
    mom.configure(custom={"rack": {"hostname": r"^x(\d+)c", "type": kind}})
    assert "rack" not in mom.run().values


def test_a_consumable_is_defined_as_one(admin, server):
    admin.install(custom={"scratch": {"capacity": "/scratch", "consumable": True}})
    assert server.resources["scratch"] == {"type": "size", "flag": "nh"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"hostname": "^x"}, "a pattern with a group"),
        ({"mounted": "home"}, "absolute"),
        ({"capacity": "/a", "type": "long"}, '"size" beside "capacity"'),
        ({"mounted": "/a", "consumable": True}, "can be used up"),
        ({"capacity": "/a", "read_only": True}, 'only beside "mounted"'),
        ({"mounted": "/a", "capacity": "/a"}, "exactly one of"),
    ],
)
def test_a_bad_source_is_refused(source, message):
    with pytest.raises(ConfigError, match=message):
        Config(json.dumps({"custom": {"local": source}}).encode())
