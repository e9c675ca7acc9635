"""A safe file is one that root can rely on: private, replaced whole, and checked when read."""

import marshal
import os
import stat
import zlib


def is_trusted(path: str) -> bool:
    """Says whether only root, or the user that we run as, can change what `path` leads to."""
    # Not abspath, which would drop `link/..`, where the kernel follows the link first.
    path = path if path.startswith("/") else f"{os.getcwd()}/{path}"
    folder, steps, links = "/", path.split("/"), 0
    while steps:
        here = os.path.normpath(f"{folder.rstrip('/')}/{steps.pop(0)}")
        status = os.lstat(here)
        if status.st_uid not in (0, os.geteuid()) or links > 40:
            return False
        if stat.S_ISLNK(status.st_mode):
            steps, links = os.path.join(folder, os.readlink(here)).split("/") + steps, links + 1
            here = "/"
        # Others cannot replace what is ours in a sticky folder, such as /tmp.
        elif status.st_mode & 0o022 and not (steps and status.st_mode & stat.S_ISVTX):
            return False
        folder = here
    return True


def private_folder(parent: str, *names: str) -> str:
    """Makes the folder if need be and returns it, or "" if it cannot be made or trusted."""
    folder = parent
    try:
        for name in names:
            folder = os.path.join(folder, name)
            if not os.path.isdir(folder):
                if not is_trusted(os.path.dirname(folder)):
                    return ""
                os.makedirs(folder, 0o700, exist_ok=True)
        return folder if is_trusted(folder) else ""
    except OSError:
        return ""


def replace_file(path: str, data: bytes) -> None:
    draft = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


def save(path: str, value: object) -> bool:
    """Stores plain data or code under a checksum, and says whether that worked."""
    data = marshal.dumps(value)  # type: ignore[arg-type]
    try:
        replace_file(path, zlib.crc32(data).to_bytes(4, "big") + data)
    except OSError:
        return False
    return True


def load(path: str) -> object:
    """Returns what `save` stored, or None if the file is missing, damaged or open to others."""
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
        return marshal.loads(data) if checksum == zlib.crc32(data).to_bytes(4, "big") else None
    except (OSError, ValueError, EOFError):
        return None
