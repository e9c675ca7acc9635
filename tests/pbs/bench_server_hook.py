"""The part of `make bench` for the server's periodic hook: what it costs on a large cluster."""

import os
import statistics
import time
from pathlib import Path

from res_discovery.server import record

from ..standins import gpus
from ..support import processes_with
from . import bench_requests
from .bench_gate import another_client
from .cluster import wait_for

VNODES = 2000
RUNS, PERIOD, USUAL_PERIOD = 4, 10, 120


def cpu_seconds(pid):
    """With that of its children that have ended, as each run of the hook is one."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def database_bytes():
    """What the server's own connection has written, which is nothing unless it saves."""
    counters = (Path(f"/proc/{pid}/io").read_text() for pid in processes_with("pbs_datastore "))
    return sum(int(text.split()[3]) for text in counters)


def delay(waits):
    """`qstat -B` usually takes 0.2 s with no hook at all, and now and then a tenth of that."""
    return max(waits) - statistics.median(waits)


def runs_in(log):
    return log.count("res_discovery_server.PY>")


def run(site):
    mom, private = site.moms[0], site.head.home / "server_priv"
    site.reset()
    site.add_vnodes(mom, VNODES)
    site.plug(mom, *[gpus.A100] * 4)
    site.command(
        "install", "--gate", "--freq", "3600", "--config", site.config(**bench_requests.RATED)
    )
    bench_requests.restart_with_the_hook(site, mom)
    site.wait_for_value(f"v{VNODES - 1}", "gpu_cap", "sm_80")
    site.qmgr("set server scheduling=false")
    hook = "set hook res_discovery_server"
    shorten_period = (f"{hook} enabled=false", f"{hook} freq={PERIOD}", f"{hook} enabled=true")
    site.qmgr(*shorten_period)

    def has_saved(target):
        seen = record.read(str(private))
        return seen.values.get("v0", {}).get("gpu_cap", "")[:5] == target and not seen.saving

    wait_for(lambda: has_saved("sm_80"), "the first saving", 600)
    print(f"\nThe server's hook, {VNODES} vnodes, no word")
    idle(site, private)
    bench_requests.hold_a_job_for_each_expression(site)
    site.qmgr(*shorten_period)  # After hurrying, it has gone back to that of `install`.
    time.sleep(2 * PERIOD)  # It looks once for the job of each word that is no longer new.
    print(f"With {len(bench_requests.EXPRESSIONS)} live words on every vnode")
    idle(site, private)
    site.qmgr(f"{hook} enabled=false")
    site.plug(mom, *[gpus.H100] * 4)
    site.restart(mom)
    site.wait_for_value(f"v{VNODES - 1}", "gpu_cap", "sm_90")
    time.sleep(5)
    with another_client(site) as waits:
        site.qmgr(f"{hook} enabled=true")
        wait_for(lambda: has_saved("sm_90"), "the second saving", 600)
    print(f"  with every vnode changed, another client is delayed by {delay(waits):.2f} s")


def idle(site, private):
    def files():
        return {path: path.stat().st_mtime_ns for path in private.rglob("*") if path.is_file()}

    def wait_for_runs(count):
        seen = runs_in(site.head.log("server"))
        wait_for(lambda: runs_in(site.head.log("server")) >= seen + count, "runs", 600)
        time.sleep(PERIOD / 2)

    server = site.head.pid("server")
    wait_for_runs(1)
    cpu, written, log, before = (
        cpu_seconds(server),
        database_bytes(),
        site.head.log("server"),
        files(),
    )
    time.sleep(RUNS * PERIOD)
    log = site.head.log("server")[len(log) :]
    each = (cpu_seconds(server) - cpu) / runs_in(log)
    print(f"  a run with nothing to do takes {each:.2f} s of CPU,", end=" ")
    print(f"or {each / USUAL_PERIOD:.1%} of a core at a period of {USUAL_PERIOD} s")
    print(
        f"  {runs_in(log)} runs wrote {database_bytes() - written} bytes to the database,", end=" "
    )
    print(f"{len(files().items() - before.items())} files,", end=" ")
    ours = log.count("res_discovery_server: ")
    print(f"and {ours} lines of the log; PBS itself logged {len(log.splitlines()) - ours}")
    with another_client(site) as waits:
        wait_for_runs(RUNS)
    print(f"  another client is delayed by {delay(waits):.2f} s at most", flush=True)
