"""`install --wait` waits until each host has run the new hook, and then says what really changed.

The proof is the host's `discovery_stamp`, which it sends together with its values.
"""

import time
from typing import Any, Dict, List, NamedTuple

from ...config.file import Config
from ...model.resources import STAMP
from ...pbs import server, workload
from ...pbs.node_sets import few
from ...pbs.nodes import Vnode, fold
from ...system.progress import Progress
from ..wording import count
from .diff import ChangeHook
from .hooks import DISCOVERY, Hook
from .node_values import Changes
from .plan import Plan
from .preview import Preview
from .site import Site

_SPARE_SECONDS = 15


class RollCall(NamedTuple):
    """The hosts that the config covers, by whether they have run the hook as it is now."""

    confirmed: List[str]
    silent: List[str]
    down: List[str]


def roll_call(vnodes: List[Vnode], hook: Hook, config: Config) -> RollCall:
    stamp = hook.proof_of_a_run()
    roll = RollCall([], [], [])
    for node in fold(vnodes):
        natural = node.natural()
        if not config.for_host(natural.name).selected:
            continue
        if natural.available.get(STAMP.name) == stamp:
            roll.confirmed.append(node.name)
        elif natural.is_down():
            roll.down.append(node.name)
        else:
            roll.silent.append(node.name)
    return roll


class Wait:
    def __init__(self, site: Site, hook: Hook, config: Config, seconds: int) -> None:
        """With 0 seconds, it allows for one run before a restart of the hook, and one after."""
        self._site = site
        self._hook = hook
        self._config = config
        # A MoM lets the period that it has begun run out.
        period = max((site.hook or hook).number("freq"), hook.number("freq"))
        self._one_run = period + config.shared.timeout + _SPARE_SECONDS
        self._limit = seconds or 2 * self._one_run
        self._has_restarted = False
        self._vnodes: List[Vnode] = []
        self._roll = RollCall([], [], [])

    def run(self) -> Preview:
        """Wait, and return what has changed since the site was read."""
        start = time.monotonic()
        with Progress(f"waiting up to {self._limit:.0f} s for the hosts to run the hook"):
            self._poll_until(start + min(self._one_run, self._limit / 2))
        if self._roll.silent:
            # It is sent again in full, since any of its files may be what a host has missed.
            without_files = self._hook._replace(script=b"", config=b"")
            Plan([ChangeHook(DISCOVERY, without_files, self._hook)]).apply()
            self._has_restarted = True
            with Progress(f"restarted the hook, and waiting for {few(self._roll.silent)}"):
                self._poll_until(start + self._limit)
        return self._outcome()

    def _poll_until(self, deadline: float) -> None:
        while True:
            asked = time.monotonic()
            self._vnodes = server.read_vnodes()
            self._roll = roll_call(self._vnodes, self._hook, self._config)
            now = time.monotonic()
            if not self._roll.silent or now >= deadline:
                return
            pause = max(1, 4 * (now - asked))  # It spares a large server.
            time.sleep(min(pause, deadline - now))

    def _outcome(self) -> Preview:
        resources = self._config.shared.names.by_name
        known_before = {vnode.name for vnode in self._site.vnodes}
        changes: Changes = {}
        for vnode in self._vnodes:
            if vnode.name in known_before:
                changes[vnode.name] = {name: vnode.available.get(name) for name in resources}
        # Jobs have come and gone meanwhile, so they are read again.
        outcome = Preview(self._site, changes, resources, read_demands=workload.demands)
        outcome.title = "Values that have changed"
        outcome.keep_only_what_is_lost()
        return outcome

    def add_remarks(self, plan: Plan) -> None:
        confirmed, silent, down = self._roll
        plan.notes.append(f"this hook and config have run on {count(len(confirmed), 'host')}")
        if self._has_restarted:
            plan.notes.append("the hook was restarted, because some hosts were silent")
        if down:
            plan.notes.append(f"down, and so not waited for: {few(down)}")
        if silent:
            plan.manual.append(
                f"These hosts are up, but have not run the hook within {self._limit:.0f} s: "
                f"{few(silent)}. Look for res_discovery in their MoMs' logs, or restart those "
                "MoMs (pbs_mom -p keeps running jobs). Then run this command again."
            )

    def to_json(self) -> Dict[str, Any]:
        return {**self._roll._asdict(), "restarted": self._has_restarted}
