"""Finds Singularity and the other container runtimes on the search path."""

from ..model.values import ARRAY, BOOLEAN, Value
from ..system.hints import Dict, List
from . import Finding, Host, Probe, Resource, Settings

PROGRAMS = {
    "apptainer": "apptainer",
    "singularity": "singularity",
    "podman": "podman",
    "docker": "docker",
    "enroot": "enroot",
    "charliecloud": "ch-run",
}
_SINGULARITIES = ("apptainer", "singularity")


def discover(host: Host, settings: Settings) -> Finding:
    usable, remarks = {}, []
    for runtime, program in PROGRAMS.items():
        paths = host.find_all(program, settings.search_path)
        if not paths:
            continue
        obstacles = _obstacles(host, settings, runtime, paths)
        if "" in obstacles:
            usable[runtime] = paths[obstacles.index("")]
        else:
            remarks.append(f"no job can use {runtime}: {obstacles[0]}")
    test, problems = settings.container_test, []
    to_test = {name: usable[name] for name in _SINGULARITIES if name in usable}
    if test and to_test:
        from . import container_test

        failures = container_test.failures(host, to_test, test)
        usable = {name: path for name, path in usable.items() if name not in failures}
        problems = list(dict.fromkeys(failures.values()))
    works = bool(usable.keys() & _SINGULARITIES)
    values: Dict[str, Value] = {"singularity": works, "container_runtime": list(usable)}
    return Finding(values, problems, "; ".join(remarks))


def _obstacles(host: Host, settings: Settings, runtime: str, paths: List[str]) -> List[str]:
    """Says for each installation why no job could use it. An empty text means that one could."""
    if runtime in _SINGULARITIES and settings.container_test:
        return [""]  # The test tells better than any file.
    from .container_needs import obstacle

    def find() -> List[str]:
        return [obstacle(host, runtime, path, settings.search_path) for path in paths]

    found: List[str] = host.deduce("obstacles." + runtime, find)
    return found


PROBE = Probe(
    "singularity",
    discover,
    [
        Resource("singularity", BOOLEAN, meaning="a job can use Singularity or Apptainer"),
        Resource("container_runtime", ARRAY, meaning="container runtimes that a job can use"),
    ],
)
