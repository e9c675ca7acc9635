"""The checks of the hosts: whether they report, what is wrong with them, and the gate."""

import shlex
from collections import defaultdict
from typing import Iterator, List

from ....health import words
from ....model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ....model.resources import ERRORS, STAMP
from ....pbs.node_sets import compact
from ....pbs.paths import SHELL_MOM_PRIV, SHELL_SETUP
from ....pbs.server import as_shell
from ...cluster import trouble
from ...cluster.model import Host, parse_faults
from ...wording import abridge, count
from .. import gate, leftovers, ownership
from ..confirmation import roll_call
from ..diff import SCRIPT_DELAY
from ..hooks import DISCOVERY
from ..site import NO_JOB_HOOKS
from .examination import FAIL, INSTALL, OK, WARN, Examination, Finding

# Disabling and enabling the hook makes every host publish everything.
_REPUBLISH = [
    as_shell(f"set hook {DISCOVERY} enabled=false"),
    f"sleep {SCRIPT_DELAY}",
    as_shell(f"set hook {DISCOVERY} enabled=true"),
]


# Whether the hook works on them.


def probe_errors(exam: Examination) -> Iterator[Finding]:
    hosts_by_probes = defaultdict(list)
    for host in exam.hosts:
        # These have checks of their own. What a fault says of the GPUs needs no look at the host.
        explained = ["fence"]
        checks = [fault.check for fault in parse_faults(host.get(FAULTS))]
        if "gpu_driver" in checks or "gpu_missing" in checks:
            explained.append("gpu")
        probes = [probe for probe in host.elements(ERRORS) if probe not in explained]
        if probes and ERRORS in exam.footprint.on(host).written:
            hosts_by_probes[",".join(probes)].append(host.name)
    script = f"{SHELL_SETUP}; cat {SHELL_MOM_PRIV}/res_discovery/hosts/*/report.json"
    for failed, names in hosts_by_probes.items():
        fix = ["# the host's report has the cause", f"ssh -- {shlex.quote(names[0])} '{script}'"]
        yield Finding("host errors", FAIL, f"{failed} on {compact(names)}", fix)
    if not hosts_by_probes:
        has_errors = any(host.get(ERRORS) for host in exam.hosts)
        yield Finding("host errors", OK, "none but the faults below" if has_errors else "none")


def reporting(exam: Examination) -> Iterator[Finding]:
    silent = []
    for host in exam.hosts:
        written = [resource.id for resource in exam.footprint.on(host).written.values()]
        # Values without discovery_errors may be an older hook's.
        proofs = [ERRORS] if ERRORS in written else written
        if host.is_usable and proofs and not any(proof in host.values for proof in proofs):
            silent.append(host.name)
    if not silent:
        yield Finding("host values", OK, "every host that is up reports")
        return
    if exam.site.has_our_hook():
        fix = [*_REPUBLISH, "# if that does not help, look for res_discovery in the host's MoM log"]
    else:
        fix = ["# first install the hook, as above"]
    yield Finding("host values", FAIL, f"none on {compact(silent)}", fix)


def indirect_values(exam: Examination) -> Iterator[Finding]:
    in_force = exam.site.in_force
    indirect = ownership.indirect_values(exam.site, in_force) if in_force else {}
    if indirect:
        detail = f"hosts skip these, and install stops at them: {ownership.list_indirect(indirect)}"
        fix = exam.edit_config(ownership.REMEDY_FOR_INDIRECT)
        yield Finding("indirect values", WARN, detail, fix)
    else:
        yield Finding("indirect values", OK, "none that the hook writes")


def old_hooks(exam: Examination) -> Iterator[Finding]:
    site = exam.site
    detail = leftovers.describe_hosts_behind(site, site.backup.hosts_behind)
    if detail:
        yield Finding("hosts behind", WARN, detail, leftovers.HOW_TO_REMOVE_AN_OLD_HOOK)
    if site.hook and site.hook.facts().stamps and STAMP.name in site.definitions:
        silent = roll_call(site.vnodes, site.hook, exam.config).silent
        if silent:
            detail = f"{compact(silent)} have not run the present hook and config yet"
            yield Finding("hosts behind", WARN, detail, [f"{INSTALL} --wait"])


# Their health.


