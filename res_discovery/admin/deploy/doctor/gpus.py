"""The checks of the hooks that give jobs their GPUs: ours, and the site's cgroups hooks."""

import shlex
import time
from collections import defaultdict
from typing import Dict, Iterator, List

from ....config.schema import GpuSettings
from ....health import words
from ....model.resources import ERRORS, NGPUS
from ....pbs import exec_vnode, server
from ....pbs.node_sets import compact
from ....pbs.nodes import Vnode
from ....system.text import whole_number
from ...cluster.model import Host
from ...wording import abridge
from .. import ownership
from ..hooks import GPU_START, NO_HOOK, CgroupsHook
from ..site import ALL_JOB_HOOKS
from ..suspension import ChangeSuspension
from .examination import FAIL, INSTALL, OK, WARN, Examination, Finding

# The substate of a job that the server has sent to its host.
_STARTING = "41"
_STATES_ON_HOSTS = ("R", "S", "U", "E")
_SIGNS_OF_NVIDIA = ("nvidia", "sm_", "compute_")


def _nvidia_hosts(exam: Examination) -> List[Host]:
    """Return the hosts whose GPUs a cgroups hook knows. If none shows any, each may have some."""
    signs = {host: host.get("gpu_vendor") or host.get("gpu_cap") for host in exam.hosts}
    if not any(signs.values()):
        return exam.hosts
    return [host for host, sign in signs.items() if sign.startswith(_SIGNS_OF_NVIDIA)]


def _assigns_gpus(exam: Examination) -> bool:
    return exam.config.shared.gpu.assign and exam.site.job_hooks() == ALL_JOB_HOOKS


# Clashes with a cgroups hook.


def clashes_with_cgroups(exam: Examination) -> Iterator[Finding]:
    if not exam.site.cgroups_hooks:
        yield Finding("pbs_cgroups", OK, "no cgroups hook is enabled, so nothing clashes")
    for cgroups in exam.site.cgroups_hooks:
        giving_gpus = [host for host in _nvidia_hosts(exam) if cgroups.on(host).finds_gpus()]
        yield _both_set_ngpus(exam, cgroups, giving_gpus)
        yield _excluded_gpus(exam, cgroups, giving_gpus)
        yield _cgroup_v2(exam, cgroups)
        yield _swap_accounting(exam, cgroups)


def _both_set_ngpus(exam: Examination, cgroups: CgroupsHook, giving_gpus: List[Host]) -> Finding:
    both = [host.name for host in giving_gpus if NGPUS in exam.footprint.on(host).written]
    if not both:
        return Finding("gpu.set_ngpus", OK, f"{cgroups.name} and this hook never both set ngpus")
    fix = exam.edit_config("remove gpu.set_ngpus, or give ngpus a null override on those hosts")
    return Finding("gpu.set_ngpus", FAIL, f"{cgroups.name} sets ngpus too on {compact(both)}", fix)


def _excluded_gpus(exam: Examination, cgroups: CgroupsHook, giving_gpus: List[Host]) -> Finding:
    if not giving_gpus or not exam.config.shared.gpu.exclude:
        return Finding("gpu.exclude", OK, f"{cgroups.name} and this hook see the same GPUs")
    detail = (
        f"{cgroups.name} still gives jobs the excluded GPUs; hide those from the driver instead"
    )
    return Finding("gpu.exclude", FAIL, detail, exam.edit_config("remove gpu.exclude"))


def _cannot_work_on(host: Host, cgroups: CgroupsHook) -> bool:
    return "v2" in host.elements("cgroups") and cgroups.on(host).runs() and not cgroups.knows_v2()


def _cgroup_v2(exam: Examination, cgroups: CgroupsHook) -> Finding:
    only_v2 = [host.name for host in exam.hosts if _cannot_work_on(host, cgroups)]
    if not only_v2:
        return Finding("cgroup v2", OK, f"{cgroups.name} can work on each of its hosts")
    detail = f"{cgroups.name} knows only v1, and these have only v2: {compact(only_v2)}"
    fix = exam.edit_config("add them to exclude_hosts", cgroups.name)
    return Finding("cgroup v2", FAIL, detail, fix)


def _swap_accounting(exam: Examination, cgroups: CgroupsHook) -> Finding:
    lacking = []
    for host in exam.hosts:
        controllers = host.elements("cgroups")
        if "memory" not in controllers or _cannot_work_on(host, cgroups):
            continue
        hidden = exam.footprint.on(host).settings.hidden_cgroups
        if cgroups.on(host).controls("memsw") and "memsw" not in (*controllers, *hidden):
            lacking.append(host.name)
    if not lacking:
        return Finding("swap accounting", OK, f"on wherever {cgroups.name} limits swap")
    detail = f"{cgroups.name} limits swap, but it is not accounted on {compact(lacking)}"
    fix = ["# on each, then reboot: grubby --update-kernel=ALL --args=swapaccount=1"]
    return Finding("swap accounting", FAIL, detail, fix)


# Our GPU hooks.


def who_gives_gpus(exam: Examination) -> Iterator[Finding]:
    if exam.site.job_hooks() != ALL_JOB_HOOKS:
        for key in (GpuSettings.assign, GpuSettings.usage):
            if exam.config.shared[key]:
                detail = f"{key.path} does nothing without the job hooks"
                yield Finding("jobs' GPUs", FAIL, detail, [f"{INSTALL} --job-hooks"])
        return
    givers = ownership.gpu_givers(exam.site, exam.config)
    served = {*givers.by_this_hook, *givers.by_cgroups}
    unserved = [host.name for host in _nvidia_hosts(exam) if host.name not in served]
    if not unserved:
        yield Finding("jobs' GPUs", OK, str(givers))
        return
    detail = "no hook gives jobs their GPUs, so those with gpu_cmode or gpu_mps cannot start on "
    # Either way changes every job, so that is left to the administrator.
    fix = [
        "# set gpu.assign in the config, or turn on cgroup.devices.enabled and discover_gpus",
        "# in the cgroups hook; then run install",
        f"# or keep only the checks at submit: {INSTALL} --job-hooks=submit",
    ]
    yield Finding("jobs' GPUs", WARN, detail + compact(unserved), fix)


