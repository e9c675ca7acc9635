"""The sources of `custom` that look at a file system. A dead one hangs only its own probe."""

import os

from ..model.values import MIB
from ..system import mounts
from ..system.hints import List, Optional
from ..system.mounts import Mount
from . import Host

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
_DISK_TYPES = ["tmpfs", "nvme", "ssd", "hdd", "network"]
_DEPTH_LIMIT = 16


def mounted(host: Host, path: str, read_only: bool = False) -> bool:
    """Say whether a working file system is mounted for `path`. `read_only` accepts one that is."""
    if host.live and not _visit(host, path):
        return False
    mount = _mounted_for(host, path)
    if mount is None:
        return False
    if mount.filesystem == "autofs":  # A direct one that is still there has failed.
        return "indirect" in mount.options
    if _FAILED.intersection(mount.options):
        return False
    return read_only or "ro" not in mount.options


def capacity(host: Host, path: str) -> Optional[int]:
    """Return the size of the file system whose mount point is `path`, in bytes of whole MiB."""
    if not host.live:
        return None
    status = _visit(host, path)
    mount = _mount_holding(host, path) if status else None
    if status and mount and mount.path == _real_path(host, path):
        return status.f_blocks * status.f_frsize // MIB * MIB
    return None


def disk_type(host: Host, path: str) -> List[str]:
    """List the words for what `path` is stored on, with the most exact first."""
    if host.live and not _visit(host, path):
        return []
    mount = _mount_holding(host, path)
    if mount and mount.filesystem == "overlay":
        mount = _upper_layer(host, mount)
    if mount is None:
        return []
    if mount.filesystem in _IN_MEMORY:
        return ["tmpfs"]
    if mount.filesystem in _ON_THE_NETWORK:
        return ["network"]
    worst = _worst_disk(host, _block_devices(host, mount), _DEPTH_LIMIT)
    if worst == "nvme":
        return ["nvme", "ssd"]
    return [worst] if worst else []


def _real_path(host: Host, path: str) -> str:
    return host.resolved(path) or "/"


def _mounts_leading_to(host: Host, path: str) -> List[Mount]:
    return mounts.leading_to(_real_path(host, path), host.read(mounts.MOUNTINFO) or "")


def _mount_holding(host: Host, path: str) -> Optional[Mount]:
    on_the_way = _mounts_leading_to(host, path)
    return on_the_way[-1] if on_the_way else None


def _visit(host: Host, path: str) -> Optional[os.statvfs_result]:
    """Set off any automount, and ask the file system for its size. Return None on failure."""
    try:
        try:
            return os.statvfs(host.locate(path + "/."))
        except PermissionError:  # Under root_squash, root can ask a mount that it cannot enter.
            mount = _mount_holding(host, path)
            return os.statvfs(host.locate(mount.path)) if mount else None
    except OSError:
        return None


def _mounted_for(host: Host, path: str) -> Optional[Mount]:
    """Return the mount at `path`, or the one that a link or an automounter leads it into.

    Any other folder within a mount may be the empty mount point of what is missing.
    """
    on_the_way = _mounts_leading_to(host, path)
    if not on_the_way:
        return None
    mount = on_the_way[-1]
    if mount.path == _real_path(host, path):
        return mount
    if mount.filesystem == "autofs":
        return None
    is_linked_into = not mount.covers(path)
    is_automounted = any(outer.filesystem == "autofs" for outer in on_the_way)
    return mount if is_linked_into or is_automounted else None


def _upper_layer(host: Host, overlay: Mount) -> Optional[Mount]:
    """Return the mount that takes what is written to an overlay, if it is in sight."""
    for option in overlay.options:
        name, _, folder = option.partition("=")
        if name == "upperdir":
            return _mount_holding(host, folder)
    return None


def _block_devices(host: Host, mount: Mount) -> List[str]:
    name = host.link_name(f"/sys/dev/block/{mount.device}")
    if not name and mount.source.startswith("/dev/"):  # Btrfs gives a number of its own.
        name = os.path.basename(host.resolved(mount.source))
    if not name:
        return []
    # A Btrfs file system can span several devices, and the mount names only one.
    for pool in host.paths_in("/sys/fs/btrfs"):
        devices = host.list(pool + "/devices")
        if name in devices:
            return devices
    return [name]


def _worst_disk(host: Host, devices: List[str], depth: int) -> Optional[str]:
    """Return the worst type among the disks under these block devices. None if one is unknown."""
    types = []
    for device in devices:
        its_type = _type_of_device(host, device, depth)
        if its_type is None:
            return None
        types.append(its_type)
    return max(types, key=_DISK_TYPES.index, default=None)


def _type_of_device(host: Host, name: str, depth: int) -> Optional[str]:
    """Return a block device's type, going down through partitions, LVM and RAID."""
    folder = f"/sys/class/block/{name}"
    if host.exists(folder + "/partition"):
        folder += "/.."
    devices_below = host.list(folder + "/slaves")
    if devices_below and depth:
        return _worst_disk(host, devices_below, depth - 1)
    if name.startswith(("nbd", "rbd")) or _is_remote(host, folder + "/device"):
        return "network"
    if name.startswith(("zram", "ram")):
        return "tmpfs"
    if name.startswith("nvme"):
        return "nvme"
    if name.startswith("loop"):
        return None
    return {"0": "ssd", "1": "hdd"}.get(host.read(folder + "/queue/rotational") or "")


def _is_remote(host: Host, device: str) -> bool:
    """Say whether a disk is on a network. With NVMe multipath, its controllers tell."""
    controllers = [f"{device}/{name}" for name in host.list(device) if name.startswith("nvme")]
    transports = {host.read(folder + "/transport") for folder in [device, *controllers]}
    return bool(transports & {"tcp", "rdma", "fc"}) or host.exists(device + "/../../iscsi_session")
