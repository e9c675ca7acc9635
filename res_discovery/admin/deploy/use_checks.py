"""`doctor`'s note of the resources that the scheduler reads in each cycle, and nobody asks for."""

import json
import re
from typing import Iterator, List

from ...health.keys import EXPECT
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED
from ...model.resources import ERRORS
from ...pbs import sched_config, workload
from ...pbs.workload import Demand
from ...probes.custom import SOURCES
from ...probes.gpu.keys import POOLS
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
        text = sched_config.remove(scheduler.text or "", now.config.resources())
        asked.update(re.findall(r"[\w-]+", re.sub("#.*", "", text).lower()))
    resources = now.config.resources()
    # Of the site's own, one that a condition reads must stay in the config.
    read = {k for source in now.config.shared[SOURCES].values() for k in source.get("inputs", ())}
    read.update(name for _, expected in now.config.rules[EXPECT.setting] for name in expected)
    asked.update(name.lower() for name in read & now.config.shared[SOURCES].keys())
    pools = now.config.shared[POOLS]
    asked.update(name.lower() for pool in pools.values() for name in pool["inputs"])
    asked.update(name.lower() for name in (*pools, now.names.to_server("gpu_count")) if pools)
    idle = [name for name in resources if name.lower() not in asked]
    idle = [name for name in idle if resources[name].origin not in _ALWAYS_USED]
    if not idle:
        yield Check("unused", OK, "some job, default or group uses each resource")
        return
    kept = [each.origin for k, each in resources.items() if each.origin and k not in idle]
    line = f'"publish": {json.dumps([k for k in kept if k not in (ERRORS, GPU_DEGRADED, "ngpus")])}'
    fix = []
    if any(resources[name].origin for name in idle):
        fix.append(f"# to spare the scheduler, put this in the config and install it: {line}")
    own = [name for name in idle if not resources[name].origin]
    fix += [f'# you can take {", ".join(own)} out of "custom"'] if own else []
    users = f"no default or group, and none of the server's {count(jobs, 'job')},"
    yield Check("unused", OK, f"{users} uses {', '.join(idle)}", fix)


def _finished_jobs_with_a_request(demands: List[Demand], now: Situation) -> int:
    resources = now.config.resources().items()
    ours = {name.lower() for name, each in resources if each.origin not in _ALWAYS_USED}
    return len({each.owner for each in demands if each.state == "F" and each.resource in ours})