def stuck_jobs(exam: Examination) -> Iterator[Finding]:
    """Find the jobs that PBS has lost, as it does if a MoM or the server stops in a launch hook."""
    if exam.site.job_hooks() != ALL_JOB_HOOKS:
        return
    overdue = time.time() - exam.site.hooks.get(GPU_START, NO_HOOK).number("alarm")
    stuck = []
    for job_id, job in server.qstat("-t"):
        is_starting = job.get("substate") == _STARTING and "stime" in job
        if is_starting and time.mktime(time.strptime(job["stime"])) < overdue:
            stuck.append(job_id)
    if stuck:
        detail = f"PBS shows these as running, but has not started them: {abridge(stuck)}"
        fix = [
            "# unless a prologue of yours is still at work, put them back in their queue:",
            " ".join(["qrerun -W force", *map(shlex.quote, stuck)]),
        ]
        yield Finding("stuck jobs", FAIL, detail, fix)


def gpus_booked_for_no_job(exam: Examination) -> Iterator[Finding]:
    """Find the GPUs that PBS has never taken back, as happens if a job ends while suspended."""
    if not _assigns_gpus(exam):
        return
    counters = exam.config.shared.counters()
    terms_of_jobs: Dict[str, List[str]] = defaultdict(list)
    for _, job in server.qstat("-t"):
        if job.get("job_state") in _STATES_ON_HOSTS:
            for name, terms in exec_vnode.terms_by_vnode(job.get("exec_vnode", "")).items():
                terms_of_jobs[name] += terms
    reserved = {name for queue in exam.site.policy.queues.values() for name in queue.reserved}
    suspects = set()
    for vnode in exam.site.vnodes:
        of_jobs = exec_vnode.counts(terms_of_jobs[vnode.name], counters)
        if vnode.name not in reserved and _has_booked_more(vnode, of_jobs, counters):
            suspects.add(vnode.name)
    if not suspects:
        return
    # A job may have ended between the listing of the vnodes and that of the jobs.
    leaking = []
    for vnode in server.read_vnodes():
        of_jobs = exec_vnode.counts(terms_of_jobs[vnode.name], counters)
        if vnode.name in suspects and _has_booked_more(vnode, of_jobs, counters):
            leaking.append(vnode.name)
    if leaking:
        detail = f"PBS has GPUs booked that no job has, on {compact(leaking)}"
        fix = ["# restart pbs_server, which then counts anew; running jobs go on"]
        yield Finding("booked GPUs", FAIL, detail, fix)


def _has_booked_more(vnode: Vnode, of_jobs: Dict[str, int], counters: List[str]) -> bool:
    for name in counters:
        booked = whole_number(vnode.assigned.get(name, "")) or 0
        if booked > of_jobs.get(name, 0):
            return True
    return False


def fences(exam: Examination) -> Iterator[Finding]:
    unfenced = [host.name for host in exam.hosts if "fence" in host.elements(ERRORS)]
    if unfenced and _assigns_gpus(exam):
        detail = f"on {compact(unfenced)}, {words.explain('probe.fence').what}"
        fix = ["# it needs cgroup v2 mounted and writable, Linux 4.15, and a Python with ctypes"]
        yield Finding("fence", WARN, detail, fix)


def suspension(exam: Examination) -> Iterator[Finding]:
    (step,) = exam.steps(ChangeSuspension)
    given_back = step.gpus_given_back()
    if given_back and _assigns_gpus(exam):
        detail = f"a suspended job gives back {', '.join(given_back)}, but its host keeps the GPUs"
        yield Finding("suspension", FAIL, detail, [INSTALL])


def preemption(exam: Examination) -> Iterator[Finding]:
    if not _assigns_gpus(exam):
        return
    policy = exam.site.policy
    for name, scheduler in policy.schedulers.items():
        express = []
        for queue in policy.queues.values():
            takes_gpu_jobs = queue.attributes.get("resources_max.ngpus") != "0"
            is_its_own = policy.scheduler(queue) is scheduler
            if is_its_own and takes_gpu_jobs and policy.suspends_for(queue):
                express.append(queue.name)
        if express and server.is_plain_name(name):
            detail = (
                f"GPU jobs of {compact(express)} wait for running ones, since suspending a job "
                "frees no GPU"
            )
            fix = [
                "# to let them take GPUs, preempt by requeueing; that restarts CPU jobs too:",
                server.as_shell(f"set sched {name} preempt_order=R"),
            ]
            yield Finding("preemption", WARN, detail, fix)


def amd_gpus(exam: Examination) -> Iterator[Finding]:
    if not _assigns_gpus(exam):
        return
    amd_hosts = [host for host in exam.hosts if host.get("gpu_vendor") == "amd"]
    for cgroups in exam.site.cgroups_hooks:
        unserved = [host.name for host in amd_hosts if cgroups.on(host).finds_gpus()]
        if unserved:
            detail = f"left to {cgroups.name}, which knows no AMD GPU, on {compact(unserved)}"
            fix = exam.edit_config("turn discover_gpus off there", cgroups.name)
            yield Finding("AMD GPUs", WARN, detail, fix)
