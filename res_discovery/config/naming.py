"""Checks who owns each resource's name: PBS, this hook, or the site."""

import re
from typing import Dict, Set

from ..discovery.catalogue import CATALOGUE
from ..discovery.settings import RENAME, Settings
from ..model.field import Field
from ..model.resources import ERRORS, Resource
from ..probes.custom import SOURCES
from ..probes.gpu.keys import POOLS

# Owned by PBS, by pbs_cgroups or by our other hooks.
RESERVED_NAMES = """
    accelerator accelerator_group accelerator_memory accelerator_model aoe arch cgswap cpupercent
    cput discovery_install discovery_stamp energy eoe exec_vnode file gpu_cmode gpu_mps hbmem host
    hpm hpmem max_walltime mem min_walltime mpiprocs naccelerators nchunk ncpus ngpus nice nmics
    nodect nodemask nodes ompthreads partition pcap_accelerator pcap_node pcput pe_mask pgov place
    pmem preempt_targets pstate pvmem resc select site soft_walltime software ssinodes start_time
    vmem vnode vntype walltime
"""
_THIS_HOOK = "this hook"


def read(top: Field) -> Settings:
    """Returns settings that hold only the site's own resources and its names for ours."""
    custom, rename = SOURCES.value_in(top), RENAME.value_in(top)
    if rename.get(ERRORS, ERRORS) != ERRORS:
        raise top["rename"][ERRORS].error("it keeps its name, as it reports an invalid config")
    owners = dict.fromkeys(RESERVED_NAMES.split(), "PBS or one of its hooks")
    owners.update((name, _THIS_HOOK) for name, each in CATALOGUE.items() if not each.is_new)
    moved = {origin: name for origin, name in rename.items() if name != origin}
    owners.update(dict.fromkeys(rename.keys() - moved.keys(), _THIS_HOOK))
    for origin, name in moved.items():
        _claim(name, top["rename"][origin], owners)
    for origin in (*moved, *_unpublished(top) - rename.keys()):  # A custom one may take its name.
        if owners.get(origin) == _THIS_HOOK:
            del owners[origin]
    for name in custom:
        _claim(name, top["custom"][name], owners)
    pools = top.at(POOLS.path).entries()
    for name, entry in pools.items():
        _claim(name, entry, owners)
    kept = [name for name, each in CATALOGUE.items() if each.is_new and name in owners]
    return Settings(custom=custom, rename=rename, kept=kept, gpu_pools={k: {} for k in pools})


def _unpublished(top: Field) -> Set[str]:
    listed, disabled = ({item.text() for item in top[k].items()} for k in ("publish", "disable"))
    unlisted = set() if top["publish"].value is None else CATALOGUE.keys() - listed
    return (unlisted | disabled) - {ERRORS}


def _claim(name: str, field: Field, owners: Dict[str, str]) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise field.error("a name is a letter, then up to 63 letters, digits, _ or -")
    if name.lower() in owners:  # PBS ignores case in resource names.
        owner = owners[name.lower()]
        can_move = (
            owner == _THIS_HOOK and name.lower() != ERRORS and field.path.startswith("custom")
        )
        remedy = '; to take it over, leave it out of "publish", or "rename" the hook\'s'
        raise field.error(f"{owner} already owns the name {name}{remedy if can_move else ''}")
    owners[name.lower()] = field.path


def by_any_name(settings: Settings) -> Dict[str, Resource]:
    """Returns the resources by name. A renamed one also has its first name, if that is free."""
    resources = settings.all_resources()
    return {**{each.origin: each for each in resources.values() if each.origin}, **resources}
