"""Finds Singularity and the other container runtimes on the search path."""

import os
import stat

from ..model.values import ARRAY, BOOLEAN, Value
from ..system.errors import ProbeError, ProbeTimeout
from ..system.hints import TYPE_CHECKING, Any, Dict, List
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
        causes = failures(host, to_test, test)
        usable = {name: path for name, path in usable.items() if name not in causes}
        problems = list(dict.fromkeys(causes.values()))
    works = bool(usable.keys() & _SINGULARITIES)
    values: Dict[str, Value] = {"singularity": works, "container_runtime": list(usable)}
    return Finding(values, problems, "; ".join(remarks))


def _obstacles(host: Host, settings: Settings, runtime: str, paths: List[str]) -> List[str]:
    """Says for each installation why no job could use it. An empty text means that one could."""
    if runtime in _SINGULARITIES and settings.container_test:
        return [""]  # The test tells better than any file.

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


# Finds what keeps a user without privilege from starting an installed container runtime.

_APPARMOR_PROFILES = "/etc/apparmor.d"
# Where, under an installation's prefix, Apptainer's and Singularity's own programs can be.
_HELPER_FOLDERS = ("libexec", "lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu")
_SETUID_HELPERS = ("starter-suid", "action-suid")


def obstacle(host: Host, runtime: str, path: str, search_path: List[str]) -> str:
    """Says why no job could use the runtime at `path`, or returns an empty text."""
    program = host.resolved(path)
    if host.live and _is_out_of_reach(host, program):
        return f"only root may run {program}"
    if "noexec" in _mount_options(host, program):
        return f"{program} is on a mount with noexec"
    if runtime != "docker" and host.read("/proc/sys/user/max_mnt_namespaces") == "0":
        return "user.max_mnt_namespaces is 0"
    if runtime == "docker":
        return _docker_obstacle(host, search_path)
    cause = _why_no_user_namespaces(host, program)
    if cause and runtime in ("apptainer", "singularity"):
        return "" if _has_setuid_starter(host, program) else f"{cause}, and it is not setuid"
    return cause


def _is_out_of_reach(host: Host, path: str) -> bool:
    """Says whether only root may run the program, or enter a folder on the way to it."""
    while path != "/":
        if _is_only_for_root(host, path):
            return True
        path = os.path.dirname(path)
    return False


def _is_only_for_root(host: Host, path: str) -> bool:
    status = os.stat(host.locate(path))
    if status.st_uid != 0 or status.st_mode & stat.S_IXOTH:
        return False
    if not status.st_mode & stat.S_IXGRP:
        return True
    return status.st_gid == 0 and not _has_an_acl(host, path)


def _has_an_acl(host: Host, path: str) -> bool:
    try:
        return any("acl" in name for name in os.listxattr(host.locate(path)))
    except OSError:  # Its file system has no extended attributes.
        return False


def _docker_obstacle(host: Host, search_path: List[str]) -> str:
    if host.exists("/run/docker.sock") or host.exists("/var/run/docker.sock"):
        return ""
    if not host.which("dockerd", [*search_path, "/usr/sbin"]):
        return "it has no engine"
    cause = _why_no_user_namespaces(host, "rootlesskit")
    return f"no engine runs, and {cause}" if cause else ""


def _why_no_user_namespaces(host: Host, program: str) -> str:
    if host.read("/proc/sys/user/max_user_namespaces") == "0":
        return "user.max_user_namespaces is 0"
    if host.read("/proc/sys/kernel/unprivileged_userns_clone") == "0":
        return "kernel.unprivileged_userns_clone is 0"
    is_restricted = host.read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1"
    if is_restricted and not _has_apparmor_profile(host, os.path.basename(program)):
        return "AppArmor has no profile that gives it user namespaces"
    return ""


def _has_apparmor_profile(host: Host, name: str) -> bool:
    for file_name in host.list(_APPARMOR_PROFILES):
        profile = host.read(f"{_APPARMOR_PROFILES}/{file_name}") or ""
        if "userns" in profile and name in profile:
            return True
    return False


def _has_setuid_starter(host: Host, program: str) -> bool:
    prefix = os.path.dirname(os.path.dirname(program)).rstrip("/")
    name = os.path.basename(program)
    if _forbids_setuid(host, prefix, name):
        return False
    for folder in _HELPER_FOLDERS:
        for helper in _SETUID_HELPERS:
            path = f"{prefix}/{folder}/{name}/bin/{helper}"
            if _runs_as_root(host, path):
                return True
    return False


def _forbids_setuid(host: Host, prefix: str, name: str) -> bool:
    config = host.read(f"{prefix}/etc/{name}/{name}.conf") or host.read(f"/etc/{name}/{name}.conf")
    for line in (config or "").split("\n"):
        key, _, value = line.partition("=")
        if key.strip() == "allow setuid":
            return value.strip() == "no"
    return False


def _runs_as_root(host: Host, starter: str) -> bool:
    mode = host.mode(starter)
    if not (mode & stat.S_ISUID and mode & (stat.S_IXGRP | stat.S_IXOTH)):
        return False
    return not {"nosuid", "noexec"}.intersection(_mount_options(host, starter))


def _mount_options(host: Host, path: str) -> List[str]:
    from . import storage

    mount = storage.mount_holding(host, host.resolved(path))
    return mount.options if mount else []


# Tests whether a user without privilege can really run a container.

if TYPE_CHECKING:
    from ..config.readers import ContainerTest

_LIMITS = (
    "user/max_user_namespaces",
    "kernel/unprivileged_userns_clone",
    "kernel/apparmor_restrict_unprivileged_userns",
)


def failures(host: Host, programs: Dict[str, str], test: "ContainerTest") -> Dict[str, str]:
    """Returns the cause for each runtime that fails. Only a success is kept between runs."""

    def try_all() -> Dict[str, str]:
        real = {name: host.resolved(path) for name, path in programs.items()}
        # `singularity` is often a link to `apptainer`.
        causes = {path: _cause(host, path, test) for path in set(real.values())}
        return {name: causes[path] for name, path in real.items() if causes[path]}

    return host.ask("container_test", try_all) or {}


def _cause(host: Host, program: str, test: "ContainerTest") -> str:
    def run() -> bool:
        output = host.run([program, "exec", test.image, "true"], test.user)
        if output.status:
            said = " ".join((output.errors or output.text).strip().split("\n")[-2:])
            raise ProbeError(f"status {output.status}: {said[-300:]}")
        return True

    try:
        inputs = [host.boot_id(), tuple(test), *_fingerprint(host, program, test.image)]
        host.remember(f"container {program}", inputs, run)
    except ProbeTimeout:
        raise
    except ProbeError as error:
        return f"{test.user} cannot run {test.image} with {program}: {error}"
    return ""


def _fingerprint(host: Host, program: str, image: str) -> List[Any]:
    """Returns data that changes when the runtime is upgraded or set up anew."""
    prefix, name = os.path.dirname(os.path.dirname(program)), os.path.basename(program)
    parts = [f"{prefix}/libexec/{name}/bin/{starter}" for starter in ("starter", "starter-suid")]
    parts += [f"{root}/etc/{name}/{name}.conf" for root in (prefix, "")]
    marks: List[Any] = [host.read("/proc/sys/" + limit) for limit in _LIMITS]
    for path in (program, image, *parts):
        try:
            status = os.stat(host.locate(path))
            marks.append((status.st_ino, status.st_size, status.st_ctime_ns))
        except OSError:
            marks.append(None)
    return marks
