"""Runs the site's `mom_priv/epilogue`, which PBS no longer does once any hook has that event.

It gets what PBS would give it: ten arguments, the job's output files, and `$prologalarm` seconds.
"""

import os
import pwd
import signal
import stat
import subprocess
from typing import Any, List

from ..model.resources import EPILOGUE_SECONDS
from ..pbs import hook_files, paths
from ..system import processes
from ..system.text import printable, whole_number
from . import owner

USUAL_SECONDS = 30
# PBS requeues a job that has a checkpoint if its epilogue ends with this status.
_REQUEUE = 2
_APPENDING = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK


def run(pbs: Any) -> None:
    job, mom_priv = pbs.event().job, paths.mom_priv(pbs.pbs_conf)
    script = paths.epilogue(mom_priv)
    if not job.in_ms_mom() or not os.path.exists(script):
        return
    if hook_files.others_with("execjob_epilogue", mom_priv):
        return  # PBS would not run it without our hook either, and that other hook may.
    try:
        _require_roots_alone(script)
        status = _run_script(script, job, _seconds(mom_priv))
    except (OSError, subprocess.SubprocessError) as error:
        _log(pbs, f"the epilogue failed: {error}")
        return
    if status:
        _log(pbs, f"the epilogue ended with status {status}")
    if status == _REQUEUE and job.is_checkpointed():
        job.rerun()


def _log(pbs: Any, line: str) -> None:
    pbs.logmsg(pbs.LOG_WARNING, printable(f"res_discovery_gpu: {pbs.event().job.id}: {line}"))


def _require_roots_alone(script: str) -> None:
    status = os.stat(script)
    is_a_program = stat.S_ISREG(status.st_mode) and status.st_mode & 0o500 == 0o500
    if status.st_uid != os.geteuid() or status.st_mode & 0o022 or not is_a_program:
        raise PermissionError(f"{script} must be a program that only root can change")


def _seconds(mom_priv: str) -> int:
    seconds = USUAL_SECONDS
    try:
        with open(mom_priv + "/config", encoding="utf-8", errors="replace") as config:
            for line in config:
                words = line.split()
                if len(words) > 1 and words[0].lower() == "$prologalarm":
                    seconds = whole_number(words[1]) or seconds
    except FileNotFoundError:
        pass
    return min(seconds, EPILOGUE_SECONDS)


def _run_script(script: str, job: Any, seconds: int) -> int:
    home = pwd.getpwnam(str(job.euser)).pw_dir
    variables = dict(os.environ, PBS_JOBDIR=home)
    variables.pop("PBS_HOOK_CONFIG_FILE", None)
    uid, gid = owner.ids(str(job.euser), str(job.egroup))
    folder = home
    if str(job.sandbox).upper() == "PRIVATE":
        folder = str(job.jobdir)
    outputs = _output_paths(job)

    def prepare_child() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # It would inherit those that PBS blocks.
        _redirect_as_owner(outputs, str(job.euser), uid, gid)
        try:
            os.chdir(folder)
        except OSError:
            os.chdir("/")

    process = subprocess.Popen(
        [os.fsencode(script), *_arguments(job)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=variables,
        start_new_session=True,
        preexec_fn=prepare_child,
    )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"it did not finish in {seconds} s") from None
    finally:
        processes.kill(-process.pid)


def _output_paths(job: Any) -> List[bytes]:
    """Return where the script's output and its errors go."""
    if job.interactive:
        return []
    output, errors = str(job.stdout_file()).encode(), str(job.stderr_file()).encode()
    joined = {"oe": [output, output], "eo": [errors, errors]}
    return joined.get(str(job.Join_Path), [output, errors])


def _redirect_as_owner(paths: List[bytes], user: str, uid: int, gid: int) -> None:
    """The owner chooses those paths, so root must not open them."""
    own_uid, own_gid, own_groups = os.geteuid(), os.getegid(), os.getgroups()
    is_another_user = uid != own_uid
    if is_another_user:
        os.initgroups(user, gid)
        os.setegid(gid)
        os.seteuid(uid)
    for descriptor, path in enumerate(paths, start=1):
        try:
            os.dup2(os.open(path, _APPENDING), descriptor)
        except OSError:  # The script runs all the same, as it does under PBS.
            continue
    if is_another_user:
        os.seteuid(own_uid)
        os.setegid(own_gid)
        os.setgroups(own_groups)


def _arguments(job: Any) -> List[bytes]:
    texts = [
        job.id,
        job.euser,
        job.egroup,
        job.Job_Name,
        job.session_id or 0,
        _listed(job.Resource_List),
        _listed(job.resources_used),
        job.queue,
        job.Account_Name or "null",
        job.Exit_status,
    ]
    return [str(text).encode() for text in texts]


def _listed(resources: Any) -> str:
    names = [name for name in resources.keys() if resources[name] is not None]  # noqa: SIM118
    return ",".join(f"{name}={resources[name]}" for name in names)
