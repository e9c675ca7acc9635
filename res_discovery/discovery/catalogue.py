"""The catalogue lists every probe, and every resource that the hook can publish."""

from ..health import judge
from ..model.resources import ERRORS, FACTS, NGPUS, Resource
from ..model.values import ARRAY, LONG, STRING
from ..probes import cgroups, containers, cpu, cpu_model, gpu, network, os, pbs_server, place, spec
from ..system.hints import Dict, Sequence

# The modules that have a PROBE. A new one is listed here.
_QUICK = (cgroups, cpu, cpu_model, os, containers, spec, pbs_server, network, place)
# These wait for a driver. They run last, so that they hold up no others.
_SLOW = (gpu,)

PROBES = {module.PROBE.name: module.PROBE for module in _QUICK + _SLOW}
# By id, in the order in which they are shown.
CATALOGUE: Dict[str, Resource] = {}


def _add(probe: str, resources: Sequence[Resource]) -> None:
    for resource in resources:
        CATALOGUE[resource.name] = resource._replace(probe=probe, id=resource.name)


for _module in _QUICK:
    _add(_module.PROBE.name, _module.PROBE.resources)
_add(judge.NAME, judge.RESOURCES)
for _module in _SLOW:
    _add(_module.PROBE.name, _module.PROBE.resources)
_add("", [Resource(ERRORS, ARRAY, meaning="probes that failed in the last run")])
_add("", [Resource(FACTS, STRING, meaning="the values that `publish` leaves out", is_new=True)])

# It is PBS's own, and is published only on request. Jobs use it up, so its flags differ.
NGPUS_RESOURCE = Resource(
    NGPUS, LONG, "gpu", "GPUs that jobs can be given", "nh", NGPUS, follows=("gpu_count", int)
)
# For each resource that is made from another: that one's id, and how.
DERIVED = {
    resource.id: resource.follows
    for resource in (*CATALOGUE.values(), NGPUS_RESOURCE)
    if resource.follows
}
