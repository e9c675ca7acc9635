"""The part of `make bench` that runs real jobs under `gpu.assign`."""

import statistics
import time

from ..standins.gpus import A100
from ..support import write_tree
from .cluster import wait_for

SUBJOBS, ROUNDS, CARDS = 80, 5, 8
OURS = ("res_discovery_gpu_start", "res_discovery_gpu_end")
EMPTY = ("res_disc_empty_start", "res_disc_empty_end")


def set_up(site):
    site.reset()
    site.plug(site.moms[0], *[A100] * CARDS)
    site.qmgr("set node node1 resources_available.ncpus=16")
    site.install("--job-hooks", gpu={"assign": True})
    site.wait_for_value("node1", "ngpus", str(CARDS))
    site.command("install", "--freq", "120")
    write_tree(site.folder, {"empty.py": "import pbs\npbs.event().accept()\n"})
    hooks = site.listing("qmgr", "-c", "list hook")
    for ours, empty in zip(OURS, EMPTY):
        site.qmgr(
            f'create hook {empty} enabled=false,event="{hooks[ours]["event"]}"',
            f"import hook {empty} application/x-python default {site.folder}/empty.py",
        )


def use_only(site, hooks):
    def has_arrived(name):
        path = site.moms[0].home / f"mom_priv/hooks/{name}.HK"
        return path.exists() and ("enabled=false" in path.read_text()) != (name in hooks)

    site.qmgr(*(f"set hook {name} enabled={name in hooks}" for name in (*OURS, *EMPTY)))
    wait_for(lambda: all(map(has_arrived, (*OURS, *EMPTY))), "the hooks")
    time.sleep(1)


def subjobs(site):
    seconds = {"no job hooks": [], "empty hooks": [], "this hook": []}
    for _ in range(ROUNDS):
        for title, hooks in zip(seconds, ((), EMPTY, OURS)):
            use_only(site, hooks)
            started = time.perf_counter()
            site.submit("-J", f"1-{SUBJOBS}", "-l", "select=1:ngpus=1", "-W", "block=true")
            seconds[title].append(time.perf_counter() - started)
    print(f"\n{SUBJOBS} trivial subjobs with a GPU each, on {CARDS} GPUs ({ROUNDS} rounds)")
    for title, times in seconds.items():
        took = statistics.median(times)
        print(f"  {title:14}{took:6.1f} s {took / statistics.median(seconds['empty hooks']):5.2f}x")


def slow_driver(site):
    print(f"\nA CPU job's start behind {CARDS} GPU jobs, with an nvmlInit of 8 s")
    site.moms[0].driver.has(*[A100] * CARDS, quirks=["init_ms 8000"])
    listing = site.moms[0].home / "mom_priv/res_discovery/jobs/node1/gpus"
    for title in ("plain GPU jobs", "with gpu_cmode", "with no list of GPUs"):
        site.qmgr("set server scheduling=false")
        mode = ["-l", "gpu_cmode=exclusive"] if "cmode" in title else []
        jobs = [site.submit("-l", "select=1:ngpus=1", *mode) for _ in range(CARDS)]
        if "no list" in title:
            listing.unlink()
            listing.with_name("silent_driver").unlink(missing_ok=True)
        job = site.submit("-l", "select=1:host=node1", script="date +%s.%N")
        started = time.time()
        site.qmgr("set server scheduling=true")
        print(f"  {title:30}{float(site.output(job).split()[-1]) - started:5.1f} s")
        for each in () if "no list" in title else jobs:
            site.output(each)


def run(site):
    set_up(site)
    subjobs(site)
    slow_driver(site)
