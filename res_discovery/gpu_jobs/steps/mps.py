"""For `gpu_mps`: a job's own MPS control daemon, started and stopped as NVIDIA's manual says."""

import os
import stat
import time
import zlib

from ...host.live import Host
from ...probes import find_program
from ...system import processes
from ...system.errors import JobError
from ...system.hints import Dict, List
from ..job_run import Step, Task
from ..owner import find_owner
from ..records import MpsDaemon, Record
from .variables import CUDA

PROGRAM = "nvidia-cuda-mps-control"
# Local, and short enough for a socket's path.
PARENT = "/tmp"
# A job's variables name a link in here, which has the same path on each of its hosts.
LINKS = "/run/pbs-mps"
QUIT_SECONDS = 5
# Only the daemon and its servers have this variable, so it finds those that outstay `quit`.
_MARK = "RES_DISCOVERY_MPS"
_AS_A_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class StartMps(Step):
    def launch(self, task: Task) -> None:
        """Start the daemon with the first task, when the hook has the job's cgroups and limits."""
        record = task.record
        if not (record.gpus and task.job.asked("gpu_mps")):
            return
        task.require_variables()
        try:
            daemon = record.mps_daemon() or self._start(record)
        except (JobError, OSError) as error:
            self.run.records.set_fields(record.job, refusal=str(error))
            raise JobError(str(error)) from None
        for name, value in _client_variables(daemon).items():
            task.set_variable(name, value)
        if (
            record.assignment is None
        ):  # A client that misses the daemon runs on whatever it can see.
            task.set_variable(CUDA, ",".join(record.gpus))

    def _start(self, record: Record) -> MpsDaemon:
        program = find_program(Host(), self.run.settings, PROGRAM)
        if not program:
            raise JobError(f"{PROGRAM} is not installed, or not on search_path")
        folder = f"{PARENT}/pbs-mps-{os.urandom(8).hex()}"
        link = _link_for(record.job)
        daemon = MpsDaemon(program, folder, link)
        self.run.records.update(record.job, lambda stored: stored.with_undo(daemon))

        # The top folder stays root's, so that the user cannot swap what root will remove.
        os.mkdir(folder)
        os.chmod(folder, 0o711)
        _make_link(link, folder)
        owner = find_owner(record.user, record.group)
        for private_folder in _client_variables(daemon).values():
            os.mkdir(private_folder, 0o700)
            os.chown(private_folder, owner.uid, owner.gid)
        variables = _daemon_variables(daemon, record)
        owner.run([program, "-d"], self.run.settings.timeout, variables=variables)
        return daemon

    def end(self, record: Record, may_wait_for_driver: bool) -> None:
        daemon = record.mps_daemon()
        if daemon is None:
            return
        folder, link = daemon.folder, daemon.link
        # A cleaner of /tmp may have removed it, and anyone may then make one of that name.
        is_still_ours = os.path.lexists(folder) and os.lstat(folder).st_uid == os.geteuid()
        _stop(daemon, record, can_ask_it_to_quit=is_still_ours)
        if link and os.path.islink(link) and os.readlink(link) == folder:
            os.unlink(link)
        if is_still_ours:
            try:
                remove_tree(folder)
            except OSError as error:
                raise JobError(f"cannot remove {folder}: {error}") from None


def _client_variables(daemon: MpsDaemon) -> Dict[str, str]:
    folder = daemon.link or daemon.folder
    return {"CUDA_MPS_PIPE_DIRECTORY": folder + "/pipe", "CUDA_MPS_LOG_DIRECTORY": folder + "/log"}


def _daemon_variables(daemon: MpsDaemon, record: Record) -> Dict[str, str]:
    return {**_client_variables(daemon), CUDA: ",".join(record.gpus), _MARK: daemon.folder}


def _link_for(job_id: str) -> str:
    """Return a path that is the same on each host, as MPICH gives all ranks the first host's.

    A job's whole id may be too long for it.
    """
    number = job_id.partition(".")[0].replace("[", ".").rstrip("]")
    return f"{LINKS}/{number}-{zlib.crc32(job_id.encode()):08x}"


def _make_link(link: str, folder: str) -> None:
    os.makedirs(LINKS, exist_ok=True)
    os.chmod(LINKS, 0o711)  # The hook has the job's umask.
    try:
        os.unlink(link)
    except FileNotFoundError:
        pass
    os.symlink(folder, link)


def _stop(daemon: MpsDaemon, record: Record, can_ask_it_to_quit: bool) -> None:
    """Tell the daemon to quit, and kill what is left of it a second later."""
    owner = find_owner(record.user, record.group)
    if can_ask_it_to_quit and _processes_of(daemon, owner.uid):
        try:
            owner.run([daemon.program], QUIT_SECONDS, "quit\n", _daemon_variables(daemon, record))
        except JobError:
            pass
    give_up = time.monotonic() + 1
    while _processes_of(daemon, owner.uid) and time.monotonic() < give_up:
        time.sleep(0.05)
    for pid in _processes_of(daemon, owner.uid):
        processes.kill(pid)


def _processes_of(daemon: MpsDaemon, uid: int) -> List[int]:
    mark = f"{_MARK}={daemon.folder}".encode()
    pids = []
    for process in processes.running():
        path = f"/proc/{process.pid}/environ"
        try:
            if os.stat(path).st_uid != uid:
                continue
        except OSError:  # It has gone.
            continue
        environment = Host().read_bytes(path) or b""
        if mark in environment.split(b"\0"):
            pids.append(process.pid)
    return pids


def remove_tree(path: str) -> None:
    """Remove a folder that only we can change. It follows no link, and any depth will do.

    What each folder holds is moved up to the top, so no more than two are open at a time.
    """
    top = os.open(path, _AS_A_FOLDER)
    try:
        pending = os.listdir(top)
        while pending:
            name = pending.pop()
            if stat.S_ISDIR(os.stat(name, dir_fd=top, follow_symlinks=False).st_mode):
                pending += _move_contents_up(name, top)
                os.rmdir(name, dir_fd=top)
            else:
                os.unlink(name, dir_fd=top)
    finally:
        os.close(top)
    os.rmdir(path)


def _move_contents_up(name: str, parent: int) -> List[str]:
    """Move all that is in a folder into its open parent, and return the new names."""
    new_names = []
    folder = os.open(name, _AS_A_FOLDER, dir_fd=parent)
    try:
        for inner in os.listdir(folder):
            new_name = os.urandom(8).hex()
            os.rename(inner, new_name, src_dir_fd=folder, dst_dir_fd=parent)
            new_names.append(new_name)
    finally:
        os.close(folder)
    return new_names
