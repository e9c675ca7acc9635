"""The part of `make bench` that needs thousands of vnodes: scheduler cycles, and a roll-back."""

import json
import os
import re
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from ..standins import gpus
from .cluster import wait_for

VNODES = 2000
CYCLES, ROUNDS = 10, 3


class Column(NamedTuple):
    """All that a hook gives the scheduler to read."""

    values: dict  # Of one host.
    types: dict  # Of every resource that is defined, whether or not hosts have a value.
    sched_config: str = ""  # If empty, the stock one with each of those on its `resources:` line.

    @classmethod
    def of_values(cls, values, types):
        return cls(values, {name: types[name] for name in values})

    @classmethod
    def as_installed(cls, site, config, values):
        """With the definitions and the `resources:` line that a real `install` leaves."""
        site.reset()
        site.command("install", "--config", site.config(**config))
        defined = site.listing("qmgr", "-c", "list resource")
        types = {name: definition["type"] for name, definition in defined.items()}
        column = cls(values, types, site.sched_config.read_text())
        site.reset()
        return column


def cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9


def cycles(site):
    """For each of some cycles, the CPU time of the scheduler, the server and a yardstick, in ms."""
    daemons, costs = [site.head.pid("sched"), site.head.pid("server")], []
    for pid in (0, *daemons):
        os.sched_setaffinity(pid, {min(os.sched_getaffinity(0))})
    log = sorted((site.head.home / "sched_logs").iterdir())[-1]
    for _ in range(CYCLES):
        time.sleep(0.3)
        earlier = yardstick()
        seen, before = log.stat().st_size, list(map(cpu_seconds, daemons))
        site.qmgr("set server scheduling=true")
        wait_for(lambda s=seen: b"Leaving Scheduling" in log.read_bytes()[s:], "a cycle")
        later = yardstick()
        time.sleep(0.1)
        spent = [(cpu_seconds(pid) - was) * 1000 for pid, was in zip(daemons, before)]
        costs.append([*spent, (earlier + later) / 2])
    return costs


def yardstick():
    """A virtual machine is half as fast again in some minutes. A fixed piece of work shows it."""
    started = time.thread_time()
    sorted(map(str, range(100_000)), key=hash)
    return (time.thread_time() - started) * 1000


def at_one_pace(samples, usual):
    scaled = [
        (scheduler * usual / pace, server * usual / pace) for scheduler, server, pace in samples
    ]
    return map(statistics.median, zip(*scaled))


def instructions_of_a_cycle(site):
    """In millions, with the scheduler's start. Unlike a time, it does not vary with the machine."""

    def seen(words):
        return site.head.log("sched").count(words)

    def is_idle():
        return seen("Starting Scheduling") <= seen("Leaving Scheduling")

    before, report = seen("Considering job"), site.folder / "valgrind"
    counter = ["valgrind", "--tool=cachegrind", "--cache-sim=no", f"--log-file={report}"]
    enter = ["nsenter", f"--target={site.head.holder.pid}", "--net", "--uts", "--mount"]
    command = [*enter, *counter, "--cachegrind-out-file=/dev/null", "pbs_sched", "-N"]
    scheduler = subprocess.Popen(command, env=site.head.environment)
    while seen("Considering job") == before:
        if is_idle():
            site.qmgr("set server scheduling=true")
        time.sleep(3)
    wait_for(is_idle, "the cycle's end", 180)
    scheduler.terminate()
    scheduler.wait(600)
    total = int(re.findall(r"refs: +([\d,]+)", report.read_text())[-1].replace(",", ""))
    return total / (seen("Considering job") - before) / 1e6


def scheduler_instructions(site, columns):
    """Ratios are to the last column."""
    crowd(site)
    millions = {}
    for title, column in columns.items():
        spread(site, column)
        site.head.stop("sched")
        millions[title] = instructions_of_a_cycle(site)
        site.qmgr("set server scheduling=false")
        site.head.run("pbs_sched")
    site.qmgr("set server scheduling=true")
    last = list(columns)[-1]
    print(f"\nA cycle, {VNODES} vnodes   values  defined  million instructions  to {last}")
    for title, column in columns.items():
        counts = f"{len(column.values):6}{len(column.types):9}"
        ratio = millions[title] / millions[last]
        print(f"  {title:21}{counts}{millions[title]:22.0f}{ratio:7.2f}x", flush=True)


def crowd(site):
    site.reset()
    site.add_vnodes(site.moms[0], VNODES)
    site.submit("-l", "select=1:ncpus=1:host=nowhere")


def spread(site, column):
    """Every vnode gets these values, as if each were a host."""
    for name in site.listing("qmgr", "-c", "list resource"):
        site.qmgr(f"delete resource {name}")
    site.qmgr(*(f"create resource {k} type={kind},flag=h" for k, kind in column.types.items()))
    values = column.values.items()
    site.qmgr(*(f'set node @default resources_available.{k}="{v}"' for k, v in values))
    names = "".join(f", {name}" for name in column.types)
    with_names = site.stock_sched_config.replace(' eoe"', f' eoe{names}"')
    site.set_sched_config(column.sched_config or with_names)


def scheduler_cycles(site, columns):
    """Ratios are to the last column."""
    crowd(site)
    columns = {"no resources": Column({}, {}), **columns}
    samples = {title: [] for title in columns}
    for title in list(columns) * ROUNDS:  # In turn, so that a slow minute costs each alike.
        spread(site, columns[title])
        samples[title] += cycles(site)
    usual = statistics.median(pace for each in samples.values() for *_, pace in each)
    costs = {k: (len(columns[k].values), *at_one_pace(samples[k], usual)) for k in columns}
    last = list(costs)[-1]
    print(f"\nA cycle, {VNODES} vnodes   resources   scheduler  to {last:16}server")
    for title, (count, scheduler, server) in costs.items():
        ratio = scheduler / costs[last][1]
        print(f"  {title:22}{count:9}{scheduler:9.0f} ms{ratio:7.2f}x{server:17.0f} ms")


def restores(site):
    """Each vnode had a value of its own, which is the costliest case."""
    print("\nuninstall --restore   vnodes       time")
    for count in (VNODES // 2, VNODES, VNODES * 2):
        site.reset()
        site.add_vnodes(site.moms[0], count)
        site.plug(site.moms[0], gpus.A100)
        site.qmgr("create resource os type=string,flag=h")
        site.install("--freq", "3600")
        site.restart(site.moms[0])
        site.wait_for_value(f"v{count - 1}", "gpu_cap", "sm_80")
        path = site.head.home / "server_priv/res_discovery/backup.json"
        saved = {f"v{number}": {"os": f"mine{number}"} for number in range(count)}
        path.write_text(json.dumps(dict(json.loads(path.read_text()), node_values=saved)))
        started = time.perf_counter()
        site.command("uninstall", "--restore")
        seconds = time.perf_counter() - started
        assert all(site_os == saved[name]["os"] for name, site_os in _os_values(site))
        print(f"{count:28}{seconds:9.1f} s", flush=True)


def _os_values(site):
    return [(name, node.get("os")) for name, node in site.nodes().items() if name.startswith("v")]
