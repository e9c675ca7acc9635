"""`install --wait` waits until each host has run the new hook, and then says what really changed.

The proof is the host's `discovery_stamp`, which it sends together with its values.
"""

import time
from typing import Any, Dict, List, NamedTuple

from ...bundle import builder
from ...config.file import Config
from ...model.resources import STAMP
from ...model.values import NEUTRAL, STRING
from ...pbs import nodes, server
from ...pbs.node_sets import few
from ...pbs.nodes import Node, Vnode
from ...system.progress import Progress
from ..wording import count
from . import hooks, node_values
from .hooks import DISCOVERY, Hook
from .node_values import Changes
from .plan import Plan
from .preview import Preview
from .site import Site

_SPARE_SECONDS = 15


class Roll(NamedTuple):
    """The hosts that the config covers, by whether they have run the hook as it is now."""

    confirmed: List[str]
    silent: List[str]
    down: List[str]


def _stamp_of(hook: Hook) -> str:
    built = builder.read_stamp(hook.script)
    return builder.read_site(hook.script).stamp(built.build if built else "", hook.config)


def plan_removal_of_old_proofs(plan: Plan, site: Site, new: Hook) -> None:
    """A host that a config has left out still has its stamp, and that config may come back."""
    stamp = _stamp_of(new)
    if site.hook and _stamp_of(site.hook) == stamp:
        return
    changes: Changes = {}
    for vnode in site.vnodes:
        if vnode.available.get(STAMP.name) == stamp:
            changes[vnode.name] = {STAMP.name: NEUTRAL[STRING]}
    summary = "forget which hosts have run this config before"
    node_values.plan_changes(plan, site.vnodes, changes, summary)


def roll(cluster: List[Node], hook: Hook, config: Config) -> Roll:
    stamp = _stamp_of(hook)
    found = Roll([], [], [])
    for node in (node for node in cluster if config.for_host(node.natural().name).selected):
        if node.natural().available.get(STAMP.name) == stamp:
            found.confirmed.append(node.name)
        else:
            (found.down if node.natural().is_down() else found.silent).append(node.name)
    return found


class Wait:
    def __init__(self, old: Hook, new: Hook, config: Config, seconds: int) -> None:
        """With 0 seconds, it allows for one run before a restart of the hook, and one after."""
        self.hook, self.config = new, config
        # A MoM lets the period that it has begun run out.
        period = max(old.number("freq"), new.number("freq"))
        self.one_run = period + config.shared.timeout + _SPARE_SECONDS
        self.limit = seconds or 2 * self.one_run
        self.has_restarted = False
        self.vnodes: List[Vnode] = []
        self.roll = Roll([], [], [])

    def run(self) -> None:
        start = time.monotonic()
        with Progress(f"waiting up to {self.limit:.0f} s for the hosts to run the hook"):
            self._until(start + min(self.one_run, self.limit / 2))
        if self.roll.silent:
            # It is sent again in full, since any of its files may be what a host has missed.
            again, self.has_restarted = Plan(), True
            hooks.plan_hook(again, DISCOVERY, self.hook._replace(script=b"", config=b""), self.hook)
            again.apply()
            with Progress(f"restarted the hook, and waiting for {few(self.roll.silent)}"):
                self._until(start + self.limit)

    def _until(self, deadline: float) -> None:
        while True:
            asked = time.monotonic()
            self.vnodes = server.read_vnodes()
            self.roll = roll(nodes.fold(self.vnodes), self.hook, self.config)
            now = time.monotonic()
            if not self.roll.silent or now >= deadline:
                return
            time.sleep(min(max(1, 4 * (now - asked)), deadline - now))  # It spares a large server.

    def outcome(self, before: List[Vnode], definitions: server.Listing) -> Preview:
        """Compares the values that the hook can set, as they were and as they are."""
        resources, old = self.config.shared.names.by_name, {each.name: each for each in before}
        changes: Changes = {
            vnode.name: {k: vnode.available.get(k) for k in resources}
            for vnode in self.vnodes
            if vnode.name in old
        }
        found = Preview(None, None)
        found.assess(before, changes, (), resources, definitions)
        found.title, found.unchanged = "Values that have changed", []
        found.dependents = list(found.stranded)
        return found

    def report(self, plan: Plan) -> Dict[str, Any]:
        confirmed, silent, down = self.roll
        plan.notes.append(f"this hook and config have run on {count(len(confirmed), 'host')}")
        if self.has_restarted:
            plan.notes.append("the hook was restarted, because some hosts were silent")
        if down:
            plan.notes.append(f"down, and so not waited for: {few(down)}")
        if silent:
            plan.manual.append(
                f"These hosts are up, but have not run the hook within {self.limit:.0f} s: "
                f"{few(silent)}. Look for res_discovery in their MoMs' logs, or restart those "
                "MoMs (pbs_mom -p keeps running jobs). Then run this command again."
            )
        return {**self.roll._asdict(), "restarted": self.has_restarted}
