"""Files that root relies on: private, replaced whole, and checked when they are read."""

import marshal
import os
import stat
import zlib


def is_trusted(path: str) -> bool:
    """Whether only root, or the user we run as, can change what `path` leads to."""
    # Both the path as written and its target: whoever can change a link chooses the target.
    for step in {os.path.abspath(path), os.path.realpath(path)}:
        harmless = 0  # In a sticky folder above it, such as /tmp, others cannot replace it.
        while step != os.path.dirname(step):
            status = os.lstat(step)
            shared = status.st_mode & 0o022 and not stat.S_ISLNK(status.st_mode)
            if status.st_uid not in (0, os.geteuid()) or (shared and not status.st_mode & harmless):
                return False
            step, harmless = os.path.dirname(step), stat.S_ISVTX
    return True


def private_folder(parent: str, *names: str) -> str:
    """Make the folder if need be. The result is empty if it cannot be made or trusted."""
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
    """Store plain data or code under a checksum, and say whether that worked."""
    data = marshal.dumps(value)  # type: ignore[arg-type]
    try:
        replace_file(path, zlib.crc32(data).to_bytes(4, "big") + data)
    except OSError:
        return False
    return True


def load(path: str) -> object:
    """What `save` stored, or None if the file is missing, damaged or open to others."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                return None
            checksum, data = file.read(4), file.read(status.st_size)
        return marshal.loads(data) if checksum == zlib.crc32(data).to_bytes(4, "big") else None
    except (OSError, ValueError, EOFError):
        return None
