"""`retype`: give a resource the type that the hook needs, and keep its values."""

import argparse
from typing import List

from ...pbs import node_sets, server, workload
from ...pbs.nodes import Vnode
from ...system import terminal
from ...system.errors import CommandError
from .. import wording
from ..command import FINDING, Result, add_dry_run
from . import hooks, node_values, ownership, server_files
from .backup import Backup
from .plan import Plan
from .resource_definitions import RESTART, WIDENINGS

SUMMARY = "give a resource the type that the hook needs, keeping its values"
EXAMPLES = ["retype gpu_cap", "retype os --dry-run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="RESOURCE", help="as `doctor` names it")
    add_dry_run(parser)


def run(arguments: argparse.Namespace) -> Result:
    with server_files.locked(arguments.dry_run):
        return _retype(arguments.name, arguments.dry_run)


def _retype(name: str, dry_run: bool) -> Result:
    config = ownership.config_in_force(hooks.read_all().get(hooks.DISCOVERY), Backup().config)
    resource = config.shared.names.by_name.get(name) if config else None
    old = server.definitions().get(name.lower(), {}).get("type")
    if not resource or not old:
        raise CommandError(f"{name} is not a resource that the installed hook has defined")
    plan = Plan()
    node_values.plan_resumption(plan)
    if not dry_run:
        plan.apply()
    if old == resource.kind:
        return plan.result(dry_run)
    holders = [vnode for vnode in server.read_vnodes() if name in vnode.available]
    command = f"set resource {name} type={resource.kind}"
    obstacle = _obstacle(name, holders, (old, resource.kind) in WIDENINGS)
    if not obstacle and not dry_run:
        obstacle = _carry_out(name, command, holders)
    if obstacle:
        lines = terminal.wrap(f"{name} stays a {old}: {obstacle}. Nothing was changed.")
        return Result(plan.result(dry_run, refused=obstacle).json, lines, FINDING)
    unset = [f"unset node @default resources_available.{name}"] if holders else []
    again = node_values.commands({vnode.name: {name: vnode.available[name]} for vnode in holders})
    plan.qmgr(*unset, command, *again)  # Only to be shown: `_carry_out` has done it.
    kept = wording.count(len(holders), "value")
    plan.summary.append(f"make {name} a {resource.kind}, with its {kept}")
    plan.warnings.append(RESTART)
    return plan.result(dry_run)


def _obstacle(name: str, holders: List[Vnode], is_widening: bool) -> str:
    if holders and not is_widening:
        vnodes = node_sets.few([vnode.name for vnode in holders])
        return f'its values on {vnodes} would change their meaning; use "rename" in the config'
    delicate = [vnode.name for vnode in holders if not node_values.can_be_set_again(vnode, name)]
    if delicate:
        return (
            f"its value on {node_sets.few(delicate)} is indirect, or is not one that qmgr can set"
        )
    # Grouping by a resource does not hold its type.
    demands = [each for each in workload.demands([name]) if each.value is not None]
    users = list(dict.fromkeys(f"{each.kind} {each.owner}" for each in demands))
    return f"PBS refuses while it is used by {wording.abridge(users)}" if users else ""


def _carry_out(name: str, command: str, holders: List[Vnode]) -> str:
    """PBS looks at the nodes last, so a first try shows whether anything else is in the way."""
    refusal = _try(command)
    if "busy on node" in refusal:
        with node_values.values_restored_after(holders, name):
            refusal = _try(command, f"unset node @default resources_available.{name}")
    if "busy on job" in refusal:
        return "PBS refuses while a job asks for it, even one in the history (`qstat -x`)"
    return refusal


def _try(command: str, *first: str) -> str:
    try:
        server.run_script([*first, command], {})
    except CommandError as error:
        return server.reason(error)
    return ""
