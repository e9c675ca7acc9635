"""A fence keeps a job from others' GPUs. This probe has no resource, and fails if none works."""

import os

from ..system.errors import ProbeError
from . import Finding, Host, Options, Probe
from .gpu import expected_cards
from .gpu.keys import ASSIGN, VISIBLE_AS


def discover(host: Host, settings: Options) -> Finding:
    works = expected_cards.has_cards(host, settings) and host.ask("fence", _can_fence)
    return Finding(facts={"works": True} if works else {})


def _can_fence() -> bool:
    """Loads a device filter and drops it again, so that nothing on the host changes."""
    if os.geteuid() != 0:
        return False
    try:
        from ..system import control_groups, device_filter

        group = control_groups.of_process(os.getpid())
        os.close(device_filter.load(device_filter.program([], [])))
    except (ImportError, OSError) as error:
        raise ProbeError(f"jobs cannot be fenced in to their own GPUs: {error}") from None
    if not os.access(group, os.W_OK):
        raise ProbeError(f"jobs cannot be fenced in to their own GPUs: {group} is not writable")
    return True


PROBE = Probe("fence", discover, resources=[], keys=[ASSIGN, VISIBLE_AS], runs_with=ASSIGN)
