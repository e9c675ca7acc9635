"""`doctor`'s checks of what clashes with the site's cgroups hook."""

import shlex
import time
from typing import Iterator, List, Tuple

from ...config.schema import GpuSettings
from ...health import words
from ...model.resources import ERRORS
from ...pbs import policy, server
from ...pbs.node_sets import compact
from ...pbs.nodes import Node
from ..cluster.model import Host
from ..wording import abridge
from . import cgroups_hook, gpu_assign, hooks, ownership, suspension
from . import our_hooks as job_hooks
from .situation import FAIL, INSTALL, OK, WARN, Check, Situation, qmgr, verdict

# The substate of a job that the server has sent to its host.
_STARTING = "41"


def _nvidia_hosts(now: Situation) -> List[Tuple[Node, Host]]:
    """A cgroups hook knows no other GPUs. Where no host shows any GPU, each may have some."""
    pairs = list(zip(now.nodes, now.hosts))
    makers = [host.get("gpu_vendor") or host.get("gpu_cap") for host in now.hosts]
    if not any(makers):
        return pairs
    signs = ("nvidia", "sm_", "compute_")
    return [pair for pair, maker in zip(pairs, makers) if maker.startswith(signs)]


def clashes(now: Situation) -> Iterator[Check]:
    found = cgroups_hook.find_all(now.hooks)
    if not found:
        yield Check("pbs_cgroups", OK, "no cgroups hook is enabled, so nothing clashes")
    for cgroups in found:
        yield from _clashes_with(cgroups, now)


def _clashes_with(cgroups: cgroups_hook.CgroupsHook, now: Situation) -> Iterator[Check]:
    shared = [node for node, _ in _nvidia_hosts(now) if cgroups.on(node).finds_gpus()]
    both = [node.name for node in shared if "ngpus" in ownership.written_by(now.config, node)]
    yield verdict(
        "gpu.set_ngpus",
        both,
        f"{cgroups.name} and this hook never both set ngpus",
        f"{cgroups.name} sets ngpus too on {compact(both)}",
        now.edit_config("remove gpu.set_ngpus, or give ngpus a null override on those hosts"),
    )
    yield verdict(
        "gpu.exclude",
        shared if now.config.shared.gpu.exclude else [],
        f"{cgroups.name} and this hook see the same GPUs",
        f"{cgroups.name} still gives jobs the excluded GPUs; hide those from the driver instead",
        now.edit_config("remove gpu.exclude"),
    )
    v2_only, no_swap = [], []
    for node, host in zip(now.nodes, now.hosts):
        controllers = host.get("cgroups").split(",")
        if "v2" in controllers and cgroups.on(node).runs() and not cgroups.knows_v2():
            v2_only.append(host.name)
        elif "memory" in controllers and cgroups.on(node).controls("memsw"):
            hidden = now.config.for_host(node.natural().name).hidden_cgroups
            no_swap += [] if "memsw" in (*controllers, *hidden) else [host.name]
    yield verdict(
        "cgroup v2",
        v2_only,
        f"{cgroups.name} can work on each of its hosts",
        f"{cgroups.name} knows only v1, and these have only v2: {compact(v2_only)}",
        now.edit_config("add them to exclude_hosts", cgroups.name),
    )
    yield verdict(
        "swap accounting",
        no_swap,
        f"on wherever {cgroups.name} limits swap",
        f"{cgroups.name} limits swap, but it is not accounted on {compact(no_swap)}",
        ["# on each, then reboot: grubby --update-kernel=ALL --args=swapaccount=1"],
    )


