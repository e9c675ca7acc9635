"""Singularity and the other container runtimes on the search path. None of them is run."""

from ..discovery.settings import Settings
from ..host.live import Host
from . import Finding

PROGRAMS = {
    "apptainer": "apptainer",
    "singularity": "singularity",
    "podman": "podman",
    "docker": "docker",
    "enroot": "enroot",
    "charliecloud": "ch-run",
}


def discover(host: Host, settings: Settings) -> Finding:
    found = [
        name for name, program in PROGRAMS.items() if host.which(program, settings.search_path)
    ]
    singularity = "apptainer" in found or "singularity" in found
    return Finding({"singularity": singularity, "container_runtime": found})
