"""Finds what keeps a user without privilege from starting an installed container runtime."""

import os
import stat

from ..host.live import Host
from ..system.hints import List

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
