"""Files that root can rely on: private, replaced whole, and checked when they are read."""

import marshal
import os
import stat
import zlib

MOST_LINKS = 40


def is_trusted(path: str) -> bool:
    """Say whether only root, or the user that we run as, can change what `path` leads to."""
    # Not abspath, which would drop `link/..`, where the kernel follows the link first.
    if not path.startswith("/"):
        path = f"{os.getcwd()}/{path}"
    folder, steps, links = "/", path.split("/"), 0
    while steps:
        here = os.path.normpath(f"{folder.rstrip('/')}/{steps.pop(0)}")
        status = os.lstat(here)
        if status.st_uid not in (0, os.geteuid()) or links > MOST_LINKS:
            return False
        if stat.S_ISLNK(status.st_mode):
            steps = os.path.join(folder, os.readlink(here)).split("/") + steps
            links += 1
            here = "/"
        # Others cannot replace what is ours in a sticky folder, such as /tmp.
        elif status.st_mode & 0o022 and not (steps and status.st_mode & stat.S_ISVTX):
            return False
        folder = here
    return True


def private_folder(parent: str, *names: str) -> str:
    """Make the folder if need be, and return it. Raises OSError if others could change it."""
    folder = parent
    for name in names:
        if not os.path.isdir(f"{folder}/{name}"):
            if not is_trusted(folder):
                break
            os.makedirs(f"{folder}/{name}", 0o700, exist_ok=True)
        folder = f"{folder}/{name}"
    if not is_trusted(folder):
        raise PermissionError(f"{folder} is not writable by root alone")
    return folder


def replace_file(path: str, data: bytes, in_place: bool = False) -> None:
    """Write a private file in one step, so that no reader sees half of it.

    `in_place` is for a file that is no mere cache, such as `sched_config`. It keeps the file's
    owner and mode, follows a link, and waits for the disk.
    """
    if in_place:
        path = os.path.realpath(path)
    draft = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            if in_place:
                file.flush()
                _finish_like(path, file.fileno())
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


def _finish_like(path: str, descriptor: int) -> None:
    if os.path.exists(path):
        old = os.stat(path)
        os.fchown(descriptor, old.st_uid, old.st_gid)
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
    os.fsync(descriptor)


def save(path: str, value: object) -> bool:
    """Store plain data or code under a checksum. Return whether that worked."""
    data = marshal.dumps(value)  # type: ignore[arg-type]
    try:
        replace_file(path, zlib.crc32(data).to_bytes(4, "big") + data)
    except OSError:
        return False
    return True


def load(path: str) -> object:
    """Return what `save` stored, or None if the file is missing, damaged or open to others."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                return None
            stored = os.read(descriptor, status.st_size)
        finally:
            os.close(descriptor)
        checksum, data = stored[:4], stored[4:]
        if checksum != zlib.crc32(data).to_bytes(4, "big"):
            return None
        return marshal.loads(data)
    except (OSError, ValueError, EOFError):
        return None
