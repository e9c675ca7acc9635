"""Whose the nodes' values are, and what the hook would overwrite under a new config."""

from collections import defaultdict
from typing import Dict, List, NamedTuple, Optional, Set

from ...config.file import Config
from ...discovery.catalogue import CATALOGUE
from ...model.values import NEUTRAL, NUMBERS, STRING, is_indirect
from ...pbs.definitions import is_compatible
from ...pbs.node_sets import few
from ..cluster.model import BLANK
from .backup import Values
from .resource_definitions import flag_problem
from .site import Site, names_by_vnode, names_unknown_to

# For each resource, some vnodes.
VnodesByName = Dict[str, List[str]]
# For each resource and value, the vnodes that have it.
Conflicts = Dict[str, Dict[str, List[str]]]

REMEDY_FOR_INDIRECT = (
    'list the resource under "disable" or "rename", give it a null override on those hosts, '
    "or replace the value with a plain one (also in any vnode definition file)"
)


def merged(values: Values, newer: Values) -> Values:
    both = {vnode: dict(texts) for vnode, texts in values.items()}
    for vnode, texts in newer.items():
        both.setdefault(vnode, {}).update(texts)
    return both


def without(values: Values, others: Values) -> Values:
    """Leave out what `others` has with the same text."""
    rest = {}
    for vnode, texts in values.items():
        theirs = others.get(vnode, {})
        left = {name: text for name, text in texts.items() if theirs.get(name) != text}
        if left:
            rest[vnode] = left
    return rest


def own_values(site: Site) -> Values:
    """Return what the live hook writes, and what it has left on resources that it gave up."""
    written = {}
    for vnode, texts in site.footprint(site.in_force).present_values().items():
        # The hook never writes an indirect value.
        written[vnode] = {name: text for name, text in texts.items() if not is_indirect(text)}
    return merged(site.backup.left_behind, written)


def names_to_keep(site: Site, config: Config) -> List[str]:
    """Return the new names of the catalogue that stay the site's.

    It has values of its own for those, or a definition that the hook cannot use.
    """
    names = [name for name in names_unknown_to(site.hook) if name not in config.shared.rename]
    defined = [name for name in names if name in site.definitions]
    if not defined:
        return []
    in_use = set()
    for name in defined:
        resource = CATALOGUE[name]
        fits = is_compatible(resource.kind, site.types[name])
        if not fits or flag_problem(resource, site.definitions[name]):
            in_use.add(name)
    present = {vnode.name: vnode.available for vnode in site.vnodes}
    for texts in without(present, own_values(site)).values():
        in_use.update(name.lower() for name in texts)
    return [name for name in names if name in in_use]


def unpublished_names_of_the_site(site: Site, config: Config, keep: bool) -> List[str]:
    """Return what `publish` leaves out and the site uses itself. Requests for those stay its own.

    With `keep`, the values that the hook leaves behind become the site's.
    """
    before = site.in_force.shared if site.in_force else None
    was_ours = {name.lower() for name in site.backup.added_resources}
    if before:
        was_ours.update(before.published())
        was_ours.update(before.names.name_of(resource_id) for resource_id in before.packed())
    values = {vnode.name: vnode.available for vnode in site.vnodes}
    if not keep:
        values = without(values, own_values(site))
    with_values: Set[str] = set()
    for texts in values.values():
        with_values.update(name.lower() for name, text in texts.items() if text not in BLANK)
    names = [name for name in config.shared.packed() if config.shared.names.name_of(name) == name]
    defined = [name for name in names if name in site.definitions]
    return [name for name in defined if name not in was_ours or name in with_values]


def summed_values(site: Site, config: Config) -> Values:
    """Return the numbers on hosts' other vnodes that PBS would add to those the hook starts on.

    A consumable such as `ngpus` is left out, since it is meant to be spread over vnodes.
    """
    summed = {}
    for host in site.hosts:
        before = site.footprint(site.in_force).on(host).written
        numbers = []
        for name, resource in site.footprint(config).on(host).written.items():
            is_new_here = before.get(name) != resource
            if is_new_here and resource.kind in NUMBERS and "n" not in resource.flag:
                numbers.append(name)
        for vnode in host.vnodes[1:]:
            texts = {name: vnode.available[name] for name in numbers if name in vnode.available}
            summed[vnode.name] = {
                name: text for name, text in texts.items() if not is_indirect(text)
            }
    return summed


def values_taken_over(site: Site, config: Config) -> Values:
    """Return the site's values that the hook would overwrite or unset under that config."""
    reached = merged(site.footprint(config).present_values(), summed_values(site, config))
    return without(reached, own_values(site))


def as_conflicts(values: Values) -> Conflicts:
    """Sort values by resource. The text `None` is no loss, and is left out."""
    conflicts: Conflicts = defaultdict(dict)
    for vnode, texts in values.items():
        for name, text in texts.items():
            if text != NEUTRAL[STRING]:
                conflicts[name].setdefault(text, []).append(vnode)
    return dict(sorted(conflicts.items()))


# An indirect value is one such as `gpu_mem=@node1`. When a hook overwrites one, pbs_server crashes,
# and can crash again at each restart.


def indirect_values(site: Site, config: Config) -> VnodesByName:
    """Return those that the hook writes under this config, or would once the roll-out is done."""
    vnodes_by_name = defaultdict(list)
    for host in site.hosts:
        texts = [text for vnode in host.vnodes for text in vnode.available.values()]
        if not any(map(is_indirect, texts)) or config.excludes(host.natural.name):
            continue
        for vnode, names in names_by_vnode(host, config.for_host(host.natural.name).published()):
            for name, text in vnode.available.items():
                if is_indirect(text) and name in names:
                    vnodes_by_name[name].append(vnode.name)
    return dict(vnodes_by_name)


def list_indirect(indirect: VnodesByName) -> str:
    return "; ".join(f"{name} on {few(vnodes)}" for name, vnodes in indirect.items())


def warn_of_indirect(indirect: VnodesByName) -> str:
    places = list_indirect(indirect)
    return f"pbs_server crashes when a hook overwrites an indirect value (@vnode): {places}"


# Which hook gives jobs their GPUs.


class GpuGivers(NamedTuple):
    by_this_hook: List[str]  # Hosts.
    by_cgroups: List[str]
    cgroups_hooks: str  # The names of those that give some host's GPUs, in words.

    def __str__(self) -> str:
        parts = []
        if self.by_this_hook:
            parts.append(f"by this hook on {few(self.by_this_hook)}")
        if self.by_cgroups:
            parts.append(f"by {self.cgroups_hooks} on {few(self.by_cgroups)}")
        return "jobs get their GPUs " + (", and ".join(parts) or "from no hook")


def gpu_givers(site: Site, config: Optional[Config]) -> GpuGivers:
    by_this_hook = []
    for host in site.hosts:
        settings = site.footprint(config).on(host).settings
        if settings.gpu.assign and settings.is_active():
            by_this_hook.append(host.name)
    by_cgroups = [host.name for host in site.hosts if site.cgroups_gives_gpus(host)]
    names = []
    for cgroups in site.cgroups_hooks:
        if any(cgroups.on(host).finds_gpus() for host in site.hosts):
            names.append(cgroups.name)
    return GpuGivers(by_this_hook, by_cgroups, " or ".join(names))
