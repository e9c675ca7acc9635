"""Captures as .tar.gz files. They come from elsewhere, so only plain files and folders unpack."""

import contextlib
import os
import tarfile
import tempfile
import zlib
from typing import Any, Iterator

from ...base.errors import CommandError
from ...host.captured import EXTRAS

FORMAT = 1
SIZE_LIMIT = 128 * 2**20
MEMBER_LIMIT = 100000
DEPTH_LIMIT = 100
HEADER_LIMIT = 2**16

_HEADERS = (
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
)
_OF_A_MACHINE = {EXTRAS[1:], "dev", "etc", "proc", "sys", "usr"}


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile's entry point for subclasses. It would read a header of any size at once."""
        too_long = self.type in _HEADERS and self.size > HEADER_LIMIT
        if too_long or self.size < 0 or self.type == tarfile.GNUTYPE_SPARSE:
            raise CommandError(
                f"a capture has no sparse file, and no tar header over {HEADER_LIMIT >> 10} KiB"
            )
        return super()._proc_member(archive)  # type: ignore[misc]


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
        yield _checked(_root_in(path))
        return
    with open(path, "rb") as file, tempfile.TemporaryDirectory() as folder:
        try:
            with tarfile.open(fileobj=file, tarinfo=_Member) as archive:
                _unpack(archive, folder)
        except (tarfile.TarError, EOFError, zlib.error, RecursionError):
            raise CommandError(f"{path} is neither a folder nor a whole capture") from None
        root = _root_in(folder)
        if _OF_A_MACHINE.isdisjoint(os.listdir(root)):
            raise CommandError(f"{path} holds no capture, or several")
        yield _checked(root)


def _root_in(folder: str) -> str:
    """A capture that was packed again may lie inside a folder."""
    here = folder
    for _ in range(DEPTH_LIMIT):
        entries = list(os.scandir(here))
        if not _OF_A_MACHINE.isdisjoint(entry.name for entry in entries):
            return here
        inner = [
            e.path for e in entries if e.is_dir(follow_symlinks=False) and e.name != "__MACOSX"
        ]
        if len(inner) != 1:
            break
        here = inner[0]
    return folder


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
        if member.name.count("/") > DEPTH_LIMIT:
            raise CommandError(f"a capture's paths are {DEPTH_LIMIT} folders deep at most")
        target = folder + os.path.normpath("/" + member.name)
        if member.isdir():
            os.makedirs(target, exist_ok=True)
        elif member.isfile():
            os.makedirs(os.path.dirname(target), exist_ok=True)
            with open(target, "wb") as file:
                file.writelines(archive.extractfile(member) or ())
            os.chmod(target, 0o600 | member.mode & 0o100)
