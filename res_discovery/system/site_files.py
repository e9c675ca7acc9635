"""Replaces a file of the site's, such as `sched_config`, in one step."""

import os
import stat
import tempfile


def replace_keeping_owner(path: str, data: bytes) -> None:
    """A new file is private. A symbolic link stays, and its target is replaced."""
    path = os.path.realpath(path)
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".res_discovery.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if os.path.exists(path):
                old = os.stat(path)
                os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.unlink(draft)
