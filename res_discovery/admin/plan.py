"""The changes that `install` or `uninstall` will make, in order. It is printed or carried out."""

import itertools
import time
from typing import Any, Dict, List, NamedTuple, Union

from . import sched_config, server, terminal
from .command import FINDING, SUCCESS, CommandError, Result
from .sched_config import Scheduler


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


class Plan:
    def __init__(self) -> None:
        self.steps: List[Union[str, Edit, Pause, Attempt]] = []
        self.files: Dict[str, bytes] = {}
        self.summary: List[str] = []
        self.warnings: List[str] = []
        # What is left for the administrator to do.
        self.manual: List[str] = []

    def qmgr(self, *commands: str) -> None:
        self.steps += commands

    def attempt(self, command: str) -> None:
        self.steps.append(Attempt(command))

    def pause(self, seconds: float) -> None:
        self.steps.append(Pause(seconds))

    def import_file(self, hook: str, content: str, data: bytes) -> None:
        # PBS checks a config whose name has a suffix, and knows fewer forms of it than we do.
        name = hook + {"python": ".PY", "config": "_config"}[content]
        self.files[name] = data
        self.qmgr(f"import hook {hook} application/x-{content} default {name}")

    def edit(self, scheduler: Scheduler, text: str) -> None:
        if text != scheduler.text:
            self.steps.append(Edit(scheduler, text))
            self.summary.append(f"edit `resources:` in {scheduler.path}")

    def apply(self) -> None:
        for is_qmgr, steps in itertools.groupby(self.steps, lambda step: isinstance(step, str)):
            if is_qmgr:
                server.run_script(list(map(str, steps)), self.files)
                continue
            for step in steps:
                if isinstance(step, Edit):
                    self._apply_edit(step)
                elif isinstance(step, Pause):
                    time.sleep(step.seconds)
                elif isinstance(step, Attempt):
                    self._apply_attempt(step.command)

    def _apply_attempt(self, command: str) -> None:
        try:
            server.run_script([command], {})
        except CommandError as error:
            self.manual.append(f"Run this again later, since PBS refused to {command}:\n{error}")

    def _apply_edit(self, edit: Edit) -> None:
        try:
            edit.scheduler.write(edit.text)
        except OSError as error:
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

    def result(self, dry_run: bool, **more: Any) -> Result:
        steps = [step.command if isinstance(step, Attempt) else step for step in self.steps]
        commands = [step for step in steps if isinstance(step, str)]
        diff = [line for step in self.steps if isinstance(step, Edit) for line in step.diff()]
        if not self.steps:
            lines = ["Nothing to change."]
        elif dry_run:
            lines = ["# Dry run: nothing was changed. The qmgr script:", *commands]
            lines += ["", *map(terminal.plain, diff)] if diff else []
        else:
            rows = [("done", item) for item in self.summary]
            lines = terminal.table(rows, colours={"done": terminal.GREEN})
        for warning in self.warnings:
            lines += terminal.table([("warning", warning)], colours={"warning": terminal.YELLOW})
        for task in self.manual:
            lines += ["", terminal.paint("Left for you to do:", terminal.RED), *task.split("\n")]
        document = {
            "changed": bool(self.steps) and not dry_run,
            "dry_run": dry_run,
            "changes": self.summary,
            "qmgr": commands,
            "sched_config_diff": diff,
            "warnings": self.warnings,
            "manual_steps": self.manual,
            **more,
        }
        return Result(document, lines, FINDING if self.manual else SUCCESS)
