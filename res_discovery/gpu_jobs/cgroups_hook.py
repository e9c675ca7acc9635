"""The site's cgroups hook: whether it gives this host's jobs their GPUs, and which it has given.

Where it does, `gpu.assign` stands down, since two hooks must never give GPUs on one host.
"""

import os

from .. import BUILD
from ..host.live import Host
from ..pbs import hook_files, paths
from ..system.errors import JobError
from ..system.files import is_trusted, load, save
from ..system.hints import List, NamedTuple, Optional, Tuple
from ..system.text import SAFE_CHARACTERS

_CACHE = "gpu_duty"
_UUID_CHARACTERS = (SAFE_CHARACTERS - set("_.")) | {"/"}
_LONGEST_UUID = 100


class _Inputs(NamedTuple):
    """All that decides which hook gives the GPUs."""

    build: str
    hooks: List[Tuple[str, str, bytes]]  # The name, events and config of each other job hook.
    node: str
    vntype: str


def gives_gpus(mom_priv: str, node: str, cache_folder: Optional[str]) -> bool:
    """Say whether it gives them here. That is cached, as working it out loads `json` and `re`."""
    inputs = _read_inputs(mom_priv, node)
    if not inputs.hooks:
        return False
    if cache_folder is None:
        return _any_hook_finds_gpus(inputs)
    cached = load(f"{cache_folder}/{_CACHE}")
    if isinstance(cached, tuple) and cached[0] == inputs:
        return bool(cached[1])
    answer = _any_hook_finds_gpus(inputs)
    save(f"{cache_folder}/{_CACHE}", (tuple(inputs), answer))
    return answer


def note_that_it_gives_gpus(mom_priv: str, node: str, cache_folder: str) -> None:
    """Settle that for a hook whose config we cannot read, until that config changes."""
    save(f"{cache_folder}/{_CACHE}", (tuple(_read_inputs(mom_priv, node)), True))


def _read_inputs(mom_priv: str, node: str) -> _Inputs:
    host = Host()
    hooks = []
    for name, events in hook_files.others_with("execjob_begin", mom_priv).items():
        config = host.read_bytes(paths.hook_file(mom_priv, "CF", name))
        if config is not None:
            hooks.append((name, events, config))
    vntype = ""
    if hooks:
        vntype = (host.read(paths.vntype_file(mom_priv)) or "").split("\n")[0]
    return _Inputs(BUILD, hooks, node, vntype)


def _any_hook_finds_gpus(inputs: _Inputs) -> bool:
    from ..pbs.cgroups_config import OnHost, is_of_a_cgroups_hook, parsed

    own_names = [inputs.node, inputs.node.split(".")[0]]
    for name, events, data in inputs.hooks:
        config = parsed(data)
        here = OnHost(config, own_names, inputs.vntype)
        if is_of_a_cgroups_hook(name, events, config) and here.finds_gpus():
            return True
    return False


def job_gpus(home: str, job_id: str, exec_vnode: str, count: int) -> List[str]:
    """Return the GPUs that it has given a job, which has asked for `count` on this host.

    They come from the record of pbs_cgroups, which is root's. Raises JobError.
    """
    from ..pbs.exec_vnode import gpus_in_all

    gpus = _recorded_gpus(paths.cgroups_record(home, job_id))
    if gpus and all(_is_a_uuid(gpu) for gpu in gpus):
        return gpus
    if not gpus_in_all(exec_vnode):
        raise JobError("the job has no GPUs; add ngpus to its select")
    if not count:
        return []
    raise JobError(
        "its GPUs are not known, because pbs_cgroups has recorded none; "
        "enable that hook with its devices subsystem, or set gpu.assign"
    )


def _recorded_gpus(path: str) -> List[str]:
    if os.path.exists(path) and not is_trusted(path):
        raise JobError(f"users other than root can change {path}, so its GPUs are not known")
    for line in (Host().read(path) or "").splitlines():
        name, _, value = line.partition("=")
        if name == "CUDA_VISIBLE_DEVICES":
            return value.split(",")
    return []


def _is_a_uuid(text: str) -> bool:
    kind, _, uuid = text.partition("-")
    is_well_formed = 0 < len(uuid) <= _LONGEST_UUID and _UUID_CHARACTERS.issuperset(uuid)
    return kind in ("GPU", "MIG") and is_well_formed
