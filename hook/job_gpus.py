"""The optional host hook: a job's GPU compute mode and MPS daemon. Other jobs load nothing."""

import os

import pbs

event = pbs.event()
private = globals()["PRIVATE"]  # The bundle has set it to mom_priv.
records = f"{private}/res_discovery/jobs/{pbs.get_local_nodename()}"


def has_work() -> bool:
    if event.type in (pbs.EXECHOST_STARTUP, pbs.EXECHOST_PERIODIC):
        return os.path.isdir(records) and any(n.endswith(".job") for n in os.listdir(records))
    ends = (pbs.EXECJOB_EPILOGUE, pbs.EXECJOB_END, pbs.EXECJOB_ABORT)
    if event.type in (*ends, pbs.EXECJOB_POSTSUSPEND, pbs.EXECJOB_PRERESUME):
        return os.path.exists(f"{records}/{event.job.id}.job")
    if event.type in (pbs.EXECJOB_BEGIN, pbs.EXECJOB_LAUNCH):
        asked = event.job.Resource_List
        return any(getattr(asked, name, None) for name in ("gpu_cmode", "gpu_mps"))
    return False


if has_work():
    try:
        from res_discovery.jobs import gpus

        gpus.run(pbs)
    except Exception as fault:
        pbs.logmsg(pbs.LOG_ERROR, f"res_discovery_gpu: {fault!a}")
        if event.type in (pbs.EXECJOB_BEGIN, pbs.EXECJOB_LAUNCH):
            event.reject(f"res_discovery_gpu: {fault!a}")
event.accept()
