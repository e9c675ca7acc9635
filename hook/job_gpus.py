"""The optional host hook: a job's own GPUs, their compute mode and MPS. Other jobs load nothing."""

import os

import pbs

event = pbs.event()
# The bundle has set these: mom_priv, and what `install` knew.
private, site = globals()["PRIVATE"], globals().get("SITE") or {}
records = f"{private}/res_discovery/jobs/{pbs.get_local_nodename()}"
STARTS = (pbs.EXECJOB_BEGIN, pbs.EXECJOB_LAUNCH)


def wants_a_mode_or_mps() -> bool:
    return any(getattr(event.job.Resource_List, name, None) for name in ("gpu_cmode", "gpu_mps"))


def has_work() -> bool:
    if event.type in (pbs.EXECHOST_STARTUP, pbs.EXECHOST_PERIODIC):
        return os.path.isdir(records) and any(n.endswith(".job") for n in os.listdir(records))
    if event.type == pbs.PERIODIC:
        return False
    if event.type == pbs.EXECJOB_BEGIN:
        return bool(site.get("assigns_gpus")) or wants_a_mode_or_mps()
    has_a_record = os.path.exists(f"{records}/{event.job.id}.job")
    return has_a_record or (event.type == pbs.EXECJOB_LAUNCH and wants_a_mode_or_mps())


if has_work():
    try:
        from res_discovery.jobs import gpus

        gpus.run(pbs)
    except Exception as fault:
        pbs.logmsg(pbs.LOG_ERROR, f"res_discovery_gpu: {fault!a}")
        if event.type == pbs.EXECJOB_PRERESUME:  # Its GPUs may still be lent.
            event.reject(f"res_discovery_gpu: {fault!a}")
        # A job that uses no GPU is not made to pay for it, and any other tries again.
        if event.type in STARTS and (
            wants_a_mode_or_mps() or "ngpus=" in str(event.job.exec_vnode)
        ):
            event.job.rerun()
            event.reject(f"res_discovery_gpu: {fault!a}")
event.accept()
