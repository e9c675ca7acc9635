"""`doctor`'s checks of what clashes with PBS's own pbs_cgroups hook."""

from typing import Any, Dict, Iterator

from . import job_hooks
from .nodes import Node
from .ranges import compact
from .situation import INSTALL, OK, WARN, Check, Situation, edit_config, qmgr, verdict


def setting(config: Any, *path: str) -> Any:
    for key in path:
        config = config.get(key) if isinstance(config, dict) else None
    return config


def _lists(hosts: Any, node: Node) -> bool:
    names = (node.name, node.name.split(".")[0], node.natural().name)
    return isinstance(hosts, list) and any(name in hosts for name in names)


def _runs_on(node: Node, section: Dict[str, Any]) -> bool:
    only, vntypes = section.get("run_only_on_hosts"), section.get("exclude_vntypes") or []
    if only:
        return _lists(only, node)
    vntype = node.natural().available.get("vntype", "")
    return not _lists(section.get("exclude_hosts"), node) and not (vntype and vntype in vntypes)


def _kernel_parameter(parameter: str) -> str:
    return f"# on each, then reboot: grubby --update-kernel=ALL --args={parameter}"


def clashes(now: Situation) -> Iterator[Check]:
    config = now.cgroups_config()
    if config is None:
        yield Check("pbs_cgroups", OK, "not enabled, so nothing clashes")
        return
    ours, finds_gpus = now.config.shared, config.get("discover_gpus", True)
    yield verdict(
        "gpu.set_ngpus",
        ours.set_ngpus and finds_gpus,
        "only one hook sets ngpus",
        "pbs_cgroups sets ngpus too",
        edit_config("remove gpu.set_ngpus"),
    )
    yield verdict(
        "gpu.exclude",
        ours.gpu_exclude and finds_gpus,
        "both hooks see the same GPUs",
        "pbs_cgroups still gives jobs the excluded GPUs; hide those from the driver instead",
        edit_config("remove gpu.exclude"),
    )
    v2_only, no_swap = [], []
    memsw = setting(config, "cgroup", "memsw")
    for node, host in zip(now.nodes, now.hosts):
        controllers = host.get("cgroups").split(",")
        if not _runs_on(node, config):
            continue
        if "v2" in controllers:
            v2_only.append(host.name)
        elif setting(memsw, "enabled") and _runs_on(node, memsw) and "memory" in controllers:
            hidden = now.config.for_host(node.natural().name).excluded_cgroups
            no_swap += [] if "memsw" in (*controllers, *hidden) else [host.name]
    yield verdict(
        "cgroup v2",
        v2_only,
        "no host of pbs_cgroups is v2-only",
        f"OpenPBS's pbs_cgroups knows only v1, and these have only v2: {compact(v2_only)}",
        [
            _kernel_parameter("systemd.unified_cgroup_hierarchy=0"),
            "# or leave them out:",
            *edit_config("add them to exclude_hosts", "pbs_cgroups"),
        ],
    )
    yield verdict(
        "swap accounting",
        no_swap,
        "on wherever pbs_cgroups limits swap",
        f"pbs_cgroups limits swap, but it is not accounted on {compact(no_swap)}",
        [_kernel_parameter("swapaccount=1")],
    )


def gpu_records(now: Situation) -> Iterator[Check]:
    """Only a warning, since a site may want the job hooks for the submit checks alone."""
    if not job_hooks.are_installed(now.hooks):
        return
    config = now.cgroups_config() or {}
    if setting(config, "cgroup", "devices", "enabled") and config.get("discover_gpus", True):
        yield Check("jobs' GPUs", OK, "pbs_cgroups records them")
        return
    fix = edit_config("turn on cgroup.devices.enabled and discover_gpus", "pbs_cgroups")
    fix += [qmgr("set hook pbs_cgroups enabled=true"), INSTALL]
    detail = "pbs_cgroups does not record them, so jobs with gpu_cmode or gpu_mps cannot start"
    yield Check("jobs' GPUs", WARN, detail, fix)
