"""The submit hook and the optional GPU hooks, as `install` wants them."""

import math
from typing import Dict, List

from ...bundle import builder
from ...config.file import Config
from ...model.resources import EPILOGUE_SECONDS
from ...model.site_facts import SiteFacts
from ...pbs.cgroups_config import USUAL_NAME
from ...pbs.server import Listing
from . import cgroups_hook, gpu_usage
from .backup import Backup
from .hooks import GPU_END, GPU_START, JOB_HOOKS, SUBMIT, Hook

ALL, SUBMIT_ONLY = "all", "submit"
_SUBMITS = "queuejob,modifyjob,movejob,resvsub"
# The submit hook comes after the site's own, so that it sees the GPUs that those add.
_LAST = "1000"
_CGROUPS_ORDER = 100
_SPARE_SECONDS = 20
# In the worst case, a run waits for a lock and for the driver three times.
_TIMEOUTS_A_RUN = 4
# To assign GPUs, it asks the driver once more, and may first clean up after other jobs.
_TIMEOUTS_TO_ASSIGN = 3


def installed(live: Dict[str, Hook]) -> str:
    """ALL, SUBMIT_ONLY, or empty for none."""
    ours = {name for name in JOB_HOOKS if name in live and live[name].is_ours()}
    if ours - {SUBMIT}:
        return ALL
    return SUBMIT_ONLY if ours else ""


def chosen(live: Dict[str, Hook], backup: Backup) -> str:
    """Gives what an `install` with neither option wants: the submit hook, unless it was refused."""
    return installed(live) or ("" if backup.without_job_hooks else SUBMIT_ONLY)


def wanted(
    config: Config,
    live: Dict[str, Hook],
    discovery: Hook,
    which: str,
    defined: Listing,
    host_resources: List[str],
) -> Dict[str, Hook]:
    """GPUs are prepared after pbs_cgroups has chosen them, and released before it kills the job."""
    common = {"user": "pbsadmin", "fail_action": "none", "enabled": "true"}
    site = builder.read_site(discovery.script)._replace(server_has={}, installation="")
    site = site._replace(host_resources=sorted(host_resources))
    submit = Hook(
        {**common, "event": _SUBMITS, "order": _LAST},
        builder.script("submit_hook", "server", site),
        b"",
    )
    if which == SUBMIT_ONLY:
        return {SUBMIT: submit}
    enabled = [each.hook for each in cgroups_hook.find_all(live)]
    cgroups = enabled or [live.get(USUAL_NAME, Hook({}, b"", b""))]
    orders = [hook.number("order") or _CGROUPS_ORDER for hook in cgroups]
    ends = "execjob_end,execjob_abort,execjob_postsuspend,exechost_startup,exechost_periodic"
    # pbs_cgroups kills a job at its epilogue, and PBS takes a job's last figures there.
    is_taken = any("execjob_epilogue" in hook.attributes["event"] for hook in enabled)
    has_epilogue = is_taken or config.shared.gpu.usage
    assigns = config.shared.gpu.assign
    timeouts = _TIMEOUTS_A_RUN + (_TIMEOUTS_TO_ASSIGN if assigns else 0) + config.shared.gpu.usage
    alarm = timeouts * math.ceil(config.shared.timeout) + _SPARE_SECONDS
    on_hosts = {**common, "alarm": str(alarm)}
    starts = "execjob_begin,execjob_launch,execjob_preresume"
    if assigns:
        starts += ",execjob_attach"
    first, last = str(max(min(orders) - 10, 1)), str(min(max(orders) + 10, 1000))
    start = {"event": starts, "order": last}
    end = {"event": ends, "order": first, "freq": discovery.attributes["freq"]}
    if has_epilogue:
        end["event"] = "execjob_epilogue," + ends
        end["alarm"] = str(alarm + EPILOGUE_SECONDS)
    pools, usage = (
        list(map(str.lower, config.shared.gpu.pools)),
        gpu_usage.names(config, live, defined),
    )
    facts = SiteFacts(assigns_gpus=assigns, pools=pools, usage=usage)
    host_script = builder.script("job_gpus_hook", site=facts)
    return {
        SUBMIT: submit,
        GPU_END: Hook({**on_hosts, **end}, host_script, b""),
        GPU_START: Hook({**on_hosts, **start}, host_script, b""),
    }
