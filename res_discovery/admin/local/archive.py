"""Captures as .tar.gz files. They come from elsewhere, so only plain files and folders unpack."""

import contextlib
import os
import tarfile
import tempfile
import zlib
from typing import Iterator

from ...base.errors import CommandError
from ...host.captured import EXTRAS

FORMAT = 1
SIZE_LIMIT = 128 * 2**20
MEMBER_LIMIT = 100000


def pack(folder: str, path: str) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    with tarfile.open(path, "w:gz") as archive:
        for name in sorted(os.listdir(folder)):
            archive.add(os.path.join(folder, name), name, filter=anonymous)


@contextlib.contextmanager
def opened(path: str) -> Iterator[str]:
    """The folder itself, or one that holds the archive's contents."""
    if os.path.isdir(path):
        yield _checked(path)
        return
    with open(path, "rb") as file, tempfile.TemporaryDirectory() as folder:
        try:
            with tarfile.open(fileobj=file) as archive:
                _unpack(archive, folder)
        except (tarfile.TarError, EOFError, zlib.error):
            raise CommandError(f"{path} is neither a folder nor a whole capture") from None
        yield _checked(folder)


def _checked(folder: str) -> str:
    with contextlib.suppress(OSError), open(folder + EXTRAS + "/format", "rb") as file:
        if file.read(20).strip() != b"%d" % FORMAT:
            raise CommandError("a newer res-discovery made this capture; upgrade to read it")
    return folder


def _unpack(archive: tarfile.TarFile, folder: str) -> None:
    size = 0
    for number, member in enumerate(archive):
        size += member.size
        if size > SIZE_LIMIT or number >= MEMBER_LIMIT:
            raise CommandError(
                f"a capture holds {SIZE_LIMIT >> 20} MiB and {MEMBER_LIMIT} files at most"
            )
        target = folder + os.path.normpath("/" + member.name)
        if member.isdir():
            os.makedirs(target, exist_ok=True)
        elif member.isfile():
            os.makedirs(os.path.dirname(target), exist_ok=True)
            with open(target, "wb") as file:
                file.writelines(archive.extractfile(member) or ())
            os.chmod(target, 0o600 | member.mode & 0o100)
