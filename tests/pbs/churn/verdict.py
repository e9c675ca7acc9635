"""Judges a churn run by what its jobs wrote, and never by what PBS says of them."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from ...standins.gpus import uuid

EXCLUSIVE = 3
CARDS_OF = {"": range(8), "ngpus": range(6), "small": range(5, 8)}


class Job(NamedTuple):
    """A job or a subjob, as it was submitted."""

    id: str
    # The GPUs of each chunk. A job with several chunks has a task and a host for each.
    gpus: tuple = (0,)
    after: tuple = ()
    is_exclusive: bool = False
    has_mps: bool = False
    counter: str = ""  # By which it has asked for its GPUs, where that matters.
    # Since when it has asked for which hosts: at its submission, and at each qalter.
    hosts: tuple = ()


def problems(jobs, excused, diary):
    """`excused` are the ids of those that were deleted, or killed with their MoM."""
    entries = defaultdict(list)
    for entry in diary:
        entries[entry["job"]].append(entry)
    excused = set(excused)
    for job in jobs:  # In the order of submission. PBS deletes a job whose dependency has failed.
        if excused.intersection(job.after):
            excused.add(job.id)
    ends = {job.id: end_of(job, entries[job.id]) for job in jobs}
    for job in jobs:
        starts = [entry for entry in entries[job.id] if entry["what"] == "start"]
        if job.id not in excused and ends[job.id] is None:
            yield f"{job.id} " + ("did not run to its end" if starts else "never ran")
        first = min((entry["time"] for entry in starts), default=None)
        for earlier in job.after if starts and job.id not in excused else ():
            if ends[earlier] is None or ends[earlier] > first:
                yield f"{job.id} started before {earlier} had run"


def wrong_gpus(jobs, diary):
    by_id = {job.id: job for job in jobs}
    for entry in diary:
        if entry["what"] == "start" and _wrong_gpus(by_id[entry["job"]], entry):
            yield _wrong_gpus(by_id[entry["job"]], entry)
    yield from _shared_cards(diary)


def wrong_hosts(jobs, diary):
    """Each start must be on a host that the job was asking for at that time."""
    by_id = {job.id: job for job in jobs}
    for entry in diary:
        if entry["what"] != "start":
            continue
        asked = [hosts for since, hosts in by_id[entry["job"]].hosts if since < entry["time"]]
        if asked and entry["host"] not in asked[-1]:
            yield f"{entry['job']} asked for {' or '.join(asked[-1])}, and ran on {entry['host']}"


def stalled_cycles(scheduler_log):
    """PBS stalls by itself on a job that ends just as it is to be resumed, with no hooks too."""
    lines, found = scheduler_log.splitlines(), []
    for before, line in zip(["", *lines], lines):
        has_ended = re.search(r";Failed to run: .*\((15016|15139)\)$", before)
        if "Cycle duration of" in line and not has_ended:
            found.append(f"a cycle stalled at {line[:19]}")
    return found


def end_of(job, entries):
    """When it first ran to its end, with all its tasks."""
    tasks = Counter(entry["run"] for entry in entries if entry["what"] == "task done")
    wanted = len(job.gpus) if len(job.gpus) > 1 else 0
    done = (e["time"] for e in entries if e["what"] == "done" and tasks[e["run"]] == wanted)
    return min(done, default=None)


def _wrong_gpus(job, start):
    cards, variables = start["cards"], start["variables"]
    named = variables.get("CUDA_VISIBLE_DEVICES", "")
    expected = ",".join(map(str, range(len(cards))))
    if start["is_first"] and len(set(job.gpus)) > 1:  # That list would be wrong on another host.
        expected = ""
    if start.get("is_awkward"):  # It keeps its text whole, and so has only its fence.
        expected = ""
    if len(cards) not in job.gpus or named != expected:
        return f"{job.id} asked for {job.gpus}, could open {cards}, and was told {named!r}"
    if set(cards).difference(CARDS_OF[job.counter]):
        return f"{job.id} asked for {job.counter}, and got {cards}"
    if set(start["modes"]) - {EXCLUSIVE if job.is_exclusive else 0}:
        return f"{job.id} found its cards in modes {start['modes']}"
    if ("CUDA_MPS_PIPE_DIRECTORY" in variables) != bool(job.has_mps and cards):
        return f"{job.id} had the wrong variables: {variables}"
    return None


def wrong_accounts(jobs, diary, accounted):
    """The E record must name the GPUs that the job's last run could open.

    It has no `resources_used` at all if the server was restarted just as the job ended.
    """
    starts = defaultdict(list)
    for entry in (entry for entry in diary if entry["what"] == "start"):
        starts[entry["job"]].append(entry)
    for job in (job for job in jobs if accounted.get(job.id) and starts[job.id]):
        last = [entry for entry in starts[job.id] if entry["run"] == starts[job.id][-1]["run"]]
        had = {entry["host"]: list(map(uuid, entry["cards"])) for entry in last if entry["cards"]}
        if accounted[job.id].get("gpu_ids", {}) != had:
            yield f"{job.id} had {had}, and its E record has {accounted[job.id].get('gpu_ids')}"


def _shared_cards(diary):
    spans, pairs = defaultdict(list), set()
    for entry in (entry for entry in diary if entry["what"] == "used"):
        for card in entry["cards"]:
            spans[entry["host"], card].append((*entry["span"], entry["job"], entry["run"]))
    for (host, card), used in spans.items():
        busy_until, holder = 0, None
        for since, until, *user in sorted(used):
            if since < busy_until and user != holder:
                pairs.add((host, card, *sorted((holder[0], user[0]))))
            if until > busy_until:
                busy_until, holder = until, user
    for host, card, one, other in sorted(pairs):
        yield f"card {card} of {host} was in both {one} and {other} at once"


def starts_on_held_hosts(server_log, scheduler_log):
    """A job does not know of a hold, so this alone goes by PBS's logs.

    A cycle that began before the hold may still use the host. So may one after a restart of the
    server, until the host has sent its values again.
    """
    cycles = [k[:19] for k in scheduler_log.splitlines() if k.endswith("Starting Scheduling Cycle")]
    held_since, found = {}, []
    for line in server_log.splitlines():
        now = line[:19]
        change = re.search(r"vnode (\S+)'s resource \S+\.((?:gpu_)?degraded)=(\w+) per mom", line)
        run = re.search(r";([^;]+);Job Run at request of Scheduler\S* on exec_vnode (\S+)", line)
        if change and change[3] in ("1", "True"):
            held_since.setdefault((change[1], change[2]), now)
        elif change:
            held_since.pop((change[1], change[2]), None)
        elif "Log opened" in line:
            held_since.clear()
        elif run:
            # Times are whole seconds, so the job's cycle began no earlier than this one.
            began = max((each for each in cycles if each < now), default="")
            for part in re.split(r"[()+]+", run[2].strip("()")):
                holds = ["degraded"]
                if re.search(":(ngpus|small)=[1-9]", part):
                    holds.append("gpu_degraded")
                vnode = part.partition(":")[0]
                if any(held_since.get((vnode, hold), now) < began for hold in holds):
                    found.append(f"{run[1]} was started on {vnode} at {now}, while that was held")
    return found
