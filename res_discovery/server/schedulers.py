"""Keeps our names on each scheduler's `resources:` line, without which it ignores requests.

Configuration management often puts back a `sched_config` that lacks them.
"""

import glob
import time
from typing import List, NamedTuple, Sequence, Tuple

from ..pbs import sched_config
from ..pbs.sched_config import Scheduler

# Whoever is writing the file in place has this long to finish.
SETTLING_SECONDS = 0.3


class Upkeep(NamedTuple):
    """Lines for the log: what was put right, and what could not be."""

    repairs: List[str]
    problems: List[str]


def find(installed: Sequence[Tuple[str, str]], pbs_home: str) -> List[Scheduler]:
    """Return those that `install` saw, and any that has since been started in the usual place.

    The server is not asked, because it would log the question.
    """
    by_folder = {}
    for name, folder in installed:
        by_folder[folder] = _read(name, folder)
    for folder in glob.glob(glob.escape(pbs_home) + "/sched_priv_*"):
        scheduler = _read(folder.rpartition("/sched_priv_")[2], folder)
        if scheduler.pid():
            by_folder.setdefault(folder, scheduler)
    return list(by_folder.values())


def _read(name: str, folder: str) -> Scheduler:
    return Scheduler(name, host="", folder=folder, running=True, text=sched_config.read(folder))


def keep_names(schedulers: List[Scheduler], names: List[str]) -> Upkeep:
    """Put the names back where they are missing, and have those schedulers read their configs."""
    upkeep = Upkeep(repairs=[], problems=[])
    for scheduler in schedulers:
        if scheduler.text is None:
            upkeep.problems.append(
                f"cannot read {scheduler.path}. Scheduler {scheduler.name} ignores any of "
                f"these that its `resources:` line lacks: {', '.join(names)}"
            )
            continue
        missing = sched_config.missing(scheduler.text, names)
        if missing:
            _put_back(scheduler, scheduler.text, missing, upkeep)
    return upkeep


def _put_back(scheduler: Scheduler, text: str, missing: List[str], upkeep: Upkeep) -> None:
    time.sleep(SETTLING_SECONDS)
    if sched_config.read(scheduler.folder) != text:
        return  # It is being written, so it is left for the next run.
    listed = ", ".join(missing)
    try:
        scheduler.write(sched_config.add(text, missing))
    except OSError as error:
        upkeep.problems.append(
            f"cannot write {scheduler.path} ({error.strerror}). Scheduler {scheduler.name} "
            f"ignores these, which its `resources:` line lacks: {listed}"
        )
        return
    upkeep.repairs.append(f"put back on the `resources:` line of {scheduler.path}: {listed}")
    if not scheduler.reload():
        upkeep.repairs.append(
            f"scheduler {scheduler.name} does not run here. If it runs on another host, it "
            "ignores those names until it has that line and is sent SIGHUP"
        )
