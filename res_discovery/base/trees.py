"""Removes a tree that another user has filled."""

import os
import stat

_AS_A_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def remove_tree(path: str) -> None:
    """`path` is a folder that only we can change. It follows no link, and any depth will do.

    What each folder holds is moved up to the top, so no more than two are open at a time.
    """
    top = os.open(path, _AS_A_FOLDER)
    try:
        pending = os.listdir(top)
        while pending:
            name = pending.pop()
            if not _is_a_folder(name, top):
                os.unlink(name, dir_fd=top)
                continue
            folder = os.open(name, _AS_A_FOLDER, dir_fd=top)
            try:
                for inner in os.listdir(folder):
                    pending.append(os.urandom(8).hex())
                    os.rename(inner, pending[-1], src_dir_fd=folder, dst_dir_fd=top)
            finally:
                os.close(folder)
            os.rmdir(name, dir_fd=top)
    finally:
        os.close(top)
    os.rmdir(path)


def _is_a_folder(name: str, parent: int) -> bool:
    return stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode)
