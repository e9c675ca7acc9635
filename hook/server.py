"""The server's periodic hook: has changed values saved, and keeps our names in `sched_config`."""

import pbs

if pbs.event().type == pbs.PERIODIC:
    try:
        from res_discovery.server import periodic

        periodic.run(pbs, globals()["SITE"])  # The bundle has set it.
    except Exception as fault:
        pbs.logmsg(pbs.LOG_ERROR, f"res_discovery_server: {fault!a}")
pbs.event().accept()
