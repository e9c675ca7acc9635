"""What `gpu.usage` means for a site: which of its names are free, and where its figures end."""

from typing import Dict, Iterator, List

from ...config.file import Config
from ...model.resources import USAGE_RESOURCES
from ...probes.gpu.keys import EPILOGUE, USAGE
from ..pbs import hooks, server
from ..pbs.hooks import Hook


def left_to_the_site(
    config: Config, live: Dict[str, Hook], defined: server.Listing
) -> Dict[str, str]:
    """Gives each name that the site uses in its own way, with how."""
    found = {}
    for name, resource in USAGE_RESOURCES.items():
        kind = defined.get(name, {}).get("type", resource.kind)
        if name in map(str.lower, config.shared.all_resources()):
            found[name] = "the config has a resource of that name"
        elif kind != resource.kind:
            found[name] = f"it is defined as a {kind}, not a {resource.kind}"
    for owner, hook in hooks.of_others(live).items():
        names = hooks.assigned(hook.script, hook.config, USAGE_RESOURCES, "resources_used")
        found.update((name, f"hook {owner} sets it") for name in names)
    return found


def names(config: Config, live: Dict[str, Hook], defined: server.Listing) -> List[str]:
    """Gives those that the job hooks are to set."""
    theirs = left_to_the_site(config, live, defined) if config.shared[USAGE] else USAGE_RESOURCES
    return [name for name in USAGE_RESOURCES if name not in theirs]


def takes_the_epilogue(config: Config, live: Dict[str, Hook]) -> bool:
    """Any epilogue hook stops PBS from running the site's epilogue script, so ours is the first
    only where the config says so."""
    events = (hook.attributes.get("event", "") for hook in hooks.of_others(live).values())
    is_harmless = config.shared[EPILOGUE] or any("execjob_epilogue" in each for each in events)
    return config.shared[USAGE] and is_harmless


def notes(config: Config, live: Dict[str, Hook], defined: server.Listing) -> Iterator[str]:
    if not config.shared[USAGE]:
        return
    for name, how in left_to_the_site(config, live, defined).items():
        yield f"gpu.usage leaves {name} alone: {how}"
    if not takes_the_epilogue(config, live):
        yield (
            "a job's energy is counted up to the hook's last periodic run before its end; to "
            'count all of it, add "epilogue": true to "gpu", unless a host has mom_priv/epilogue'
        )
