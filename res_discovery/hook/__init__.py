"""The discovery hook: one run, what it sends and logs, and what it remembers."""

from .one_run import RELEASE, run
from .state import TIMEOUTS_TO_WITHDRAW

__all__ = ["RELEASE", "TIMEOUTS_TO_WITHDRAW", "run"]
