"""The part of `make bench` for requests: a whole qsub, and how soon an expression's job starts."""

import statistics
import time

from res_discovery.server import words

from ..standins import gpus
from ..support import write_tree
from .cluster import USER, wait_for

# A host with A100s satisfies each of these, so every vnode gets every word. That costs the most.
EXPRESSIONS = [
    *(f"gpu_model=a100|{other}" for other in ("h100", "h200", "l40s", "v100", "a40")),
    *(f"gpu_model=^{other}" for other in ("v100", "t4", "p100")),
    *(f"gpu_mem={mib}mb" for mib in (10000, 20000, 30000)),
    *(f"spec={rating}" for rating in (3.5, 4.8)),
    *(f"host=^gpu[01-0{last}]" for last in (2, 4)),
    "os=^centos7",
    "cpu_flag=sse2:cpu_flag=fpu",
    "gpu_cap=sm_80|sm_90",
    "gpu_model=a100|h100:spec=4.5",
    "cuda_version=12.4|12.6:gpu_model=^t4",
]
RATED = {"spec": {"^node": 5}}
QSUBS = {
    "plain": "select=2:ncpus=1",
    "published values": "select=2:ncpus=1:ngpus=1:gpu_cap=sm_70:os=el9",
    "a known expression": "select=2:ncpus=1:gpu_model=a100|h100",
}
JOBS, BATCH = 900, 100
NEW_WORDS = 3


def wait_for_words(site, count):
    """Until that many are on the vnodes, and the server's hook is back at its period."""
    private = str(site.head.home / "server_priv")

    def are_set():
        summary = words.read_summary(private)
        return summary and len(summary.ready) >= count and not words.is_hurried(private)

    wait_for(are_set, f"{count} words", 600)


def restart_with_the_hook(site, mom):
    """A host that restarts before it has the hook publishes nothing for a whole period."""
    files = [mom.home / f"mom_priv/hooks/res_discovery.{suffix}" for suffix in ("HK", "CF", "PY")]
    wait_for(lambda: all(file.exists() for file in files), "the hook to reach the host")
    site.wait_for_definitions("gpu_cap")
    time.sleep(2)
    site.restart(mom)


def hold_a_job_for_each_expression(site):
    for expression in EXPRESSIONS:
        site.submit("-h", "-l", f"select=1:{expression}")
    wait_for_words(site, len(EXPRESSIONS))


def qsubs(site):
    """Whole qsub calls. The empty hook shows what the server spends on running any hook."""
    site.reset()
    site.plug(site.moms[0], gpus.A100)
    site.qmgr("set server scheduling=false", "create resource ngpus type=long,flag=nh")
    site.qmgr("set node node1 resources_available.ngpus=1")
    site.command("install", "--job-hooks", "--wait")
    site.submit("-h", "-l", QSUBS["a known expression"])
    wait_for_words(site, 1)
    write_tree(site.folder, {"empty.py": "import pbs\npbs.event().accept()\n"})
    site.qmgr(
        "create hook empty event=queuejob,enabled=false",
        f"import hook empty application/x-python default {site.folder}/empty.py",
        "set hook res_discovery_submit enabled=false",
    )
    print(f"\nA qsub, mean of {JOBS}     no hook     empty  this hook  to the empty one")
    for title, request in QSUBS.items():
        batches = {"": [], "empty": [], "res_discovery_submit": []}
        for hook in list(batches) * (JOBS // BATCH):  # In turn, so that a slow minute costs each.
            batches[hook].append(milliseconds_of_a_qsub(site, hook, request))
        none, empty, ours = map(statistics.mean, batches.values())
        print(f"  {title:20}{none:7.1f} ms{empty:7.1f} ms{ours:8.1f} ms{ours / empty:8.2f}x")


def milliseconds_of_a_qsub(site, hook, request):
    loop = f"for n in $(seq {BATCH}); do qsub -h -l '{request}' -- /bin/true; done"
    if hook:
        site.qmgr(f"set hook {hook} enabled=true")
    started = time.perf_counter()
    site.head.run("sh", "-ec", loop, user=USER)
    seconds = time.perf_counter() - started
    if hook:
        site.qmgr(f"set hook {hook} enabled=false")
    return seconds / BATCH * 1000


def starts(site):
    """With the defaults, and the hooks at their real period."""
    print("\nFrom qsub to the job's start, in seconds")
    for count in (200, 2000):
        mom = site.moms[0]
        site.reset()
        site.add_vnodes(mom, count)
        site.plug(mom, *[gpus.A100] * 4)
        site.command("install")
        restart_with_the_hook(site, mom)
        site.wait_for_value(f"v{count - 1}", "gpu_cap", "sm_80")
        new = []
        for expression in EXPRESSIONS[: 1 + NEW_WORDS]:
            new.append(seconds_to_start(site, expression))
            wait_for_words(site, len(new))
            time.sleep(3)  # The hook's last run, and the cycle that it starts.
        known = [seconds_to_start(site, each) for each in EXPRESSIONS[:NEW_WORDS]]
        published = [seconds_to_start(site, "gpu_model=a100") for _ in range(NEW_WORDS)]
        rows = {
            # The server's hook has then yet to have every vnode saved.
            "the first expression after install": new[:1],
            "a new expression": new[1:],
            "a known expression": known,
            "a published value": published,
        }
        for title, times in rows.items():
            figures = "".join(f"{seconds:7.1f}" for seconds in times)
            print(f"  {count:5} vnodes, {title:36}{figures}", flush=True)


def seconds_to_start(site, expression):
    """By the job's own clock. Asking the server meanwhile would slow it."""
    submitted = time.time()
    job = site.submit("-l", f"select=1:ncpus=1:{expression}", script="date +%s.%N")
    wait_for((site.work / f"{job}.OU").exists, f"{expression} to start", 600)
    return float(site.output(job).split()[-1]) - submitted
