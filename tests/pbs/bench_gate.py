"""The part of `make bench` for the gate: how long the server makes other clients wait."""

import contextlib
import threading
import time

from res_discovery.base.safe_files import load
from res_discovery.server import periodic

from .cluster import USER, wait_for

COUNT = 2000


@contextlib.contextmanager
def another_client(site):
    """Gives a list that grows by the time of each `qstat -B`, five of them a second."""
    waits, stop = [], threading.Event()

    def ask():
        while not stop.wait(0.2):
            started = time.perf_counter()
            site.head.run("qstat", "-B")
            waits.append(time.perf_counter() - started)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield waits
    finally:
        stop.set()
        thread.join()


def freeing(site):
    site.reset()
    site.install("--gate", "--job-hooks=submit")
    site.qmgr("set server scheduling=false")
    loop = f"for n in $(seq {COUNT // 4}); do qsub -l select=1:host=nowhere -- /bin/true; done"
    for _ in range(4):
        site.head.run("sh", "-ec", loop, user=USER)
    site.qmgr("set server scheduling=true")
    with another_client(site) as waits:
        started = time.perf_counter()
        freed = site.json("install", "--no-gate")["gate"]["freed"]
        seconds = time.perf_counter() - started
    assert (len(freed), "degraded" in site.head.run("qstat", "-f").stdout) == (COUNT, False)
    print(f"\n--no-gate, {COUNT} waiting jobs: {seconds:.1f} s;", end=" ")
    print(f"another client waits {max(waits):.1f} s at most", flush=True)


def saving(site):
    """Every vnode is held before the gate goes on, so that only the saving is timed."""
    site.reset()
    site.add_vnodes(site.moms[0], COUNT)
    site.command("install", "--freq", "3600", "--config", site.config(expect={".": {"cpus": 9999}}))
    site.restart(site.moms[0])
    site.wait_for_value(f"v{COUNT - 1}", "degraded", "True")
    site.command("install", "--gate", "--force")
    site.qmgr("set server scheduling=false")
    time.sleep(20)

    def saved():
        stored = load(site.head.home / "server_priv/res_discovery/holds")
        return len(periodic.Known(*stored or ()).of_vnodes)

    with another_client(site) as waits:
        hook = "set hook res_discovery_gate"
        site.qmgr(f"{hook} enabled=false", f"{hook} freq=2", f"{hook} enabled=true")
        wait_for(lambda: saved() > COUNT, "the holds to be saved", 600)
        time.sleep(5)
    print(f"Saving the holds of {COUNT} vnodes: another client waits {max(waits):.1f} s at most")
