"""What `gpu.usage` means for a site: which of its names are free."""

from typing import Dict, Iterator, List

from ...config.file import Config
from ...model.resources import USAGE_RESOURCES
from ...pbs import server
from . import hooks
from .hooks import Hook


def left_to_the_site(
    config: Config, live: Dict[str, Hook], defined: server.Listing
) -> Dict[str, str]:
    """Gives each name that the site uses in its own way, with how."""
    found = {}
    for name, resource in USAGE_RESOURCES.items():
        kind = defined.get(name, {}).get("type", resource.kind)
        if name in map(str.lower, config.shared.names.by_name):
            found[name] = "the config has a resource of that name"
        elif kind != resource.kind:
            found[name] = f"it is defined as a {kind}, not a {resource.kind}"
    for owner, hook in hooks.of_others(live).items():
        names = hooks.assigned(hook.script, hook.config, USAGE_RESOURCES, "resources_used")
        found.update((name, f"hook {owner} sets it") for name in names)
    return found


def names(config: Config, live: Dict[str, Hook], defined: server.Listing) -> List[str]:
    """Gives those that the job hooks are to set."""
    theirs = left_to_the_site(config, live, defined) if config.shared.gpu.usage else USAGE_RESOURCES
    return [name for name in USAGE_RESOURCES if name not in theirs]


def notes(config: Config, live: Dict[str, Hook], defined: server.Listing) -> Iterator[str]:
    if not config.shared.gpu.usage:
        return
    for name, how in left_to_the_site(config, live, defined).items():
        yield f"gpu.usage leaves {name} alone: {how}"
