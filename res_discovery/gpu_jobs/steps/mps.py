"""A job's own MPS control daemon, started and stopped as NVIDIA's documentation says."""

import contextlib
import os
import stat
import time
import zlib
from typing import Dict, List

from ...config.schema import Settings
from ...host.live import Host
from ...probes.search_path import find_program
from ...system import processes
from ...system.errors import JobError
from ..owner import find_owner
from ..records import Record, Records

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


PROGRAM = "nvidia-cuda-mps-control"
# Local, and short enough for a socket's path.
PARENT = "/tmp"
# A job's variables name a link in here, which has the same path on each of its hosts.
LINKS = "/run/pbs-mps"
QUIT_SECONDS = 5
# Only the daemon and its servers have this variable, so it finds those that outstay `quit`.
_MARK = "RES_DISCOVERY_MPS"


def client_variables(record: Record) -> Dict[str, str]:
    folder = record.mps_link or record.mps_folder
    return {"CUDA_MPS_PIPE_DIRECTORY": folder + "/pipe", "CUDA_MPS_LOG_DIRECTORY": folder + "/log"}


def _link_of(record: Record) -> str:
    """MPICH gives every rank the first host's variables. A job's whole id may be too long."""
    number = record.job.partition(".")[0].replace("[", ".").rstrip("]")
    return f"{LINKS}/{number}-{zlib.crc32(record.job.encode()):08x}"


def _make_link(record: Record) -> None:
    os.makedirs(LINKS, exist_ok=True)
    os.chmod(LINKS, 0o711)  # The hook has the job's umask.
    with contextlib.suppress(FileNotFoundError):
        os.unlink(record.mps_link)
    os.symlink(record.mps_folder, record.mps_link)


def _control(record: Record, *options: str, command: str = "", seconds: float) -> None:
    variables = {**client_variables(record), "CUDA_VISIBLE_DEVICES": ",".join(record.gpus)}
    variables[_MARK] = record.mps_folder
    argv = [record.mps_program, *options]
    find_owner(record.user, record.group).run(argv, seconds, command, variables)


def start(record: Record, records: Records, settings: Settings) -> Record:
    """Called at launch, when the hook is in the job's cgroups and under its limits."""
    program = find_program(Host(), settings, PROGRAM)
    if not program:
        raise JobError(f"{PROGRAM} is not installed, or not on search_path")
    folder = f"{PARENT}/pbs-mps-{os.urandom(8).hex()}"
    link = _link_of(record)
    record = record._replace(mps_folder=folder, mps_link=link, mps_program=program)
    records.change(record.job, mps_folder=folder, mps_link=link, mps_program=program)
    # The top folder stays root's, so that the user cannot swap what root will remove.
    os.mkdir(folder)
    os.chmod(folder, 0o711)
    _make_link(record)
    for private in client_variables(record).values():
        os.mkdir(private, 0o700)
        os.chown(private, *find_owner(record.user, record.group)[1:])
    _control(record, "-d", seconds=settings.timeout)
    records.change(record.job, mps_is_running=True)
    return record


def stop(record: Record) -> None:
    folder = record.mps_folder
    still_ours = os.path.lexists(folder) and os.lstat(folder).st_uid == os.geteuid()
    if still_ours and _daemons(record):
        with contextlib.suppress(JobError):
            _control(record, command="quit\n", seconds=QUIT_SECONDS)
    give_up = time.monotonic() + 1
    while _daemons(record) and time.monotonic() < give_up:
        time.sleep(0.05)
    for pid in _daemons(record):
        processes.kill(pid)
    if os.path.islink(record.mps_link) and os.readlink(record.mps_link) == folder:
        os.unlink(record.mps_link)
    if still_ours:
        try:
            remove_tree(folder)
        except OSError as error:
            raise JobError(f"cannot remove {folder}: {error}") from None


def _daemons(record: Record) -> List[int]:
    mark = f"{_MARK}={record.mps_folder}".encode()
    uid, found = find_owner(record.user, record.group).uid, []
    for process in processes.running():
        path = f"/proc/{process.pid}/environ"
        with contextlib.suppress(OSError):
            variables = Host().read_bytes(path) if os.stat(path).st_uid == uid else None
            if variables and mark in variables.split(b"\0"):
                found.append(process.pid)
    return found
