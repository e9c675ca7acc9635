"""Measures what a pool's condition names beside the resources. `discovery.pools` judges it."""

from . import Finding, Host, Options, Probe, health
from .gpu.keys import POOLS


def discover(host: Host, settings: Options) -> Finding:
    named = {
        name: kind for pool in settings[POOLS].values() for name, kind in pool["inputs"].items()
    }
    return Finding(facts=health.measured(host, named))


PROBE = Probe("pools", discover, resources=[], keys=[POOLS], runs_with=POOLS)
