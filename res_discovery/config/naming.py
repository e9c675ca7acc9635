"""Checks who owns each resource's name: PBS, this hook, or the site."""

import re
from typing import Dict, Set

from ..discovery.catalogue import CATALOGUE
from ..model.conditions import RuleSet
from ..model.resources import ERRORS, FACTS, MEASURED
from ..model.values import BOOLEAN
from . import custom, readers
from .field import Field
from .schema import GpuSettings, Settings

# Owned by PBS, by pbs_cgroups or by our other hooks.
RESERVED_NAMES = """
    accelerator accelerator_group accelerator_memory accelerator_model aoe arch cgswap cpupercent
    cput discovery_install discovery_match discovery_names discovery_stamp discovery_unsaved energy
    eoe exec_vnode file gpu_cmode gpu_mps hbmem host hpm hpmem max_walltime mem min_walltime
    mpiprocs naccelerators nchunk ncpus ngpus nice nmics nodect nodemask nodes ompthreads partition
    pcap_accelerator pcap_node pcput pe_mask pgov place pmem preempt_targets pstate pvmem resc
    select site soft_walltime software ssinodes start_time vmem vnode vntype walltime
"""
_THIS_HOOK = "this hook"


def read(top: Field) -> None:
    """Check the names that the file gives, and put them in the context of its fields."""
    sources = custom.read_without_rules(top["custom"])
    rename = readers.new_names(top["rename"])
    pools = top.at(GpuSettings.pools.path).entries()
    owners = _owners_after_renaming(rename, top)
    for name in sources:
        _claim(name, top["custom"][name], owners)
    for name, entry in pools.items():
        _claim(name, entry, owners)

    settings = Settings().with_value(Settings.custom, sources).with_value(Settings.rename, rename)
    settings = settings.with_value(GpuSettings.pools, dict.fromkeys(pools, RuleSet(BOOLEAN)))
    top.context.names = settings.names
    # A resource that is renamed can still be called by its first name, if no other has taken that.
    for resource in settings.names.by_id.values():
        if not resource.is_sites_own() and resource.id not in MEASURED:
            top.context.resources[resource.id] = resource
    top.context.resources.update(settings.names.by_name)


def _owners_after_renaming(rename: Dict[str, str], top: Field) -> Dict[str, str]:
    """Return the owner of each name that the site's own resources cannot have."""
    if rename.get(ERRORS, ERRORS) != ERRORS:
        raise top["rename"][ERRORS].error("it keeps its name, as it reports an invalid config")
    if rename.get(FACTS, FACTS) != FACTS:
        raise top["rename"][FACTS].error("it keeps its name, by which every command finds it")
    owners = dict.fromkeys(RESERVED_NAMES.split(), "PBS or one of its hooks")
    for name, resource in CATALOGUE.items():
        # A site may have been using a new name already, and may go on with that.
        if not resource.is_new or rename.get(name) == name:
            owners[name] = _THIS_HOOK
    moved = {old: new for old, new in rename.items() if new != old}
    for old, new in moved.items():
        _claim(new, top["rename"][old], owners)
    for name in moved.keys() | (_unpublished(top) - rename.keys()):
        if owners.get(name) == _THIS_HOOK:
            del owners[name]
    return owners


def _unpublished(top: Field) -> Set[str]:
    names = {item.text() for item in top["disable"].items()}
    if top["publish"].value is not None:
        names |= CATALOGUE.keys() - {item.text() for item in top["publish"].items()}
    return names - {ERRORS}


def _claim(name: str, field: Field, owners: Dict[str, str]) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise field.error("a name is a letter, then up to 63 letters, digits, _ or -")
    owner = owners.get(name.lower())  # PBS ignores case in resource names.
    if owner is None:
        owners[name.lower()] = field.path
        return
    cause = f"{owner} already owns the name {name}"
    if owner == _THIS_HOOK and name.lower() != ERRORS and field.path.startswith("custom"):
        cause += '; to take it over, leave it out of "publish", or "rename" the hook\'s'
    raise field.error(cause)
