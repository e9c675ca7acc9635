"""`clear`: withdraw the values that the hook no longer keeps true."""

import argparse
import os
import time
from typing import Set

from ...base.errors import CommandError
from ...config.file import Config
from ...model import values
from ..change import leftovers, ownership
from ..change.ownership import Values
from ..change.preview import Preview
from ..change.site import Site
from ..pbs import node_values, server, server_files
from ..pbs.node_values import Changes
from ..pbs.plan import Plan
from ..ui import terminal
from ..ui.command import Result, add_dry_run, say_unless_json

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
    places = {*backup.places, *(config or Config()).places()}
    unset = {k for texts in found.values() for k in texts if arguments.unset or k in places}
    changes: Changes = {} if arguments.keep else _cleared(found, defined, unset)
    preview = Preview(None, None)
    preview.assess(site.vnodes, changes, (), {}, defined)
    say_unless_json(arguments, preview.lines())
    total = terminal.count(sum(map(len, found.values())), "value")
    node_values.plan_resumption(plan)
    node_values.plan_changes(plan, site.vnodes, changes, f"clear {total}")
    if any(found.values()):
        if arguments.keep:
            plan.record_only(f"count {total} as the site's own")
        elif unset:
            plan.warnings.append(
                "restart those hosts' MoMs before the server's next restart, or they will send "
                "it these values again"
            )
    if not arguments.dry_run and plan.steps:
        _keep_a_copy(plan, found if changes else {})
        plan.apply()
        backup.config = config.data if config else b""
        neutral = {v: {k: t for k, t in texts.items() if t} for v, texts in changes.items()}
        backup.left_behind = ownership.merged(ownership.without(backup.left_behind, found), neutral)
        backup.maybe_left = ownership.without(backup.maybe_left, found)
        backup.save()
    plan.manual += preview.task()
    return plan.result(arguments.dry_run, **preview.to_json())


def _cleared(found: Values, defined: server.Listing, unset: Set[str]) -> Changes:
    def neutral(name: str) -> str:
        return values.NEUTRAL.get(defined[name.lower()].get("type", ""), "None")

    return {v: {k: None if k in unset else neutral(k) for k in texts} for v, texts in found.items()}


def _keep_a_copy(plan: Plan, found: Values) -> None:
    script = node_values.commands({vnode: dict(texts) for vnode, texts in found.items()})
    if script:
        folder = server.private_folder() + "/res_discovery"
        path = f"{folder}/cleared-{time.strftime('%Y%m%d-%H%M%S')}.qmgr"
        os.makedirs(folder, 0o700, exist_ok=True)
        with open(path, "a", encoding="utf-8") as file:
            file.writelines(command + "\n" for command in script)
        plan.summary.append(f"save the commands that undo this in {path}")
