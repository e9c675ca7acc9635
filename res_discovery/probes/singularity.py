"""Finds Singularity and the other container runtimes on the search path."""

from ..base.hints import TYPE_CHECKING, Dict, Optional
from ..model.values import ARRAY, BOOLEAN
from . import Finding, Host, Key, Options, Probe, Resource
from .search_path import SEARCH_PATH

if TYPE_CHECKING:
    from ..model.field import Field

PROGRAMS = {
    "apptainer": "apptainer",
    "singularity": "singularity",
    "podman": "podman",
    "docker": "docker",
    "enroot": "enroot",
    "charliecloud": "ch-run",
}
_SINGULARITIES = ("apptainer", "singularity")


def _read_test(field: "Field") -> Dict[str, str]:
    field.entries(("image", "user"))
    user = "nobody" if field["user"].value is None else field["user"].text()
    if user == "root":
        raise field["user"].expected("a user without privilege")
    return {"image": field["image"].absolute_path(), "user": user}


TEST: Key[Optional[Dict[str, str]]] = Key("container_test", _read_test, default=None)


def discover(host: Host, settings: Options) -> Finding:
    paths = {name: host.which(program, settings[SEARCH_PATH]) for name, program in PROGRAMS.items()}
    found = {name: path for name, path in paths.items() if path}
    if "docker" in found and not _has_docker_engine(host, settings):
        del found["docker"]
    test, problems = settings[TEST], []
    to_test = {name: found[name] for name in _SINGULARITIES if name in found}
    if test and to_test:
        from . import container_test

        failures = container_test.failures(host, to_test, test)
        found = {name: path for name, path in found.items() if name not in failures}
        problems = list(dict.fromkeys(failures.values()))
    works = bool(found.keys() & _SINGULARITIES)
    return Finding({"singularity": works, "container_runtime": list(found)}, problems)


def _has_docker_engine(host: Host, settings: Options) -> bool:
    has_socket = host.exists("/run/docker.sock") or host.exists("/var/run/docker.sock")
    return has_socket or bool(host.which("dockerd", [*settings[SEARCH_PATH], "/usr/sbin"]))


PROBE = Probe(
    "singularity",
    discover,
    [
        Resource("singularity", BOOLEAN, meaning="Singularity or Apptainer is installed"),
        Resource("container_runtime", ARRAY, meaning="installed container runtimes"),
    ],
    keys=[SEARCH_PATH, TEST],
)
