"""Singularity and the other container runtimes on the search path. None of them is run."""

from ..host.live import Host
from ..model.key import Options
from ..model.resources import Resource
from ..model.values import ARRAY, BOOLEAN
from . import Finding, Probe
from .search_path import SEARCH_PATH

PROGRAMS = {
    "apptainer": "apptainer",
    "singularity": "singularity",
    "podman": "podman",
    "docker": "docker",
    "enroot": "enroot",
    "charliecloud": "ch-run",
}


def discover(host: Host, settings: Options) -> Finding:
    found = [
        name for name, program in PROGRAMS.items() if host.which(program, settings[SEARCH_PATH])
    ]
    singularity = "apptainer" in found or "singularity" in found
    return Finding({"singularity": singularity, "container_runtime": found})


PROBE = Probe(
    "singularity",
    discover,
    [
        Resource("singularity", BOOLEAN, meaning="Singularity or Apptainer is installed"),
        Resource("container_runtime", ARRAY, meaning="installed container runtimes"),
    ],
    keys=[SEARCH_PATH],
)
