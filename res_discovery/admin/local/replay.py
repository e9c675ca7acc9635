"""Opens a capture for `show --root`. An archive is untrusted, so only files and folders unpack."""

import contextlib
import io
import os
import tarfile
import tempfile
import zlib
from typing import Any, Iterator, Optional

from ...config.file import Config
from ...host.capture_format import EXTRAS, FORMAT
from ...host.captured import CapturedHost
from ...system.errors import CommandError
from ..command import load_config, parse_config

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
        """Check each member before tarfile reads it, as it would read a header of any size."""
        too_long = self.type in _HEADERS and self.size > HEADER_LIMIT
        if too_long or self.size < 0 or self.type == tarfile.GNUTYPE_SPARSE:
            limit = f"{HEADER_LIMIT >> 10} KiB"
            raise CommandError(f"a capture has no sparse file, and no tar header over {limit}")
        return super()._proc_member(archive)  # type: ignore[misc]


def host_name(host: CapturedHost) -> str:
    for path in (EXTRAS + "/hostname", "/proc/sys/kernel/hostname", "/etc/hostname"):
        name = host.read(path)
        if name:
            return name
    return "localhost"


def config(host: CapturedHost, path: Optional[str]) -> Config:
    """Return the given config, or else the capture's, or else the defaults."""
    data = host.read_bytes(EXTRAS + "/config.json")
    if path or data is None:
        return load_config(path)
    captured = parse_config(data, "the capture's config")
    captured.drop_uncaptured_keys()
    return captured


@contextlib.contextmanager
def opened(path: str) -> Iterator[CapturedHost]:
    """Give the machine in a capture. An archive is unpacked to a temporary folder."""
    if os.path.isdir(path):
        yield _machine_in(_root_in(path))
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
        yield _machine_in(root)


def _refuse_what_cannot_be_one(path: str, file: io.BufferedReader) -> None:
    """Refuse at once a file that tarfile would read to its end, as it tries to unpack it."""
    start = file.peek(tarfile.BLOCKSIZE)[: tarfile.BLOCKSIZE]
    if not any(start):
        raise CommandError(f"{path} is neither a folder nor a whole capture")
    if os.fstat(file.fileno()).st_size > SIZE_LIMIT + MEMBER_LIMIT * 3 * tarfile.BLOCKSIZE:
        raise CommandError(_PAST_THE_LIMITS)


def _root_in(folder: str) -> str:
    """Find a capture's root, which lies deeper if someone has packed it again."""
    here = folder
    for _ in range(DEPTH_LIMIT):
        if not _TOP_FOLDERS.isdisjoint(os.listdir(here)):
            return here
        folders = [entry for entry in os.scandir(here) if entry.is_dir(follow_symlinks=False)]
        inner = [entry.path for entry in folders if entry.name != "__MACOSX"]
        if len(inner) != 1:
            break
        here = inner[0]
    return folder


def _machine_in(folder: str) -> CapturedHost:
    with contextlib.suppress(OSError), open(folder + EXTRAS + "/format", "rb") as file:
        if file.read(20).strip() != b"%d" % FORMAT:
            raise CommandError("a newer res-discovery made this capture; upgrade to read it")
    return CapturedHost(folder)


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
