"""Reads pieces of a file that may be damaged, huge or hostile."""

import os
import stat
import struct
from typing import Any, Tuple

from ...system.errors import CommandError
from ...system.text import printable

# These hold for all of a program's files together. PyPI's torch takes a small part of each.
MOST_STEPS = 200_000
MOST_BYTES = 128 << 20


def shown(text: str) -> str:
    """Return a name or a path as one short line that cannot steer a terminal."""
    if len(text) > 200:
        text = "..." + text[-200:]
    return printable(text)


class Budget:
    """Bounds the work, whatever counts and sizes the files claim."""

    def __init__(self) -> None:
        self.steps = 0
        self.size = 0

    def spend(self, path: str, steps: int = 1, size: int = 0) -> None:
        self.steps += steps
        self.size += size
        if self.steps > MOST_STEPS or self.size > MOST_BYTES:
            raise CommandError(f"{shown(path)} is damaged, or has too many parts to read")


class Reader:
    """An open regular file. Each failure is a CommandError that names it."""

    def __init__(self, path: str, budget: Budget) -> None:
        self.path = path
        self.budget = budget
        try:
            # Merely opening a device can change it.
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise CommandError(f"{shown(path)} is not a regular file")
            # O_NONBLOCK is for a FIFO that has taken the file's place since.
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            raise self._unreadable(error) from None
        except ValueError:
            raise CommandError(f"{shown(path)} is not a valid path") from None
        self.size = status.st_size

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def _unreadable(self, error: OSError) -> CommandError:
        return CommandError(f"cannot read {shown(self.path)}: {error.strerror}")

    def damaged(self, why: str) -> CommandError:
        return CommandError(f"{shown(self.path)} is damaged: {why}")

    def check_within(self, offset: int, size: int) -> None:
        if offset + size > self.size:
            raise self.damaged("it ends before a part that it refers to")

    def read(self, offset: int, size: int) -> bytes:
        self.check_within(offset, size)
        self.budget.spend(self.path, size=size)
        try:
            data = os.pread(self._descriptor, size, offset)
        except OSError as error:
            raise self._unreadable(error) from None
        if len(data) < size:
            raise self.damaged("it is shorter than its size says")
        return data

    def read_up_to(self, offset: int, size: int) -> bytes:
        self.check_within(offset, 0)
        return self.read(offset, min(size, self.size - offset))

    def unpack(self, layout: str, offset: int) -> Tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def text(self, offset: int, longest: int) -> str:
        """Read a string that ends in a zero byte."""
        data, terminator, _ = self.read_up_to(offset, 128).partition(b"\0")
        if not terminator:
            data, terminator, _ = self.read_up_to(offset, longest).partition(b"\0")
        if not terminator:
            raise self.damaged("a name in it has no end")
        return os.fsdecode(data)
