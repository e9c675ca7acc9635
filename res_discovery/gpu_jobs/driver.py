"""Lets a job's hook ask the GPUs' driver, so that a hung driver holds up the MoM only once."""

import time

from ..host.live import Host
from ..system import supervisor
from ..system.errors import NotNow
from ..system.files import load, save
from ..system.hints import Any
from .assignable import SILENT_DRIVER

# For so long a time-out is not tried again, unless the driver answers the discovery hook first.
PAUSE_SECONDS = 300
# The longest that the MoM is made to wait for what can also be done later.
BRIEF_SECONDS = 1


class TimedOut(NotNow):
    """The driver has lately given no answer within `waited` seconds."""

    def __init__(self, waited: float) -> None:
        super().__init__(f"the GPUs' driver did not answer in time ({waited:g} s)")
        self.waited = waited


def ask(task: supervisor.Task, folder: str, seconds: float, memo: str = SILENT_DRIVER) -> Any:
    """Runs the task in a helper. Raises NotNow if the driver gives no answer.

    `memo` is the file in which a time-out is noted.
    """
    path, boot = f"{folder}/{memo}", Host().boot_id()
    stored = load(path)
    last_boot, until, waited = stored if isinstance(stored, tuple) else (boot, 0, 0)
    if last_boot == boot and time.monotonic() < until and seconds <= waited:
        raise TimedOut(waited)
    (result,) = supervisor.run_tasks([task], time.monotonic() + seconds)
    if not isinstance(result, supervisor.Unfinished):
        return result
    if result.crashed:
        raise NotNow("the GPUs' driver crashed")
    save(path, (boot, time.monotonic() + PAUSE_SECONDS, seconds))
    raise TimedOut(seconds)
