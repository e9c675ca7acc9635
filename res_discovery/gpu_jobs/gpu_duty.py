"""Which hook gives this host's jobs their GPUs. Two must never do it."""

from .. import BUILD
from ..config.schema import Settings
from ..host.live import Host
from ..pbs import hook_files, paths
from ..system.files import load, save
from ..system.hints import List, Tuple

# A hook's name, its events and its config.
_Hook = Tuple[str, str, bytes]


def settled(settings: Settings, mom_priv: str, node: str, folder: str = "") -> Settings:
    """Takes `gpu.assign` out of the settings if a cgroups hook gives the GPUs on this host.

    The answer is kept in `folder`, because working it out loads `json` and `re`.
    """
    question = _question(mom_priv, node)
    _, hooks, _, vntype = question
    if not hooks:
        return settings
    path = folder + "/gpu_duty"
    stored = load(path) if folder else None
    if not (isinstance(stored, tuple) and stored[0] == question):
        stored = (question, _one_gives_gpus(hooks, node, vntype))
        if folder:
            save(path, stored)
    return settings.without_assigning() if stored[1] else settings


def leave_to_another_hook(mom_priv: str, node: str, folder: str) -> None:
    """For a hook whose config we cannot read. The answer holds until that config changes."""
    save(folder + "/gpu_duty", (_question(mom_priv, node), True))


def _question(mom_priv: str, node: str) -> Tuple[str, List[_Hook], str, str]:
    host = Host()
    hooks = _other_job_hooks(host, mom_priv)
    vntype = ""
    if hooks:
        vntype = (host.read(paths.vntype_file(mom_priv)) or "").split("\n")[0]
    return BUILD, hooks, node, vntype


def _other_job_hooks(host: Host, mom_priv: str) -> List[_Hook]:
    found = []
    for name, events in hook_files.others_with("execjob_begin", mom_priv).items():
        config = host.read_bytes(paths.hook_file(mom_priv, "CF", name))
        if config is not None:
            found.append((name, events, config))
    return found


def _one_gives_gpus(hooks: List[_Hook], node: str, vntype: str) -> bool:
    from ..pbs.cgroups_config import OnHost, is_of_a_cgroups_hook, parsed

    for name, events, data in hooks:
        config = parsed(data)
        here = OnHost(config, [node, node.split(".")[0]], vntype)
        if is_of_a_cgroups_hook(name, events, config) and here.finds_gpus():
            return True
    return False
