"""Lists the GPU jobs that were running when the gate began to hold only GPU jobs.

PBS lets nobody change a running job's select. So for as long as one of these jobs exists, and may
be requeued, the server gives `gpu_degraded=False` to every job by default. `install` sets that
default, and the server's hook unsets it.
"""

import os
from typing import List, NamedTuple, Optional

from ..system.files import load, private_folder, save

_FILE = "earlier_gpu_jobs"


class EarlierJobs(NamedTuple):
    resource: str  # The site's name for `gpu_degraded`.
    jobs: List[str]


def read(server_priv: str) -> Optional[EarlierJobs]:
    stored = load(f"{server_priv}/res_discovery/{_FILE}")
    return EarlierJobs(*stored) if isinstance(stored, tuple) else None


def add(server_priv: str, resource: str, jobs: List[str]) -> None:
    listed = read(server_priv)
    if listed:
        jobs = sorted({*listed.jobs, *jobs})
    folder = private_folder(server_priv, "res_discovery")
    if not save(f"{folder}/{_FILE}", (resource, jobs)):
        raise OSError(f"{server_priv}/res_discovery is full, or not writable by root alone")


def forget(server_priv: str) -> None:
    os.unlink(f"{server_priv}/res_discovery/{_FILE}")
