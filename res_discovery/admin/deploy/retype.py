"""`retype`: give a resource the type that the hook needs, and keep its values."""

import argparse

from ...system import terminal
from ..command import FINDING, Result, add_dry_run
from . import desired
from .backup import locked
from .diff import diff
from .node_values import SetPendingValues
from .plan import Plan
from .resource_definitions import TypeMustStay
from .site import Site

SUMMARY = "give a resource the type that the hook needs, keeping its values"
EXAMPLES = ["retype gpu_cap", "retype os --dry-run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="RESOURCE", help="as `doctor` names it")
    add_dry_run(parser)


def run(arguments: argparse.Namespace) -> Result:
    with locked(arguments.dry_run):
        return _retype(arguments.name, arguments.dry_run)


def _retype(name: str, dry_run: bool) -> Result:
    site = Site()
    wanted = desired.retyped(site, name)
    # An interrupted run has left values unset. They are put back first, to be kept like the rest.
    plan = Plan([SetPendingValues()])
    if plan.has_work() and not dry_run:
        plan.apply()
        site = Site()
    try:
        steps = diff(site, wanted)
        if not dry_run:
            Plan(steps).apply()
    except TypeMustStay as reason:
        lines = terminal.wrap(f"{name} stays a {site.types[name]}: {reason}. Nothing was changed.")
        return Result(plan.result(dry_run, refused=str(reason)).json, lines, FINDING)
    plan.add(steps)
    return plan.result(dry_run)
