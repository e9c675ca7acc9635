"""Finds the container runtimes on the search path that a user without privilege can start."""

import os
import stat

from ..model.values import ARRAY, BOOLEAN, Value
from ..system import mounts
from ..system.errors import ProbeError, ProbeTimeout
from ..system.hints import TYPE_CHECKING, Dict, List, Optional
from . import Finding, Host, Probe, Resource, Settings

if TYPE_CHECKING:
    from ..config.readers import ContainerTest

PROGRAMS = {
    "apptainer": "apptainer",
    "singularity": "singularity",
    "podman": "podman",
    "docker": "docker",
    "enroot": "enroot",
    "charliecloud": "ch-run",
}
_SINGULARITIES = ("apptainer", "singularity")
# Where, under an installation's prefix, Apptainer's and Singularity's own programs can be.
_STARTER_FOLDERS = ("libexec", "lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu")
_SETUID_STARTERS = ("starter-suid", "action-suid")
_MAX_USER_NAMESPACES = "/proc/sys/user/max_user_namespaces"
_USERNS_CLONE = "/proc/sys/kernel/unprivileged_userns_clone"
_APPARMOR_RESTRICTS = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"


def discover(host: Host, settings: Settings) -> Finding:
    runtimes = []
    to_test = {}
    remarks = []
    for runtime, program in PROGRAMS.items():
        paths = host.find_all(program, settings.search_path)
        if not paths:
            continue
        if runtime in _SINGULARITIES and settings.container_test:
            to_test[runtime] = paths[0]  # The test tells better than any file.
        else:
            obstacles = _obstacles(host, settings, runtime, paths)
            if all(obstacles):
                remarks.append(f"no job can use {runtime}: {obstacles[0]}")
                continue
        runtimes.append(runtime)

    failures = {}
    if settings.container_test and to_test:
        failures = _failed_tests(host, to_test, settings.container_test)
        runtimes = [runtime for runtime in runtimes if runtime not in failures]

    has_singularity = any(runtime in _SINGULARITIES for runtime in runtimes)
    values: Dict[str, Value] = {"singularity": has_singularity, "container_runtime": runtimes}
    return Finding(values, list(dict.fromkeys(failures.values())), "; ".join(remarks))


# What the host's files tell.


def _obstacles(host: Host, settings: Settings, runtime: str, paths: List[str]) -> List[str]:
    """Say for each installation why no job could use it. A capture stores "" for no obstacle."""

    def find() -> List[str]:
        return [_obstacle(host, settings, runtime, host.resolved(path)) or "" for path in paths]

    return host.deduce("obstacles." + runtime, find)


def _obstacle(host: Host, settings: Settings, runtime: str, program: str) -> Optional[str]:
    if host.live and _is_out_of_reach(host, program):
        return f"only root may run {program}"
    if "noexec" in _mount_options(host, program):
        return f"{program} is on a mount with noexec"
    if runtime == "docker":
        return _docker_obstacle(host, settings)
    if host.read("/proc/sys/user/max_mnt_namespaces") == "0":
        return "user.max_mnt_namespaces is 0"
    cause = _why_no_user_namespaces(host, os.path.basename(program))
    if cause and runtime in _SINGULARITIES:
        return None if _has_setuid_starter(host, program) else f"{cause}, and it is not setuid"
    return cause


def _is_out_of_reach(host: Host, path: str) -> bool:
    """Say whether only root may run the program, or enter a folder on the way to it."""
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


def _mount_options(host: Host, path: str) -> List[str]:
    on_the_way = mounts.leading_to(host.resolved(path), host.read(mounts.MOUNTINFO) or "")
    return on_the_way[-1].options if on_the_way else []


def _docker_obstacle(host: Host, settings: Settings) -> Optional[str]:
    if host.exists("/run/docker.sock") or host.exists("/var/run/docker.sock"):
        return None
    if not host.which("dockerd", [*settings.search_path, "/usr/sbin"]):
        return "it has no engine"
    cause = _why_no_user_namespaces(host, "rootlesskit")
    return f"no engine runs, and {cause}" if cause else None


