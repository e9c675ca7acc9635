"""The gate's server hook: logs and saves the hosts' holds, and has freed hosts used at once."""

import pbs

if pbs.event().type == pbs.PERIODIC:
    try:
        from res_discovery.server import periodic

        periodic.run(pbs, globals()["SITE"])  # The bundle has set it.
    except Exception as fault:
        pbs.logmsg(pbs.LOG_ERROR, f"res_discovery_gate: {fault!a}")
pbs.event().accept()
