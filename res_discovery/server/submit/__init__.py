"""The submit hook: makes a request mean what it says, or refuses it with the reason.

It runs inside the server, for every job. So each step first sees from the request alone whether it
has anything to do, and only then asks the server about queues or vnodes.
"""

import functools
import os
from typing import Any, Dict, Optional, Set, Tuple

from ...model.resources import MATCH
from ...model.site_facts import SiteFacts
from ...pbs import paths, select_spec
from ...requests import select_advice, spelling
from ...requests.translation import Translator, as_typed
from ...system.errors import JobError
from ...system.text import printable
from .. import words
from ..site import Site
from .event import Event
from .expressions import Translation, minimums_of, stored_job
from .rewriting import Rewriter, StoredJob
from .vnodes import KnownVnodes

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
    event = Event(pbs, rules.types, rules.rewriter.pools)
    try:
        _judge(event, rules)
    except JobError as error:
        pbs.event().reject(printable(str(error)))


def _judge(event: Event, rules: "_Rules") -> None:
    """Run the steps. Each sees what those before it have changed, and refuses with JobError.

    After a fault of ours, PBS takes the request as it then stands. So a step changes it only as its
    last act, and leaves one that lacks no term.
    """
    if event.is_qmove:
        _refuse_a_move_that_loses_terms(event, rules)
        return
    _refuse_what_pbs_has_lost(event)
    _refuse_impossible_gpu_modes(event, rules)
    _move_terms_into_chunks(event, rules)
    _translate(event, rules)
    _add_the_gates_term(event, rules)
    _rule_out_checkpoints(event, rules)


def _refuse_a_move_that_loses_terms(event: Event, rules: "_Rules") -> None:
    stored = as_typed(event.asked())
    chunks = select_advice.parse(event.asked().get("select"))
    with_words = [chunk.terms for chunk in chunks if MATCH.name in chunk.terms]
    if not with_words and not rules.rewriter.ours(stored):
        return
    job = stored_job(stored, event, rules.rewriter)
    destinations = event.destinations(stored)
    rules.rewriter.check_move(job, destinations)
    for terms in with_words:
        rules.translator.check_defaults(terms, not job.is_plain, lambda: destinations)


def _refuse_what_pbs_has_lost(event: Event) -> None:
    if event.is_qsub:
        event.refuse_lost_text()
    event.refuse_unknown_booleans()


def _refuse_impossible_gpu_modes(event: Event, rules: "_Rules") -> None:
    mode = event.asked().get("gpu_cmode")
    if mode is None or not rules.has_gpu_hooks:  # Without them, that name is the site's own.
        return
    mistake = spelling.check("gpu_cmode", mode)
    if mistake:
        raise JobError(f"{select_spec.term('gpu_cmode', mode[:100])} can never match: {mistake}")
    if mode == "prohibited" and event.asked().get("gpu_mps") == "True":
        raise JobError("gpu_mps=true cannot work with gpu_cmode=prohibited; use exclusive")


def _move_terms_into_chunks(event: Event, rules: "_Rules") -> None:
    rewriter = rules.rewriter
    asked = event.asked()
    if not event.is_qalter:
        if rewriter.has_misplaced(asked):
            event.apply(rewriter.submission(asked, event.destinations(asked), event.is_a_node))
    elif rewriter.changes_the_chunks(asked):
        stored = event.before_qalter(rules.translator)
        job = _without_what_ends(stored_job(stored, event, rewriter), event, rules.translator)
        event.apply(rewriter.alteration(asked, job, event.destinations(stored), event.is_a_node))


def _without_what_ends(job: StoredJob, event: Event, translator: Translator) -> StoredJob:
    """Drop what a qalter unsets, and the `gpu_mem_min` that an earlier `gpu_mem` has become."""
    named = [*event.asked(), *event.unset()]
    for chunk in select_advice.parse(event.asked().get("select")):
        named += chunk.terms
    replaced = [*event.unset(), *minimums_of(named, translator)]
    if not replaced:
        return job
    chunks = [chunk.without(*replaced) for chunk in select_advice.parse(job.select)]
    outside = {name: text for name, text in job.outside.items() if name not in replaced}
    return job._replace(select=select_spec.join(chunks), outside=outside)


def _translate(event: Event, rules: "_Rules") -> None:
    """Write the request as the scheduler can judge it."""
    translation = Translation(event, rules.translator, rules.rewriter, rules.vnodes)
    rewrite = translation.rewrite()
    if translation.words:  # A job with a word that is not noted could wait for ever.
        _have_words_set(translation.words, event, rules)
    event.apply(rewrite)


def _have_words_set(needed: Set[str], event: Event, rules: "_Rules") -> None:
    if MATCH.name not in rules.types:
        raise JobError(f"this server has no {MATCH.name}; its administrator must run `install`")
    try:
        words.Notes(rules.server_priv).admit(needed, event.user())
    except JobError:
        words.hurry(event.pbs.pbs_conf)  # It drops the words of jobs that have ended.
        raise
    if needed.issubset(rules.vnodes.ready):
        return
    words.hurry(event.pbs.pbs_conf)
    if event.is_reservation:  # PBS would deny it at once, for want of hosts with the word.
        raise JobError("the hosts for this request are being marked; submit it again in 20 s")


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
        asked = {**event.before_qalter(rules.translator), **asked}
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
        site = Site(server_priv, kept, has_gate)
        self.server_priv = server_priv
        self.unlogged_problem = site.problem
        self.types = site.types
        self.has_gpu_hooks = os.path.exists(paths.hook_file(server_priv, "HK", _GPU_HOOK))
        self.fences_gpus = self.has_gpu_hooks and site.config.shared.gpu.assign
        self.vnodes = KnownVnodes(server_priv, site.vocabulary, site.types)
        self.translator = Translator(site.vocabulary, self.vnodes)
        is_an_expression = self.translator.is_an_expression
        self.rewriter = Rewriter(site.config, site.types, site.flags, heeded, is_an_expression)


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
