"""The small files that the server's hooks keep, in `server_priv/res_discovery`."""

import os
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from ..pbs import paths
from ..system.files import load, private_folder, save

_FOLDER = "res_discovery"
_RECORD = "seen"
_EARLIER_GPU_JOBS = "earlier_gpu_jobs"

# For each vnode, the text of each of our resources that it has.
Values = Dict[str, Dict[str, str]]


class Record(NamedTuple):
    """What the periodic hook remembers between runs. Losing it costs one saving of every vnode."""

    values: Values = {}
    # The vnodes that the last run asked the server to save, and which server and hook that was.
    saving: List[str] = []
    asked_by: Tuple[int, ...] = ()
    # For each held host, the id of the resource that holds it, as it was logged.
    holds: Dict[str, str] = {}
    cycle_is_due: bool = False
    problems: List[str] = []
    # The consumables that it has added to those which a suspended job gives back.
    released: List[str] = []
    # For each vnode that has a fault, the values that it had before.
    before_fault: Values = {}
    # The fields of `marking.Words`, and how many runs in a row have had to set words.
    words: Optional[Tuple[Any, ...]] = None
    marking_runs: int = 0
    # For each host, its natural vnode, and its memory and CPUs.
    naturals: Dict[str, str] = {}
    sizes: Dict[str, Tuple[int, int]] = {}
    # The fields of `commands.RunningServer`.
    server: Optional[Tuple[Any, ...]] = None


def read(server_priv: str) -> Record:
    stored = load(paths.own_file(server_priv, _RECORD))
    if not isinstance(stored, dict):
        return Record()
    return Record(**{name: stored[name] for name in Record._fields if name in stored})


def write(server_priv: str, record: Record) -> None:
    _store(server_priv, _RECORD, dict(record._asdict()))


class EarlierGpuJobs(NamedTuple):
    """The GPU jobs that were running when the gate began to hold only GPU jobs.

    PBS lets nobody change a running job's select. So for as long as one of these jobs exists, and
    may be requeued, the server gives `gpu_degraded=False` to every job by default. `install` sets
    that default, and the periodic hook unsets it.
    """

    resource: str  # The site's name for `gpu_degraded`.
    jobs: List[str]


def read_earlier_gpu_jobs(server_priv: str) -> Optional[EarlierGpuJobs]:
    stored = load(paths.own_file(server_priv, _EARLIER_GPU_JOBS))
    if not isinstance(stored, tuple):
        return None
    return EarlierGpuJobs(*stored)


def add_earlier_gpu_jobs(server_priv: str, resource: str, jobs: List[str]) -> None:
    listed = read_earlier_gpu_jobs(server_priv)
    if listed:
        jobs = sorted({*listed.jobs, *jobs})
    _store(server_priv, _EARLIER_GPU_JOBS, (resource, jobs))


def forget_earlier_gpu_jobs(server_priv: str) -> None:
    os.unlink(paths.own_file(server_priv, _EARLIER_GPU_JOBS))


def _store(server_priv: str, name: str, value: object) -> None:
    """Save plain data, and make the folder if need be. Raises OSError."""
    folder = private_folder(server_priv, _FOLDER)
    if not save(f"{folder}/{name}", value):
        raise OSError(f"{folder} is full, or not writable by root alone")