def gpu_records(now: Situation) -> Iterator[Check]:
    assigns = now.config.shared.gpu.assign
    if job_hooks.installed(now.hooks) != job_hooks.ALL:
        for key in (
            key for key in (GpuSettings.assign, GpuSettings.usage) if now.config.shared[key]
        ):
            detail = f"{key.path} does nothing without the job hooks"
            yield Check("jobs' GPUs", FAIL, detail, [f"{INSTALL} --job-hooks"])
        return
    givers = gpu_assign.find(now.nodes, now.config)
    covered = {*givers.this_hook, *givers.cgroups_hook}
    unrecorded = [node.name for node, _ in _nvidia_hosts(now) if node.name not in covered]
    if not unrecorded:
        yield Check("jobs' GPUs", OK, givers.describe(cgroups_hook.names(now.hooks, now.nodes)))
    else:
        # Either way changes every job, so that is left to the administrator.
        fix = [
            "# set gpu.assign in the config, or turn on cgroup.devices.enabled and discover_gpus",
            "# in the cgroups hook; then run install",
            f"# or keep only the checks at submit: {INSTALL} --job-hooks=submit",
        ]
        detail = (
            "no hook gives jobs their GPUs, so those with gpu_cmode or gpu_mps cannot start on "
        )
        yield Check("jobs' GPUs", WARN, detail + compact(unrecorded), fix)
    yield from _stuck_starts(now)
    if assigns:
        yield from _assigning(now)


def _stuck_starts(now: Situation) -> Iterator[Check]:
    """PBS loses a job whose MoM or server stops while any launch hook of it runs."""
    start_hook = now.hooks.get(hooks.GPU_START)
    long_ago = time.time() - (start_hook.number("alarm") if start_hook else 0)
    stuck = []
    for name, job in server.qstat("-t"):
        if job.get("substate") != _STARTING or "stime" not in job:
            continue
        if time.mktime(time.strptime(job["stime"])) < long_ago:
            stuck.append(name)
    if stuck:
        detail = f"PBS shows these as running, but has not started them: {abridge(stuck)}"
        fix = [
            "# unless a prologue of yours is still at work, put them back in their queue:",
            " ".join(["qrerun -W force", *map(shlex.quote, stuck)]),
        ]
        yield Check("stuck jobs", FAIL, detail, fix)


def _assigning(now: Situation) -> Iterator[Check]:
    pairs = list(zip(now.nodes, now.hosts))
    unfenced = [host.name for _, host in pairs if "fence" in host.get(ERRORS).split(",")]
    if unfenced:
        detail = f"on {compact(unfenced)}, {words.explain('probe.fence').what}"
        fix = ["# it needs cgroup v2 mounted and writable, Linux 4.15, and a Python with ctypes"]
        yield Check("fence", WARN, detail, fix)
    yield from _suspension(now)
    amd = [node for node, host in pairs if host.get("gpu_vendor") == "amd"]
    for cgroups in cgroups_hook.find_all(now.hooks):
        unserved = [node.name for node in amd if cgroups.on(node).finds_gpus()]
        if unserved:
            detail = f"left to {cgroups.name}, which knows no AMD GPU, on {compact(unserved)}"
            fix = now.edit_config("turn discover_gpus off there", cgroups.name)
            yield Check("AMD GPUs", WARN, detail, fix)


def _suspension(now: Situation) -> Iterator[Check]:
    released = suspension.released_gpus(now.config)
    if released:
        detail = f"a suspended job gives back {', '.join(released)}, but its host keeps the GPUs"
        yield Check("suspension", FAIL, detail, [INSTALL])
    rules = policy.read()
    for name, scheduler in rules.schedulers.items():
        queues = [queue for queue in rules.queues.values() if rules.scheduler(queue) is scheduler]
        express = []
        for queue in queues:
            if rules.suspends_for(queue) and queue.attributes.get("resources_max.ngpus") != "0":
                express.append(queue.name)
        if express and server.is_plain_name(name):
            detail = (
                f"GPU jobs of {compact(express)} wait for running ones, since suspending a job "
                "frees no GPU"
            )
            fix = [
                "# to let them take GPUs, preempt by requeueing; that restarts CPU jobs too:",
                qmgr(f"set sched {name} preempt_order=R"),
            ]
            yield Check("preemption", WARN, detail, fix)
