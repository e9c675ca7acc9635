"""The optional host hook: a job's own GPUs, their mode, MPS and usage. Other jobs load nothing."""

import gc
import os
import sys

import pbs

# A job's substates. OpenPBS 20 has no names for them.
PRERUN, RUNNING, EXITING = 41, 42, 50
# After a launch hook, PBS logs the task's environment and arguments in this class of events.
DEBUG2_EVENTS = 0x100

event = pbs.event()
# The bundle has set these: mom_priv, and what `install` knew.
mom_priv = globals()["PRIVATE"]
site = globals().get("SITE") or {}
records = f"{mom_priv}/res_discovery/jobs/{pbs.get_local_nodename()}"


def wants_a_mode_or_mps() -> bool:
    return any(getattr(event.job.Resource_List, name, None) for name in ("gpu_cmode", "gpu_mps"))


def has_gpus() -> bool:
    """Say whether the job has GPUs on any of its hosts."""
    counters = ["ngpus", *site.get("pools", ())]
    terms = str(event.job.exec_vnode).lower().replace(")", ":").replace("+", ":").split(":")
    for term in terms:
        name, _, amount = term.partition("=")
        if name in counters and amount.strip("0"):
            return True
    return False


def wants_gpus() -> bool:
    """Say whether the job must not start without this hook."""
    if site.get("assigns_gpus") and has_gpus():
        return True
    return wants_a_mode_or_mps()


def substate() -> int:
    """Return it at a launch. OpenPBS 20 gives none, but only a job that has run has a session."""
    if event.job.substate:
        return int(event.job.substate)
    return RUNNING if event.job.session_id else PRERUN


def has_work() -> bool:
    """Say whether this event is worth loading the package."""
    if event.type == pbs.PERIODIC:  # It is the server that runs us.
        return False
    if event.type == pbs.EXECJOB_BEGIN:
        return has_work_at_begin()
    suffixes = [".job"]
    if site.get("usage") and event.type != pbs.EXECJOB_LAUNCH:
        suffixes.append(".usage")
    if event.type in (pbs.EXECHOST_STARTUP, pbs.EXECHOST_PERIODIC):
        names = os.listdir(records) if os.path.isdir(records) else []
        return any(name.endswith(tuple(suffixes)) for name in names)
    if any(os.path.exists(f"{records}/{event.job.id}{suffix}") for suffix in suffixes):
        return True
    return event.type in (pbs.EXECJOB_LAUNCH, pbs.EXECJOB_ABORT) and wants_gpus()


def has_work_at_begin() -> bool:
    # PBS begins a job again after a checkpoint, even a failed one. A refusal would end it.
    if event.job.is_checkpointed() or event.job.substate == RUNNING:
        return False
    if site.get("assigns_gpus") or wants_a_mode_or_mps():
        return True
    return bool(site.get("usage")) and has_gpus()


def is_first_task() -> bool:
    return bool(event.job.in_ms_mom() and substate() == PRERUN)


def stop_the_job(reason: str) -> None:
    """Requeue the job after a fault of ours. The package may not load, so this does without it."""
    if event.type == pbs.EXECJOB_BEGIN and event.job.in_ms_mom():
        event.job.run_count = max(int(event.job.run_count or 1) - 1, 0)
    elif event.type == pbs.EXECJOB_LAUNCH and is_first_task():
        event.job.rerun()  # Or else PBS would delete it.
    event.reject(reason)


def keep_the_task_out_of_the_log() -> None:
    """Stop this process from writing it to the MoM's log as it ends. Any user can read that."""
    try:
        import ctypes

        mask = ctypes.POINTER(ctypes.c_long).in_dll(ctypes.pythonapi, "log_event_mask")
        mask.contents.value &= ~DEBUG2_EVENTS
    except (ImportError, ValueError):
        for descriptor in os.listdir("/proc/self/fd"):
            if "/mom_logs/" in os.path.realpath(f"/proc/self/fd/{descriptor}"):
                os.dup2(os.open(os.devnull, os.O_WRONLY), int(descriptor))


def run_the_sites_epilogue() -> None:
    try:
        from res_discovery.gpu_jobs import epilogue

        epilogue.run(pbs)
    except Exception as fault:
        pbs.logmsg(pbs.LOG_ERROR, f"res_discovery_gpu: the epilogue has not run: {fault!a}")


def act() -> None:
    is_bypassed = False
    # With no `progname`, PBS could not decode the job's own text, and ignores this hook's answer.
    if event.type == pbs.EXECJOB_LAUNCH and hasattr(event, "progname"):
        from res_discovery.gpu_jobs import task_text

        is_bypassed = task_text.needs_a_bypass(event, mom_priv, is_first_task())
    if has_work():
        from res_discovery.gpu_jobs import events

        events.handle(pbs, site.get("usage", ()), can_set_variables=not is_bypassed)
    if is_bypassed:
        os._exit(0)  # With no answer from its hook, PBS starts the task with its own text.


gc.disable()  # The process ends with the run, so collecting would only cost time.
try:
    if event.type == pbs.EXECJOB_LAUNCH and substate() >= EXITING:
        event.reject("res-discovery: the job has ended")  # PBS may ask even so, with no fence left.
    act()
except Exception as fault:
    pbs.logmsg(pbs.LOG_ERROR, f"res_discovery_gpu: {fault!a}")
    # A job with GPUs must not run on those of others. Any other job runs.
    starts = (pbs.EXECJOB_BEGIN, pbs.EXECJOB_LAUNCH, pbs.EXECJOB_PRERESUME)
    if event.type in starts and wants_gpus():
        stop_the_job(f"res_discovery_gpu: {fault!a}")
finally:
    if event.type == pbs.EXECJOB_EPILOGUE and os.path.exists(f"{mom_priv}/epilogue"):
        run_the_sites_epilogue()
    if event.type == pbs.EXECJOB_LAUNCH:
        keep_the_task_out_of_the_log()
if sys.version_info[:2] != (3, 6):  # That has no `freeze`.
    gc.freeze()
event.accept()