def _why_no_user_namespaces(host: Host, program_name: str) -> Optional[str]:
    if host.read(_MAX_USER_NAMESPACES) == "0":
        return "user.max_user_namespaces is 0"
    if host.read(_USERNS_CLONE) == "0":
        return "kernel.unprivileged_userns_clone is 0"
    if host.read(_APPARMOR_RESTRICTS) == "1" and not _has_apparmor_profile(host, program_name):
        return "AppArmor has no profile that gives it user namespaces"
    return None


def _has_apparmor_profile(host: Host, program_name: str) -> bool:
    for path in host.paths_in("/etc/apparmor.d"):
        profile = host.read(path) or ""
        if "userns" in profile and program_name in profile:
            return True
    return False


def _has_setuid_starter(host: Host, program: str) -> bool:
    prefix = os.path.dirname(os.path.dirname(program)).rstrip("/")
    name = os.path.basename(program)
    conf = f"/etc/{name}/{name}.conf"
    options = host.read_fields(prefix + conf, "=") or host.read_fields(conf, "=")
    if options.get("allow setuid") == "no":
        return False
    for folder in _STARTER_FOLDERS:
        for starter in _SETUID_STARTERS:
            if _runs_as_root(host, f"{prefix}/{folder}/{name}/bin/{starter}"):
                return True
    return False


def _runs_as_root(host: Host, starter: str) -> bool:
    mode = host.mode(starter)
    if not mode & stat.S_ISUID or not mode & (stat.S_IXGRP | stat.S_IXOTH):
        return False
    return {"nosuid", "noexec"}.isdisjoint(_mount_options(host, starter))


# The config's `container_test`, which really runs a container.


def _failed_tests(host: Host, programs: Dict[str, str], test: "ContainerTest") -> Dict[str, str]:
    """Return the cause for each runtime that fails."""

    def try_all() -> Dict[str, str]:
        causes = {}  # by program, since `singularity` is often a link to `apptainer`
        failures = {}
        for runtime, path in programs.items():
            program = host.resolved(path)
            if program not in causes:
                causes[program] = _why_test_fails(host, program, test)
            cause = causes[program]
            if cause:
                failures[runtime] = cause
        return failures

    return host.ask("container_test", try_all) or {}


def _why_test_fails(host: Host, program: str, test: "ContainerTest") -> Optional[str]:
    def run() -> None:
        output = host.run([program, "exec", test.image, "true"], test.user)
        if output.status:
            last_lines = (output.errors or output.text).strip().split("\n")[-2:]
            raise ProbeError(f"status {output.status}: {' '.join(last_lines)[-300:]}")

    try:  # A failure raises, so only a success is kept between runs.
        host.remember(f"container {program}", _fingerprint(host, program, test), run)
    except ProbeTimeout:
        raise
    except ProbeError as error:
        return f"{test.user} cannot run {test.image} with {program}: {error}"
    return None


def _fingerprint(host: Host, program: str, test: "ContainerTest") -> List[object]:
    """Return data that changes at a boot, and when the runtime is upgraded or set up anew."""
    marks: List[object] = [host.boot_id(), tuple(test)]
    marks += map(host.read, (_MAX_USER_NAMESPACES, _USERNS_CLONE, _APPARMOR_RESTRICTS))
    prefix = os.path.dirname(os.path.dirname(program))
    name = os.path.basename(program)
    starter = f"{prefix}/libexec/{name}/bin/starter"
    conf = f"/etc/{name}/{name}.conf"
    for path in (program, test.image, starter, starter + "-suid", prefix + conf, conf):
        try:
            status = os.stat(host.locate(path))
            marks.append((status.st_ino, status.st_size, status.st_ctime_ns))
        except OSError:
            marks.append(None)
    return marks


PROBE = Probe(
    "singularity",
    discover,
    [
        Resource("singularity", BOOLEAN, meaning="a job can use Singularity or Apptainer"),
        Resource("container_runtime", ARRAY, meaning="container runtimes that a job can use"),
    ],
)
