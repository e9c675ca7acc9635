"""The submit hook: moves misplaced requests, and refuses those that can never match."""

import pbs

if pbs.event().type in (pbs.QUEUEJOB, pbs.MODIFYJOB, pbs.MOVEJOB, pbs.RESVSUB):
    try:
        from res_discovery.server import submit

        submit.run(pbs, globals().get("SITE"))  # A bundle has it.
    except Exception as fault:  # No fault of ours may cost anyone a job.
        pbs.logmsg(pbs.LOG_ERROR, f"res_discovery_submit: {fault!a}")
pbs.event().accept()
