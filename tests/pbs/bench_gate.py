"""The part of `make bench` for the gate: how long the server makes other clients wait."""

import contextlib
import threading
import time

from .cluster import USER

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
    site.install("--gate")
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
