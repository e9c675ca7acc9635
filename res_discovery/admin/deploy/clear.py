"""`clear`: withdraw the values that the hook has stopped keeping true."""

import argparse

from ..command import Result, add_dry_run, say_unless_json
from . import desired
from .backup import locked
from .diff import diff
from .plan import Plan
from .preview import Preview
from .site import Site

SUMMARY = "withdraw the values that the hook no longer updates"
EXAMPLES = ["clear", "clear gpu_cap --dry-run", "clear ngpus --keep", "clear --unset"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", metavar="RESOURCE", nargs="*", help="default: all")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--unset", action="store_true", help="remove them, in place of None, 0 or False")
    add("--keep", action="store_true", help="leave them, and count them as the site's own")
    add_dry_run(parser)


def run(arguments: argparse.Namespace) -> Result:
    with locked(arguments.dry_run):
        site = Site()
        wanted = desired.cleared(site, arguments.names, arguments.keep, arguments.unset)
        plan = Plan(diff(site, wanted))
        preview = Preview(site, wanted.withdrawal.changes, published={})
        say_unless_json(arguments, preview.lines())
        if plan.has_work() and not arguments.dry_run:
            wanted.leftovers.note_in(site.backup)
            plan.note_in(site.backup)
            plan.apply()
            # What an earlier config has left behind is on record from here on.
            site.backup.config = site.in_force.data if site.in_force else b""
            site.backup.save()
        plan.manual += preview.tasks()
        return plan.result(arguments.dry_run, **preview.to_json())
