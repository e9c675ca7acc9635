"""These sources of `custom` look at a file system. A dead one hangs only its own probe."""

import os

from ..host.live import Host
from ..model.values import MIB
from ..system.hints import List, Optional
from ..system.mounts import MOUNTINFO, Mount, parse

_IN_MEMORY = ("tmpfs", "ramfs", "rootfs", "devtmpfs")
_ON_THE_NETWORK = {
    *("nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb3", "panfs", "wekafs", "dvs"),
    *("afs", "9p", "pvfs2", "virtiofs", "cvfs", "fhgfs", "yrfs", "fuse.sshfs", "fuse.glusterfs"),
    *("fuse.daos", "fuse.ceph-fuse", "fuse.quobyte", "fuse.juicefs", "fuse.s3fs", "fuse.rclone"),
    *("fuse.gcsfuse", "fuse.mfs", "fuse.eos"),
}
# A failed ext4 stays `rw` on newer kernels, and has one of these options.
_FAILED = {"emergency_ro", "shutdown"}
# From the best to the worst. A file system on several disks is as good as the worst of them.
_DISKS = (["tmpfs"], ["nvme", "ssd"], ["ssd"], ["hdd"], ["network"])
_UNKNOWN, _MEMORY, _NVME, _SSD, _HDD, _NETWORK = range(-1, 5)
_DEPTH_LIMIT = 16


def _mounts_above(host: Host, path: str) -> List[Mount]:
    """Lists the mounts on the way to `path`, which has no link in it. The last one holds it."""
    table = parse((host.read(MOUNTINFO) or "").split("\n"))
    # Of two mounts at one path, the later covers the earlier.
    return sorted((each for each in table if _is_within(path, each)), key=lambda m: len(m.path))


def _is_within(path: str, mount: Mount) -> bool:
    return f"{path}/".startswith(mount.path.rstrip("/") + "/")


def mount_holding(host: Host, path: str) -> Optional[Mount]:
    above = _mounts_above(host, path)
    return above[-1] if above else None


def _visit(host: Host, path: str) -> Optional[os.statvfs_result]:
    """Sets off any automount and asks the file system for its size. Returns None on failure."""
    try:
        try:
            return os.statvfs(host.locate(path + "/."))
        except PermissionError:  # Under root_squash, root can ask a mount that it cannot enter.
            mount = mount_holding(host, host.resolved(path))
            return os.statvfs(host.locate(mount.path)) if mount else None
    except OSError:
        return None


def _is_mount_point(host: Host, path: str) -> bool:
    real = host.resolved(path) or "/"
    return any(mount.path == real for mount in _mounts_above(host, real))


def _mounted_for(host: Host, path: str) -> Optional[Mount]:
    """Returns the mount at `path`, or the one that a link or an automounter leads it into.

    Any other folder within a mount may be the empty mount point of what is missing.
    """
    real = host.resolved(path) or "/"
    above = _mounts_above(host, real)
    if not above:
        return None
    *outer, mount = above
    if mount.path == real:
        return mount
    is_led_into = not _is_within(path, mount) or any(m.filesystem == "autofs" for m in outer)
    return mount if is_led_into and mount.filesystem != "autofs" else None


def mounted(host: Host, path: str, read_only: bool = False) -> bool:
    answers = not host.live or _visit(host, path) is not None
    mount = _mounted_for(host, path) if answers else None
    if mount and mount.filesystem == "autofs":  # A direct one that is still there has failed.
        return "indirect" in mount.options
    if mount is None or _FAILED.intersection(mount.options):
        return False
    return read_only or "ro" not in mount.options


def capacity(host: Host, path: str) -> Optional[int]:
    status = _visit(host, path) if host.live else None
    return (
        status.f_blocks * status.f_frsize // MIB * MIB
        if status and _is_mount_point(host, path)
        else None
    )


def disk_type(host: Host, path: str) -> List[str]:
    answers = not host.live or _visit(host, path) is not None
    mount = mount_holding(host, host.resolved(path)) if answers else None
    if mount and mount.filesystem == "overlay":
        mount = _upper_layer(host, mount)
    if mount is None:
        return []
    if mount.filesystem in _IN_MEMORY or mount.filesystem in _ON_THE_NETWORK:
        return ["tmpfs" if mount.filesystem in _IN_MEMORY else "network"]
    name = host.link_name(f"/sys/dev/block/{mount.device}")
    if not name and mount.source.startswith("/dev/"):  # Btrfs gives a number of its own.
        name = os.path.basename(host.resolved(mount.source))
    # A Btrfs file system can span several devices, and the mount names only one.
    pools = (host.list(f"/sys/fs/btrfs/{pool}/devices") for pool in host.list("/sys/fs/btrfs"))
    names = next((devices for devices in pools if name in devices), [name]) if name else []
    disks = [disk for each in names for disk in _disks_under(host, each, _DEPTH_LIMIT)]
    return _DISKS[max(disks)] if disks and _UNKNOWN not in disks else []


def _upper_layer(host: Host, overlay: Mount) -> Optional[Mount]:
    """Returns the mount that takes what is written to an overlay, if it is in sight."""
    for option in overlay.options:
        name, _, folder = option.partition("=")
        if name == "upperdir":
            return mount_holding(host, host.resolved(folder))
    return None


def _disks_under(host: Host, name: str, depth: int) -> List[int]:
    """Returns the kind of each disk under a block device, through partitions, LVM and RAID."""
    folder = f"/sys/class/block/{name}"
    folder += "/.." if host.exists(folder + "/partition") else ""
    below = host.list(folder + "/slaves") if depth else []
    if below:
        return [disk for each in below for disk in _disks_under(host, each, depth - 1)]
    if name.startswith(("nbd", "rbd")) or _is_remote(host, folder + "/device"):
        return [_NETWORK]
    if name.startswith(("zram", "ram")):
        return [_MEMORY]
    if name.startswith(("nvme", "loop")):
        return [_NVME if name.startswith("nvme") else _UNKNOWN]
    return [{"0": _SSD, "1": _HDD}.get(host.read(folder + "/queue/rotational") or "", _UNKNOWN)]


def _is_remote(host: Host, device: str) -> bool:
    """Says whether a disk is on a network. With NVMe multipath, its controllers tell."""
    controllers = [device, *(f"{device}/{k}" for k in host.list(device) if k.startswith("nvme"))]
    transports = {host.read(each + "/transport") for each in controllers}
    return bool(transports & {"tcp", "rdma", "fc"}) or host.exists(device + "/../../iscsi_session")
