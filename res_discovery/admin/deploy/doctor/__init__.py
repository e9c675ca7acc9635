"""`doctor`: one line for each finding, and for each failure what mends it.

To add a check, write a function that takes an `Examination` and yields findings, in the module of
its subject, and list it in `CHECKS`.
"""

import argparse
from typing import Callable, Iterable, Iterator, List

from ....system import terminal
from ...command import FINDING, SUCCESS, Result
from ..site import Site
from . import gpus, hosts, installation, requests
from .examination import FAIL, INSTALL, OK, WARN, Examination, Finding

SUMMARY = "check the installation; run it as root on the PBS server"
EXAMPLES = ["doctor", "doctor --json"]

# Every check, in the order in which its findings are printed.
CHECKS: List[Callable[[Examination], Iterable[Finding]]] = [
    hosts.many_held,  # It comes first, since users then see only that their jobs do not start.
    installation.discovery_hook,
    installation.config,
    installation.name_on_the_server,
    installation.log_only,
    installation.rival_hooks,
    installation.other_hooks_of_ours,
    installation.definitions,
    installation.schedulers,
    hosts.probe_errors,
    hosts.reporting,
    hosts.health,
    hosts.models_without_a_word,
    hosts.reservations,
    hosts.the_gate,
    hosts.indirect_values,
    installation.access_list,
    installation.interrupted_command,
    installation.stale_values,
    hosts.old_hooks,
    requests.defaults,
    requests.waiting_jobs,
    requests.grouping,
    requests.sort_keys,
    gpus.clashes_with_cgroups,
    gpus.who_gives_gpus,
    gpus.stuck_jobs,
    gpus.gpus_booked_for_no_job,
    gpus.fences,
    gpus.suspension,
    gpus.preemption,
    gpus.amd_gpus,
    requests.unused_resources,
]
_COLOURS = {OK: terminal.GREEN, WARN: terminal.YELLOW, FAIL: terminal.RED}
_WIDEST_STATUS = max(map(len, _COLOURS))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has only the common ones."""


def run(arguments: argparse.Namespace) -> Result:
    site = Site()
    exam = Examination(site)
    findings = [finding for check in CHECKS for finding in check(exam)]
    if site.hook and site.hook.is_newer():
        findings = [_without_a_downgrade(finding) for finding in findings]
    is_healthy = all(finding.status != FAIL for finding in findings)
    document = {"ok": is_healthy, "checks": [finding._asdict() for finding in findings]}
    return Result(document, _describe(findings), SUCCESS if is_healthy else FINDING)


def _without_a_downgrade(finding: Finding) -> Finding:
    if not any(INSTALL in command for command in finding.fix):
        return finding
    return finding._replace(fix=["# get the hook's release of this command, and ask its doctor"])


def _describe(findings: List[Finding]) -> Iterator[str]:
    width = max(len(finding.name) for finding in findings)
    for finding in findings:
        row = (finding.status, finding.name.ljust(width), finding.detail)
        yield from terminal.table([row], _WIDEST_STATUS - len(finding.status), _COLOURS)
        for command in finding.fix:  # These are not wrapped, so that they can be pasted.
            yield "        " + terminal.plain(command)
