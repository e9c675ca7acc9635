"""Whether a job could be fenced in with its GPUs. It has no resource: its failure is the news."""

import os

from ..base.errors import ProbeError
from . import Finding, Host, Options, Probe
from .gpu import expected_cards
from .gpu.keys import ASSIGN, VISIBLE_AS


def discover(host: Host, settings: Options) -> Finding:
    works = expected_cards.has_cards(host, settings) and host.ask("fence", _can_fence)
    return Finding(facts={"works": True} if works else {})


def _can_fence() -> bool:
    """The filter is loaded and dropped, so nothing changes."""
    if os.geteuid() != 0:
        return False
    try:
        from ..base import control_groups, device_filter

        group = control_groups.of_process(os.getpid())
        os.close(device_filter.load(device_filter.program([], [])))
    except (ImportError, OSError) as error:
        raise ProbeError(f"jobs cannot be fenced in: {error}") from None
    if not os.access(group, os.W_OK):
        raise ProbeError(f"jobs cannot be fenced in: {group} is not writable")
    return True


PROBE = Probe("fence", discover, resources=[], keys=[ASSIGN, VISIBLE_AS], runs_with=ASSIGN)
