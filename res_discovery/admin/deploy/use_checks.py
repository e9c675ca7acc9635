"""`doctor`'s note of the resources that the scheduler reads in each cycle, and nobody asks for."""

import json
import re
from typing import Iterator, List

from ...config.schema import Settings
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ...model.resources import CUSTOM, ERRORS
from ...pbs import sched_config, workload
from ...pbs.workload import Demand
from ..wording import count
from .situation import OK, Check, Situation

# The server answers nobody else while it lists its jobs.
_MOST_JOBS = 50_000
# Until this many jobs have asked for our resources, nothing shows which of them users want.
_FEWEST_JOBS = 100
_TOO_EARLY = f"not checked, as fewer than {_FEWEST_JOBS} jobs in the history ask for any of them"
# Commands and hooks of ours read these, and PBS gives jobs `ngpus`.
_ALWAYS_USED = (ERRORS, FAULTS, DEGRADED, GPU_DEGRADED, "ngpus")


def unused(now: Situation) -> Iterator[Check]:
    if not now.in_force or now.in_force.shared.log_only:
        return
    jobs = workload.job_count()
    if jobs > _MOST_JOBS:
        yield Check("unused", OK, f"not checked, as the server has over {_MOST_JOBS:,} jobs")
        return
    demands = workload.with_history()
    if _finished_jobs_with_a_request(demands, now) < _FEWEST_JOBS:
        yield Check("unused", OK, _TOO_EARLY)
        return
    asked = {demand.resource for demand in demands}
    for scheduler in now.schedulers:  # As in node_sort_key.
        text = sched_config.remove(scheduler.text or "", now.config.published())
        asked.update(re.findall(r"[\w-]+", re.sub("#.*", "", text).lower()))
    resources = now.config.published()
    # Of the site's own, one that a condition reads must stay in the config.
    settings = now.config.shared
    read = {k for source in settings.custom.values() if source.rules for k in source.rules.inputs}
    read.update(name for _, expected in now.config.by_host(Settings.expect) for name in expected)
    asked.update(name.lower() for name in settings.custom if CUSTOM + name in read)
    pools = settings.gpu.pools
    asked.update(settings.names.name_of(k).lower() for pool in pools.values() for k in pool.inputs)
    asked.update(name.lower() for name in (*pools, now.names.name_of("gpu_count")) if pools)
    idle = [name for name in resources if name.lower() not in asked]
    idle = [name for name in idle if resources[name].id not in _ALWAYS_USED]
    if not idle:
        yield Check("unused", OK, "some job, default or group uses each resource")
        return
    kept = [each.id for k, each in resources.items() if not each.is_sites_own() and k not in idle]
    line = f'"publish": {json.dumps([k for k in kept if k not in (ERRORS, GPU_DEGRADED, "ngpus")])}'
    fix = []
    if any(not resources[name].is_sites_own() for name in idle):
        fix.append(f"# to spare the scheduler, put this in the config and install it: {line}")
    own = [name for name in idle if resources[name].is_sites_own()]
    fix += [f'# you can take {", ".join(own)} out of "custom"'] if own else []
    users = f"no default or group, and none of the server's {count(jobs, 'job')},"
    yield Check("unused", OK, f"{users} uses {', '.join(idle)}", fix)


def _finished_jobs_with_a_request(demands: List[Demand], now: Situation) -> int:
    resources = now.config.published().items()
    ours = {name.lower() for name, each in resources if each.id not in _ALWAYS_USED}
    return len({each.owner for each in demands if each.state == "F" and each.resource in ours})
