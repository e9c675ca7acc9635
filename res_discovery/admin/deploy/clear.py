"""`clear`: withdraw the values that the hook no longer keeps true."""

import argparse

from ...config.file import Config
from ...system.errors import CommandError
from ..command import Result, add_dry_run, say_unless_json
from . import leftovers, mom_memory, node_values, server_files
from .plan import Plan
from .preview import Preview
from .site import Site
from .withdrawal import Withdrawal

SUMMARY = "withdraw the values that the hook no longer updates"
EXAMPLES = ["clear", "clear gpu_cap --dry-run", "clear ngpus --keep", "clear --unset"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", metavar="RESOURCE", nargs="*", help="default: all")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--unset", action="store_true", help="remove them, in place of None, 0 or False")
    add("--keep", action="store_true", help="leave them, and count them as the site's own")
    add_dry_run(parser)


def run(arguments: argparse.Namespace) -> Result:
    with server_files.locked(arguments.dry_run):
        return _clear(arguments)


def _clear(arguments: argparse.Namespace) -> Result:
    site, plan = Site(), Plan()
    backup, defined, config = site.backup, site.definitions, site.in_force
    for name in arguments.names:
        if name.lower() not in defined:
            raise CommandError(f"the server has no resource named {name}")
    leftovers.record(backup, site.nodes, site.hook, config)
    left = leftovers.find(backup, site.nodes, site.hooks, blank=arguments.unset)
    chosen = {name.lower() for name in arguments.names} or set(defined)
    found = {
        vnode: {name: text for name, text in texts.items() if name.lower() in chosen}
        for vnode, texts in left.items()
    }
    # A neutral value would put all those hosts in one place.
    unset = {*backup.places, *(config or Config()).places()}
    if arguments.unset:
        unset.update(name for texts in found.values() for name in texts)
    withdrawal = Withdrawal(site, found, arguments.keep, unset)
    preview = Preview(None, None)
    preview.assess(site.vnodes, withdrawal.changes, (), {}, defined)
    say_unless_json(arguments, preview.lines())
    node_values.plan_resumption(plan)
    mom_memory.plan_resumption(plan, defined)
    withdrawal.plan(plan)
    if not arguments.dry_run and plan.steps:
        plan.apply()
        backup.config = config.data if config else b""
        backup.save()
    plan.manual += preview.task()
    return plan.result(arguments.dry_run, **preview.to_json())
