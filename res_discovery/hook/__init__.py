"""The discovery hook: one run, what it sends and logs, and what it remembers."""

from .one_run import run

__all__ = ["run"]
