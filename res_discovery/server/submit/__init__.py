"""The submit hook: makes a request mean what it says, or refuses it with the reason.

It runs inside the server, for every job. So each step first sees from the request alone whether it
has anything to do, and only then asks the server about queues or vnodes.
"""

import functools
import os
from typing import Any, Dict, Optional, Tuple

from ...config.file import Config, read_config_file
from ...model.site_facts import SiteFacts
from ...pbs import definitions, paths
from ...system.errors import ConfigError, JobError
from ...system.text import printable
from .checks import Checks
from .event import Event
from .rewriting import Rewriter, StoredJob

_GPU_HOOK = "res_discovery_gpu_start"
_Names = Tuple[str, ...]
# A file's time and size, or None if it is missing.
_Version = Optional[Tuple[int, int]]


def run(pbs: Any, site: Optional[Dict[str, Any]] = None) -> None:
    """Judge one request. `site` has the `SiteFacts` that `install` has written into the script."""
    server_priv = paths.server_priv(pbs.pbs_conf)
    rules = _present_rules(server_priv, SiteFacts(**(site or {})))
    if rules.unlogged_problem:
        pbs.logmsg(pbs.LOG_ERROR, printable(f"res_discovery_submit: {rules.unlogged_problem}"))
        rules.unlogged_problem = None
    event = Event(pbs, server_priv, rules.types, rules.rewriter.pools)
    try:
        _judge(event, rules)
    except JobError as error:
        pbs.event().reject(printable(str(error)))


def _judge(event: Event, rules: "_Rules") -> None:
    """Run the steps. Each sees what those before it have changed, and refuses with JobError."""
    if event.is_qmove:
        _refuse_a_move_that_loses_terms(event, rules)
        return
    _refuse_what_pbs_has_lost(event)
    _refuse_what_can_never_match(event, rules)
    _move_terms_into_chunks(event, rules)
    _add_the_gates_term(event, rules)
    _rule_out_checkpoints(event, rules)


def _refuse_a_move_that_loses_terms(event: Event, rules: "_Rules") -> None:
    stored = event.asked()
    if rules.rewriter.ours(stored):
        job = _stored_job(stored, event, rules)
        rules.rewriter.check_move(job, event.destinations(stored))


def _refuse_what_pbs_has_lost(event: Event) -> None:
    if event.is_qsub:
        event.refuse_lost_text()
    event.refuse_unknown_booleans()


def _refuse_what_can_never_match(event: Event, rules: "_Rules") -> None:
    rules.checks.check(event.asked(), event.some_vnode_has)


def _move_terms_into_chunks(event: Event, rules: "_Rules") -> None:
    rewriter = rules.rewriter
    asked = event.asked()
    if not event.is_qalter:
        if rewriter.has_misplaced(asked):
            event.apply(rewriter.submission(asked, event.destinations(asked), event.is_a_node))
    elif rewriter.changes_the_chunks(asked):
        stored = event.before_qalter()
        job = _stored_job(stored, event, rules)
        event.apply(rewriter.alteration(asked, job, event.destinations(stored), event.is_a_node))


def _stored_job(stored: Dict[str, str], event: Event, rules: "_Rules") -> StoredJob:
    return rules.rewriter.stored(stored, event.present_defaults(), event.submit_arguments())


def _add_the_gates_term(event: Event, rules: "_Rules") -> None:
    """Keep the job's GPUs off hosts whose GPUs are degraded."""
    rewriter = rules.rewriter
    if not rewriter.gpu_gate:
        return
    asked = event.asked()
    if event.is_qalter and not rewriter.changes_the_gpus(asked):
        return
    destinations = event.destinations(asked)
    if event.is_qalter:  # The job has a select already, so no default one applies.
        destinations = [queue._replace(select=None) for queue in destinations]
    event.apply(rewriter.gated(asked, destinations, event.is_a_node))


def _rule_out_checkpoints(event: Event, rules: "_Rules") -> None:
    """Keep a job with GPUs from being checkpointed.

    PBS runs no hook for a job that restarts from a checkpoint, so it could use other jobs' GPUs.
    """
    if not rules.fences_gpus or event.is_reservation:
        return
    checkpoint = event.checkpoint()
    if checkpoint == "n":
        return
    asked = event.asked()
    if event.is_qalter:
        if not checkpoint and not rules.rewriter.changes_the_chunks(asked):
            return
        asked = {**event.before_qalter(), **asked}
    if not rules.rewriter.may_get_gpus(asked, event.destinations(asked)):
        return
    if checkpoint.startswith(("c", "w")):  # Its owner has asked for one at intervals.
        raise JobError(
            f"a job with GPUs cannot restart from a checkpoint here; drop -c {checkpoint}"
        )
    event.set_checkpoint("n")


class _Rules:
    """What the config and the server's definitions mean for requests."""

    def __init__(self, server_priv: str, kept: _Names, has_gate: bool, heeded: _Names) -> None:
        self.unlogged_problem: Optional[str] = None
        try:
            config = _installed_config(server_priv, kept, has_gate)
        except ConfigError as error:
            self.unlogged_problem = (
                f"the config is invalid, so the last one installed is used: {error}"
            )
            config = _last_config(server_priv, kept, has_gate)
        resourcedef = paths.server_definitions(server_priv)
        self.types = definitions.read(resourcedef, "type")
        flags = definitions.read(resourcedef, "flag")
        has_gpu_hooks = os.path.exists(paths.hook_file(server_priv, "HK", _GPU_HOOK))
        self.fences_gpus = has_gpu_hooks and config.shared.gpu.assign
        self.checks = Checks(config, self.types, flags, has_gpu_hooks)
        self.rewriter = Rewriter(config, self.types, flags, heeded)


def _installed_config(server_priv: str, kept: _Names, has_gate: bool) -> Config:
    path = paths.hook_file(server_priv, "CF")
    data = read_config_file(path) if os.path.exists(path) else b"{}"
    return Config(data, kept, has_gate)


def _last_config(server_priv: str, kept: _Names, has_gate: bool) -> Config:
    try:
        return Config(read_config_file(paths.last_config(server_priv)), kept, has_gate)
    except ConfigError:
        return Config(b'{"publish": []}')


def _present_rules(server_priv: str, site: SiteFacts) -> _Rules:
    """Return the rules. The server's interpreter lives on, so they last until a file changes."""
    versions = (
        _version(paths.hook_file(server_priv, "CF")),
        _version(paths.server_definitions(server_priv)),
        _version(paths.hook_file(server_priv, "HK", _GPU_HOOK)),
    )
    return _cached_rules(
        server_priv, tuple(site.kept), site.has_gate, tuple(site.host_resources), versions
    )


@functools.lru_cache(maxsize=1)
def _cached_rules(
    server_priv: str, kept: _Names, has_gate: bool, heeded: _Names, _versions: Tuple[_Version, ...]
) -> _Rules:
    return _Rules(server_priv, kept, has_gate, heeded)


def _version(path: str) -> _Version:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_mtime_ns, status.st_size
