"""A step is one difference between the site and what is desired. A plan prints or makes steps."""

import itertools
import time
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional, Type, TypeVar, Union

from ...pbs import sched_config, server
from ...pbs.sched_config import Scheduler
from ...system import terminal
from ...system.errors import CommandError
from ...system.progress import Progress
from ..command import FINDING, SUCCESS, Result
from .backup import Backup


class Attempt(NamedTuple):
    """A qmgr command whose failure does not stop the rest."""

    command: str


class Pause(NamedTuple):
    seconds: float


class Edit(NamedTuple):
    """A new text for a scheduler's `sched_config`."""

    scheduler: Scheduler
    text: str

    def diff(self) -> List[str]:
        return sched_config.diff(self.scheduler.path, self.scheduler.text or "", self.text)

    def summary(self) -> str:
        return f"edit `resources:` in {self.scheduler.path}"


class Call(NamedTuple):
    """Work that a plain command cannot do. It can add remarks to the plan that it is given."""

    run: Callable[["Plan"], None]
    commands: List[str] = []  # The qmgr commands that it stands for, to be printed.


# A text is a qmgr command.
Action = Union[str, Attempt, Pause, Edit, Call]


class Step:
    """One part of the site, with the actions that make it as desired. It has none if it is so.

    Making a step changes nothing. A subclass says what differs, for `doctor` and the previews.
    """

    def __init__(self, actions: Iterable[Action] = (), summary: Optional[str] = None) -> None:
        self.actions = list(actions)
        self.summary = [summary] if summary else []
        self.files: Dict[str, bytes] = {}  # Those that its commands import.
        self.warnings: List[str] = []
        self.manual: List[str] = []  # What is left for the administrator to do.

    def has_work(self) -> bool:
        return bool(self.actions)

    def note_in(self, backup: Backup) -> None:
        """Record what it takes to undo or finish the step. That is saved before any change."""


SomeStep = TypeVar("SomeStep", bound=Step)


def steps_of(kind: Type[SomeStep], steps: Iterable[Step]) -> List[SomeStep]:
    return [step for step in steps if isinstance(step, kind)]


class Plan:
    """Steps in their order, and what is to be said about them.

    In a remark, the lines after the first are for pasting, and are never wrapped.
    """

    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self.steps: List[Step] = []
        self.summary: List[str] = []
        self.notes: List[str] = []
        self.warnings: List[str] = []
        self.manual: List[str] = []
        # For each attempt that failed, PBS's reason.
        self.refused: Dict[str, str] = {}
        self._steps_applied = 0
        self.add(steps)

    def add(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.steps.append(step)
            self.summary += step.summary
            self.warnings += step.warnings
            self.manual += step.manual

    def has_work(self) -> bool:
        return any(step.has_work() for step in self.steps)

    def note_in(self, backup: Backup) -> None:
        for step in self.steps:
            step.note_in(backup)

    def apply(self) -> None:
        """Carry out the steps that were added since the last call."""
        steps = self.steps[self._steps_applied :]
        self._steps_applied = len(self.steps)
        files = {}
        for step in steps:
            files.update(step.files)
        if any(step.has_work() for step in steps):
            server.take_a_job_id()
        # Adjacent commands share one run of qmgr.
        for are_commands, actions in itertools.groupby(_actions_of(steps), _is_a_command):
            if are_commands:
                with Progress("waiting for qmgr"):
                    server.run_script([str(command) for command in actions], files)
            else:
                for action in actions:
                    self._apply(action)

    def _apply(self, action: Action) -> None:
        if isinstance(action, Attempt):
            try:
                with Progress(action.command):
                    server.run_script([action.command], {})
            except CommandError as error:
                self.refused[action.command] = server.reason(error)
        elif isinstance(action, Pause):
            with Progress("giving the hosts time to follow"):
                time.sleep(action.seconds)
        elif isinstance(action, Edit):
            self._edit(action)
        elif isinstance(action, Call):
            action.run(self)

    def _edit(self, edit: Edit) -> None:
        try:
            edit.scheduler.write(edit.text)
        except OSError as error:
            self.summary.remove(edit.summary())
            problem = f"{edit.scheduler.path} cannot be written ({error.strerror})"
            task = f"{problem}. Make this edit, then send pbs_sched SIGHUP:"
            self.manual.append("\n".join([task, *edit.diff()]))
        else:
            self.reload(edit.scheduler)

    def reload(self, scheduler: Scheduler) -> None:
        """Have a scheduler read its config again, or else leave that to the administrator."""
        task = (
            f"Scheduler {scheduler.name} runs on {scheduler.host}. Unless that host shares "
            f"{scheduler.path}, copy its `resources:` line there. Then run: pkill -HUP pbs_sched"
        )
        if not scheduler.reload() and task not in self.manual:
            self.manual.append(task)

    def result(self, dry_run: bool, **more: Any) -> Result:
        """Say what would be done, or what has been. `more` has further keys of the JSON."""
        commands = []
        edits = []
        for action in _actions_of(self.steps):
            if isinstance(action, str):
                commands.append(action)
            elif isinstance(action, Attempt) and action.command not in self.refused:
                commands.append(action.command)
            elif isinstance(action, Call):
                commands += action.commands
            elif isinstance(action, Edit):
                edits += action.diff()

        if not self.has_work():
            lines = ["Nothing to change."]
        elif dry_run:
            lines = ["# Dry run: nothing was changed. The qmgr script:", *commands]
            if edits:
                lines += ["", *map(terminal.plain, edits)]
        else:
            rows = [("done", line) for line in self.summary]
            lines = terminal.table(rows, colours={"done": terminal.GREEN})
        document = {
            "changed": bool(self.summary) and not dry_run,
            "dry_run": dry_run,
            "changes": self.summary,
            "qmgr": commands,
            "sched_config_diff": edits,
            "notes": self.notes,
            "warnings": self.warnings,
            "manual_steps": self.manual,
            **more,
        }
        return Result(document, lines + self._remarks(), FINDING if self.manual else SUCCESS)

    def _remarks(self) -> List[str]:
        lines = []
        for title, remarks in (("note", self.notes), ("warning", self.warnings)):
            for remark in dict.fromkeys(remarks):
                text, *to_paste = remark.split("\n")
                lines += terminal.table([(title, text)], colours={"warning": terminal.YELLOW})
                lines += [" " * (len(title) + 2) + terminal.plain(line) for line in to_paste]
        if self.manual:
            lines += ["", terminal.paint("Left for you to do:", terminal.RED)]
        for task in self.manual:
            text, *to_paste = task.split("\n")
            lines += terminal.wrap(text)
            lines += ["  " + terminal.plain(line) for line in to_paste]
        return lines


def _actions_of(steps: List[Step]) -> List[Action]:
    return [action for step in steps for action in step.actions]


def _is_a_command(action: Action) -> bool:
    return isinstance(action, str)
