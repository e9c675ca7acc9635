"""`doctor`'s checks of the hosts' health, and of the gate."""

from typing import Iterator

from ...health import words
from ...model.faults import DEGRADED, GPU_DEGRADED
from ...pbs import server
from ...pbs.node_sets import compact
from ..cluster import trouble
from ..wording import abridge, count
from . import cyclecloud, gate_cover, ownership
from . import our_hooks as job_hooks
from .situation import FAIL, INSTALL, OK, WARN, Check, Situation


def many_held(now: Situation) -> Iterator[Check]:
    """It comes first, since users then see only that their jobs do not start."""
    held = [host for host in now.hosts if host.is_degraded()]
    if now.gate and words.are_many(len(held), len(now.hosts)):
        commonest = max(trouble.reported(held), key=lambda each: len(each.hosts))
        detail = f"{words.many_held(len(held), len(now.hosts))}; on most, {commonest.cause}"
        fix = ["# if the hosts are sound, mend the config and install it, or else free them all:"]
        yield Check("held hosts", FAIL, detail, [*fix, f"{INSTALL} --no-gate"])


def hosts(now: Situation) -> Iterator[Check]:
    ours = [host for host in now.hosts if host.reports]
    found = [
        _check("degraded", FAIL, each) if each.degraded else _check("faults", WARN, each)
        for each in trouble.reported(ours)
    ]
    for each in trouble.suspected(ours):
        is_too_many = each.fault == trouble.NGPUS_ABOVE_COUNT
        check = _check("ngpus", FAIL, each) if is_too_many else _check("mixed GPUs", WARN, each)
        more = (
            f"# {line}" for line in trouble.advice_on_pools([each], bool(now.names.pools)) or ()
        )
        found.append(check._replace(fix=[*check.fix, *more]))
    yield from found or [Check("health", OK, "no host has a fault")]
    for each in trouble.without_a_word(ours, now.config.shared):
        yield _check("rules", WARN, each)
    for stuck in trouble.stuck_reservations(now.cluster):
        yield Check("reservations", WARN, str(stuck), stuck.fix)


def _check(title: str, status: str, found: trouble.Trouble) -> Check:
    return Check(title, status, f"{compact(found.hosts)}: {found.cause}", [f"# {found.advice}"])


def the_gate(now: Situation) -> Iterator[Check]:
    degraded = [node for node, host in zip(now.nodes, now.hosts) if host.is_degraded()]
    if not now.gate:
        if degraded:
            fix = [f"{INSTALL} --gate --dry-run", "# if that looks right, drop --dry-run"]
            detail = f"off, so jobs still start on {count(len(degraded), 'degraded host')}"
            yield Check("gate", WARN, detail, fix)
        return
    yield Check("gate", OK, f"on, and holds {count(len(degraded), 'host')} back from jobs")
    if now.gate != now.names.name_of(DEGRADED) or now.gate not in now.config.published():
        detail = f"it goes by {now.gate}, which the config does not publish"
        yield Check("gate", FAIL, detail, [f"{INSTALL} --no-gate"])
    if GPU_DEGRADED in now.config.shared.health_names() and not job_hooks.installed(now.hooks):
        detail = "without the submit hook, GPU jobs still start on hosts with degraded GPUs"
        yield Check("gate", FAIL, detail, [f"{INSTALL} --job-hooks=submit"])
    yield from _holes(now)
    unknown = cyclecloud.lacking(now.hooks, now.config)
    if unknown:
        yield Check("CycleCloud", FAIL, cyclecloud.problem(unknown), cyclecloud.advice(unknown))
    stuck = [
        node.name for node in degraded if now.gate not in ownership.resources_of(now.in_force, node)
    ]
    if stuck:
        detail = f"holds {compact(stuck)}, where the hook no longer writes {now.gate}"
        yield Check("gate", FAIL, detail, [f"res-discovery clear {now.gate}"])


def _holes(now: Situation) -> Iterator[Check]:
    jobs = gate_cover.read_jobs()
    earlier = gate_cover.ungated(jobs, now.gate)
    name = now.config.shared.health_names().get(GPU_DEGRADED)
    if name and not earlier:
        earlier = gate_cover.ungated_gpu_jobs(jobs, name, now.config.shared.counters())
    if earlier:
        detail = f"it does not cover {abridge(earlier)}, from before it"
        yield Check("gate", WARN, detail, [INSTALL])
    if not name:
        return
    queues = dict(server.qstat("-Q"))
    for queue in gate_cover.queues_that_give_gpus(now.config.shared.counters()):
        if f"default_chunk.{name}" not in queues[queue]:
            detail = f"a job that is moved to queue {queue} gets GPUs, and can start on bad ones"
            yield Check("gate", WARN, detail, [INSTALL])
