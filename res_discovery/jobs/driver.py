"""Lets a job's hook ask the GPUs' driver, so that a hung driver holds up the MoM only once."""

import time

from ..base import supervisor
from ..base.hints import Any
from ..base.safe_files import load, save
from ..discovery.assignable import SILENT_DRIVER
from ..host.live import Host
from . import NotNow

# After a time-out it is not asked for so long, unless it answers the discovery hook first.
PAUSE_SECONDS = 300


def ask(task: supervisor.Task, folder: str, deadline: float) -> Any:
    """Runs the task in a helper. Raises NotNow if the driver gives no answer."""
    path, boot = f"{folder}/{SILENT_DRIVER}", Host().boot_id()
    stored = load(path)
    if isinstance(stored, tuple) and stored[0] == boot and time.monotonic() < stored[1]:
        raise NotNow("the GPUs' driver did not answer in time when it was last asked")
    (result,) = supervisor.run_tasks([task], deadline)
    if not isinstance(result, supervisor.Unfinished):
        return result
    if result.crashed:
        raise NotNow("the GPUs' driver crashed")
    save(path, (boot, time.monotonic() + PAUSE_SECONDS))
    raise NotNow("the GPUs' driver did not answer in time")
