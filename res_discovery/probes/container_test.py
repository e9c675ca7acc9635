"""Tests whether a user without privilege can really run a container."""

import os

from ..host.live import Host
from ..system.errors import ProbeError, ProbeTimeout
from ..system.hints import TYPE_CHECKING, Any, Dict, List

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
