"""`doctor`: one line a check, and for each failure what mends it."""

import argparse
from typing import Iterator, List

from ...system import terminal
from ..command import FINDING, SUCCESS, Result
from . import cgroups_checks, checks, health_checks, placement_checks, site_checks, use_checks
from .situation import FAIL, INSTALL, OK, WARN, Check, Situation

SUMMARY = "check the installation; run it as root on the PBS server"
EXAMPLES = ["doctor", "doctor --json"]
_SUBJECTS = (
    health_checks.many_held,
    checks.discovery_hook,
    checks.other_hooks,
    checks.resources,
    checks.schedulers,
    checks.hosts,
    health_checks.hosts,
    health_checks.the_gate,
    site_checks.node_checks,
    site_checks.defaults,
    site_checks.waiting_jobs,
    placement_checks.grouping,
    cgroups_checks.clashes,
    cgroups_checks.gpu_records,
    use_checks.unused,
)
_COLOURS = {OK: terminal.GREEN, WARN: terminal.YELLOW, FAIL: terminal.RED}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has only the common ones."""


def run(arguments: argparse.Namespace) -> Result:
    now = Situation()
    results = [check for subject in _SUBJECTS for check in subject(now)]
    if now.hook and now.hook.is_newer():
        results = list(map(_without_a_downgrade, results))
    healthy = all(check.status != FAIL for check in results)
    document = {"ok": healthy, "checks": [check._asdict() for check in results]}
    return Result(document, _describe(results), SUCCESS if healthy else FINDING)


def _without_a_downgrade(check: Check) -> Check:
    if any(INSTALL in command for command in check.fix):
        return check._replace(fix=["# get the hook's release of this command, and ask its doctor"])
    return check


def _describe(results: List[Check]) -> Iterator[str]:
    width = max(len(check.name) for check in results)
    for check in results:
        row = (check.status, check.name.ljust(width), check.detail)
        yield from terminal.table([row], 4 - len(check.status), _COLOURS)
        # Commands are not wrapped, so that they can be pasted.
        yield from ("        " + terminal.plain(command) for command in check.fix)
