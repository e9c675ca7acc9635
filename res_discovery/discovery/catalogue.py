"""The catalogue lists every probe, and every resource that the probes find."""

from ..model.key import Key
from ..model.resources import ERRORS, Resource
from ..model.values import ARRAY, LONG
from ..probes import (
    Probe,
    cgroups,
    cpu,
    cpu_model,
    custom,
    fence,
    gpu,
    health,
    network,
    os,
    pbs_server,
    place,
    pools,
    singularity,
    spec,
)
from ..system.hints import Dict

_SUBJECTS = (cgroups, cpu, cpu_model, os, singularity, spec, pbs_server, network, place, health)
# These wait for a driver or a program. They run last, so that they hold up no others.
_SLOW = (pools, gpu, fence, custom)
PROBES: Dict[str, Probe] = {subject.PROBE.name: subject.PROBE for subject in _SUBJECTS + _SLOW}

CATALOGUE = {
    resource.name: resource._replace(probe=probe.name, origin=resource.name)
    for probe in PROBES.values()
    for resource in probe.resources
}
CATALOGUE[ERRORS] = Resource(ERRORS, ARRAY, "", "probes that failed in the last run", origin=ERRORS)

# Published only on request. Jobs use it up, so its flags differ.
SET_NGPUS = Key("gpu.set_ngpus", lambda field: field.flag(), default=False, setting="set_ngpus")
NGPUS = Resource(
    "ngpus", LONG, "gpu", "GPUs that jobs can be given", "nh", "ngpus", follows=("gpu_count", int)
)

DERIVED = {each.name: each.follows for each in (*CATALOGUE.values(), NGPUS) if each.follows}


def probe_named(name: str) -> Probe:
    """Returns the probe that runs under this name, such as `custom` for `custom.rack`."""
    return PROBES[name.partition(".")[0]]
