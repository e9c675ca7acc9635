"""Finds the Linux distribution, and the versions of the kernel and the C library."""

import os

from ..model.minimums import glibc_versions
from ..model.values import ARRAY, STRING, Value
from ..system.hints import Dict, List, Optional
from ..system.text import whole_number
from . import Finding, Host, Probe, Resource, Settings

_KEYS = ("ID", "ID_LIKE", "VERSION_ID")
_ENTERPRISE_LINUX = {"rhel", "centos", "rocky", "almalinux", "ol", "scientific"}
# Others are "like" RHEL but count their versions differently: Amazon Linux 2 and 2016.
_ENTERPRISE_VERSIONS = range(5, 20)
_FAMILIES = {
    "redhat": {*_ENTERPRISE_LINUX, "fedora"},
    "debian": {"debian", "ubuntu"},
    "suse": {"suse", "sles", "sled", "sles_sap", "sle_hpc", "opensuse", "opensuse-leap"},
}


def discover(host: Host, settings: Settings) -> Finding:
    release = host.read("/etc/os-release") or host.read("/usr/lib/os-release") or ""
    lines = [line for line in release.splitlines() if line.split("=")[0].strip() in _KEYS]
    fields = host.remember("os-release", lines, lambda: _parse(lines))
    values = _names(fields, settings.os_aliases)
    values["os_kernel"] = host.read("/proc/sys/kernel/osrelease")
    values["glibc_min"] = glibc_versions(host.ask("glibc", _glibc_version))
    return Finding(values)


def _parse(lines: List[str]) -> Dict[str, str]:
    """Read the lines of os-release, which are a shell's assignments. The keys get lower case."""
    import shlex

    fields = {}
    for line in lines[-100:]:
        try:
            words = shlex.split(line[:1000], comments=True)
        except ValueError:  # An unclosed quote costs only its own line.
            continue
        for word in words:
            key, is_assignment, value = word.partition("=")
            if is_assignment:
                fields[key.lower()] = value
    return fields


def _names(fields: Dict[str, str], aliases: Dict[str, str]) -> Dict[str, Value]:
    distribution = fields.get("id")
    if not distribution:
        return {}
    version = fields.get("version_id", "")
    major = version.split(".")[0]
    relatives = {distribution, *fields.get("id_like", "").split()}
    name = distribution + major
    os_names = [aliases.get(name, name), name, distribution + version]
    if relatives & _ENTERPRISE_LINUX and whole_number(major) in _ENTERPRISE_VERSIONS:
        os_names.append(f"el{major}")
    own_family = "redhat" if distribution in ("rhel", "centos") else distribution
    families = [family for family, members in _FAMILIES.items() if relatives & members]
    return {"os": os_names, "osfamily": [own_family, *families]}


def _glibc_version() -> Optional[str]:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]
    except (ValueError, OSError):  # musl
        return None


PROBE = Probe(
    "os",
    discover,
    [
        Resource("os", ARRAY, meaning="distribution and version"),
        Resource("osfamily", ARRAY, meaning="distribution, then its family"),
        Resource("os_kernel", STRING, meaning="the kernel's release"),
        Resource("glibc_min", ARRAY, meaning="each glibc version up to the host's"),
    ],
)