def health(exam: Examination) -> Iterator[Finding]:
    hosts = exam.cluster.reporting_hosts()
    findings = []
    for fault in trouble.reported(hosts):
        if fault.degraded:
            findings.append(_finding_of("degraded", FAIL, fault))
        else:
            findings.append(_finding_of("faults", WARN, fault))
    for suspicion in trouble.suspected(hosts):
        if suspicion.fault == trouble.NGPUS_ABOVE_COUNT:
            findings.append(_finding_of("ngpus", FAIL, suspicion))
            continue
        finding = _finding_of("mixed GPUs", WARN, suspicion)
        advice = trouble.advice_on_pools([suspicion], bool(exam.cluster.resources.pools)) or ()
        findings.append(finding._replace(fix=[*finding.fix, *(f"# {line}" for line in advice)]))
    yield from findings or [Finding("health", OK, "no host has a fault")]


def models_without_a_word(exam: Examination) -> Iterator[Finding]:
    for gap in trouble.without_a_word(exam.cluster.reporting_hosts(), exam.config.shared):
        yield _finding_of("rules", WARN, gap)


def _finding_of(name: str, status: str, problem: trouble.Trouble) -> Finding:
    detail = f"{compact(problem.hosts)}: {problem.cause}"
    return Finding(name, status, detail, [f"# {problem.advice}"])


def reservations(exam: Examination) -> Iterator[Finding]:
    for stuck in trouble.stuck_reservations(exam.cluster):
        yield Finding("reservations", WARN, str(stuck), stuck.fix)


# The gate.


def _degraded_hosts(exam: Examination) -> List[Host]:
    return [host for host in exam.hosts if host.is_degraded()]


def many_held(exam: Examination) -> Iterator[Finding]:
    held = _degraded_hosts(exam)
    if not exam.site.gate or not words.are_many(len(held), len(exam.hosts)):
        return
    commonest = max(trouble.reported(held), key=lambda problem: len(problem.hosts))
    detail = f"{words.many_held(len(held), len(exam.hosts))}; on most, {commonest.cause}"
    fix = [
        "# if the hosts are sound, mend the config and install it, or else free them all:",
        f"{INSTALL} --no-gate",
    ]
    yield Finding("held hosts", FAIL, detail, fix)


def the_gate(exam: Examination) -> Iterator[Finding]:
    site = exam.site
    degraded = _degraded_hosts(exam)
    if site.gate is None:
        if degraded:
            detail = f"off, so jobs still start on {count(len(degraded), 'degraded host')}"
            fix = [f"{INSTALL} --gate --dry-run", "# if that looks right, drop --dry-run"]
            yield Finding("gate", WARN, detail, fix)
        return

    yield Finding("gate", OK, f"on, and holds {count(len(degraded), 'host')} back from jobs")
    health_names = exam.config.shared.health_names()
    if site.gate != health_names.get(DEGRADED):
        detail = f"it goes by {site.gate}, which the config does not publish"
        yield Finding("gate", FAIL, detail, [f"{INSTALL} --no-gate"])
    if GPU_DEGRADED in health_names and site.job_hooks() == NO_JOB_HOOKS:
        detail = "without the submit hook, GPU jobs still start on hosts with degraded GPUs"
        yield Finding("gate", FAIL, detail, [f"{INSTALL} --job-hooks=submit"])
    yield from _holes_in_the_gate(exam)
    cyclecloud = gate.trouble_with_cyclecloud(site, exam.config)
    if cyclecloud:
        yield Finding("CycleCloud", FAIL, *cyclecloud)
    in_force = site.footprint(site.in_force)
    abandoned = [host.name for host in degraded if site.gate not in in_force.on(host).written]
    if abandoned:
        detail = f"holds {compact(abandoned)}, where the hook no longer writes {site.gate}"
        yield Finding("gate", FAIL, detail, [f"res-discovery clear {site.gate}"])


def _holes_in_the_gate(exam: Examination) -> Iterator[Finding]:
    (gate_step,) = exam.steps(gate.ChangeGate)
    jobs = gate_step.ungated_jobs
    for gpu_step in exam.steps(gate.CoverGpuJobs):
        jobs = jobs or gpu_step.ungated_jobs
    if jobs:
        yield Finding("gate", WARN, f"it does not cover {abridge(jobs)}, from before it", [INSTALL])
    for step in exam.steps(gate.CoverGpuQueue):
        detail = f"a job that is moved to queue {step.queue} gets GPUs, and can start on bad ones"
        yield Finding("gate", WARN, detail, [INSTALL])
