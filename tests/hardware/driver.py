"""Asks the product what a job's hook would."""

import contextlib
import multiprocessing
import time

from res_discovery.config.file import Config
from res_discovery.discovery import runner
from res_discovery.discovery.catalogue import PROBES
from res_discovery.host.live import Host
from res_discovery.probes.gpu import readings

SECONDS = 120


@contextlib.contextmanager
def helper():
    """Gives a function that calls in one other process, since NVML can hang and must not fork."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        yield lambda function, *arguments: pool.apply_async(function, arguments).get(SECONDS)


def find_gpus():
    host = Host()
    host.identifies, host.deadline = True, time.monotonic() + SECONDS / 2
    return runner.run_probe(PROBES["gpu"], host, Config().for_host("node"))


def take(names):
    return readings.take(Host(), Config().for_host("node"), names)
