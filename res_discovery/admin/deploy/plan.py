"""The changes that `install` or `uninstall` will make, in order. It is printed or carried out."""

import itertools
import time
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Tuple, Union

from ...pbs import sched_config, server
from ...pbs.sched_config import Scheduler
from ...system import terminal
from ...system.errors import CommandError
from ...system.progress import Progress
from ..command import FINDING, SUCCESS, Result


class Edit(NamedTuple):
    scheduler: Scheduler
    text: str

    def diff(self) -> List[str]:
        return sched_config.diff(self.scheduler.path, self.scheduler.text or "", self.text)


class Pause(NamedTuple):
    seconds: float


class Attempt(NamedTuple):
    """A qmgr command whose failure does not stop the rest."""

    command: str


class Action(NamedTuple):
    """Does what these qmgr commands would, by a better way."""

    commands: List[str]
    run: Callable[[], None]


class Plan:
    def __init__(self) -> None:
        self.steps: List[Union[str, Edit, Pause, Attempt, Action]] = []
        self.applied = 0
        self.files: Dict[str, bytes] = {}
        self.summary: List[str] = []
        self.notes: List[str] = []
        self.warnings: List[str] = []
        # What is left for the administrator to do.
        self.manual: List[str] = []
        # For each attempt that failed, PBS's reason.
        self.refused: Dict[str, str] = {}

    def qmgr(self, *commands: str) -> None:
        self.steps += commands

    def attempt(self, command: str) -> None:
        self.steps.append(Attempt(command))

    def pause(self, seconds: float) -> None:
        self.steps.append(Pause(seconds))

    def record_only(self, summary: str) -> None:
        """Makes the plan count as a change, although only the backup changes."""
        self.steps.append(Pause(0))
        self.summary.append(summary)

    def import_file(self, hook: str, content: str, data: bytes) -> None:
        # PBS checks a config whose name has a suffix, and knows fewer forms of it than we do.
        name = hook + {"python": ".PY", "config": "_config"}[content]
        self.files[name] = data
        self.qmgr(f"import hook {hook} application/x-{content} default {name}")

    def edit(self, scheduler: Scheduler, text: str) -> None:
        if text != scheduler.text:
            self.steps.append(Edit(scheduler, text))
            self.summary.append(_editing(scheduler))

    def apply(self) -> None:
        """Carries out the steps that were added since the last call."""
        new, self.applied = self.steps[self.applied :], len(self.steps)
        for is_qmgr, steps in itertools.groupby(new, lambda step: isinstance(step, str)):
            if is_qmgr:
                with Progress("waiting for qmgr"):
                    server.run_script(list(map(str, steps)), self.files)
                continue
            for step in steps:
                if isinstance(step, Edit):
                    self._apply_edit(step)
                elif isinstance(step, Pause):
                    with Progress("giving the hosts time to follow"):
                        time.sleep(step.seconds)
                elif isinstance(step, Attempt):
                    self._apply_attempt(step.command)
                elif isinstance(step, Action):
                    step.run()

    def _apply_attempt(self, command: str) -> None:
        try:
            with Progress(command):
                server.run_script([command], {})
        except CommandError as error:
            self.refused[command] = server.reason(error)

    def _apply_edit(self, edit: Edit) -> None:
        try:
            edit.scheduler.write(edit.text)
        except OSError as error:
            self.summary.remove(_editing(edit.scheduler))
            task = f"{edit.scheduler.path} cannot be written ({error.strerror}). Make this edit, "
            self.manual.append("\n".join([task + "then send pbs_sched SIGHUP:", *edit.diff()]))
        else:
            self.reload(edit.scheduler)

    def reload(self, scheduler: Scheduler) -> None:
        task = (
            f"Scheduler {scheduler.name} runs on {scheduler.host}. Unless that host shares "
            f"{scheduler.path}, copy its `resources:` line there. Then run: pkill -HUP pbs_sched"
        )
        if not scheduler.reload() and task not in self.manual:
            self.manual.append(task)

    def commands(self) -> List[str]:
        script: List[str] = []
        for step in self.steps:
            if isinstance(step, str):
                script.append(step)
            elif isinstance(step, Attempt) and step.command not in self.refused:
                script.append(step.command)
            elif isinstance(step, Action):
                script += step.commands
        return script

    def result(self, dry_run: bool, **more: Any) -> Result:
        commands = self.commands()
        diff = [line for step in self.steps if isinstance(step, Edit) for line in step.diff()]
        if not self.steps:
            lines = ["Nothing to change."]
        elif dry_run:
            lines = ["# Dry run: nothing was changed. The qmgr script:", *commands]
            lines += ["", *map(terminal.plain, diff)] if diff else []
        else:
            rows = [("done", item) for item in self.summary]
            lines = terminal.table(rows, colours={"done": terminal.GREEN})
        for kind, remarks in (("note", self.notes), ("warning", self.warnings)):
            for text, *pasteable in (remark.split("\n") for remark in dict.fromkeys(remarks)):
                lines += terminal.table([(kind, text)], colours={"warning": terminal.YELLOW})
                lines += [" " * (len(kind) + 2) + terminal.plain(each) for each in pasteable]
        if self.manual:
            lines += ["", terminal.paint("Left for you to do:", terminal.RED)]
        for task in self.manual:
            text, *pasteable = task.split("\n")
            lines += [*terminal.wrap(text), *("  " + terminal.plain(x) for x in pasteable)]
        document = {
            "changed": bool(self.summary) and not dry_run,
            "dry_run": dry_run,
            "changes": self.summary,
            "qmgr": commands,
            "sched_config_diff": diff,
            "notes": self.notes,
            "warnings": self.warnings,
            "manual_steps": self.manual,
            **more,
        }
        return Result(document, lines, FINDING if self.manual else SUCCESS)


def _editing(scheduler: Scheduler) -> str:
    return f"edit `resources:` in {scheduler.path}"


def grouped(pairs: Iterable[Tuple[Any, Any]]) -> Dict[Any, List[Any]]:
    groups: Dict[Any, List[Any]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups
