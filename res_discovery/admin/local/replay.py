"""An archive is a capture as a .tar.gz file. It is untrusted, so only files and folders unpack."""

import contextlib
import io
import os
import tarfile
import tempfile
import zlib
from typing import Any, Iterator

from ...host.captured import EXTRAS
from ...system.errors import CommandError

FORMAT = 1
SIZE_LIMIT = 128 * 2**20
MEMBER_LIMIT = 100000
DEPTH_LIMIT = 100
HEADER_LIMIT = 2**16
_PAST_THE_LIMITS = f"a capture holds {SIZE_LIMIT >> 20} MiB and {MEMBER_LIMIT} files at most"

_HEADERS = (
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
)
_TOP_FOLDERS = {EXTRAS[1:], "dev", "etc", "proc", "sys", "usr"}


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """Checks each member before tarfile reads it, as it would read a header of any size."""
        too_long = self.type in _HEADERS and self.size > HEADER_LIMIT
        if too_long or self.size < 0 or self.type == tarfile.GNUTYPE_SPARSE:
            limit = f"{HEADER_LIMIT >> 10} KiB"
            raise CommandError(f"a capture has no sparse file, and no tar header over {limit}")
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
    """Gives the root of a capture, which is unpacked to a temporary folder if it is an archive."""
    if os.path.isdir(path):
        yield _checked(_root_in(path))
        return
    with open(path, "rb") as file, tempfile.TemporaryDirectory() as folder:
        _refuse_what_cannot_be_one(path, file)
        try:
            with tarfile.open(fileobj=file, tarinfo=_Member) as archive:
                _unpack(archive, folder)
        except (tarfile.TarError, EOFError, zlib.error, RecursionError):
            raise CommandError(f"{path} is neither a folder nor a whole capture") from None
        root = _root_in(folder)
        if _TOP_FOLDERS.isdisjoint(os.listdir(root)):
            raise CommandError(f"{path} holds no capture, or several")
        yield _checked(root)


def _refuse_what_cannot_be_one(path: str, file: io.BufferedReader) -> None:
    """tarfile would read all of such a file, as it tries each way to unpack it."""
    start = file.peek(tarfile.BLOCKSIZE)[: tarfile.BLOCKSIZE]
    if not any(start):
        raise CommandError(f"{path} is neither a folder nor a whole capture")
    if os.fstat(file.fileno()).st_size > SIZE_LIMIT + MEMBER_LIMIT * 3 * tarfile.BLOCKSIZE:
        raise CommandError(_PAST_THE_LIMITS)


def _root_in(folder: str) -> str:
    """Finds a capture's root, which lies deeper if someone has packed it again."""
    here = folder
    for _ in range(DEPTH_LIMIT):
        if not _TOP_FOLDERS.isdisjoint(os.listdir(here)):
            return here
        folders = [each for each in os.scandir(here) if each.is_dir(follow_symlinks=False)]
        inner = [each.path for each in folders if each.name != "__MACOSX"]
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
            raise CommandError(_PAST_THE_LIMITS)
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
