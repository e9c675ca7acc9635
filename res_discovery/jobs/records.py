"""What has been done for each job on this host, written down before it is done."""

import contextlib
import fcntl
import os
import time
from typing import Dict, Iterator, List, NamedTuple, Optional

from ..base import processes
from ..base.safe_files import load, private_folder, save
from ..host.live import Host
from . import JobError

FORMAT = 1
_SUFFIX = ".job"


class Record(NamedTuple):
    job: str
    boot: Optional[str]
    started: int  # when its hook started, in clock ticks since boot
    gpus: List[str] = []
    mode: str = ""
    earlier_modes: Dict[str, int] = {}
    user: str = ""
    group: str = ""
    mps_folder: str = ""
    mps_program: str = ""
    # Why the job must not start.
    refusal: str = ""


def new_record(job: str) -> Record:
    this = processes.describe(os.getpid())
    return Record(job, Host().boot_id(), this.started if this else 0)


class Records:
    def __init__(self, mom_priv: str, node: str) -> None:
        self.folder = private_folder(mom_priv, "res_discovery", "jobs", node)
        if not self.folder:
            raise JobError(f"{mom_priv}/res_discovery is not writable by root alone")

    @contextlib.contextmanager
    def locked(self, deadline: float) -> Iterator[None]:
        with open(f"{self.folder}/records.lock", "a") as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise JobError("the GPUs' driver is still busy with another job") from None
                    time.sleep(0.02)
            yield

    def _path(self, job: str) -> str:
        return f"{self.folder}/{job}{_SUFFIX}"

    def jobs(self) -> List[str]:
        return [name[: -len(_SUFFIX)] for name in os.listdir(self.folder) if name.endswith(_SUFFIX)]

    def get(self, job: str) -> Optional[Record]:
        stored = load(self._path(job))
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            return None
        return Record(**{key: stored[key] for key in Record._fields if key in stored})

    def all(self) -> List[Record]:
        return sorted(filter(None, map(self.get, self.jobs())), key=lambda record: record.started)

    def put(self, record: Record) -> None:
        if not save(self._path(record.job), dict(record._asdict(), format=FORMAT)):
            raise JobError(f"cannot write to {self.folder}")

    def remove(self, job: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(job))
