"""Runs the site's `mom_priv/epilogue`, which PBS stops doing once any hook has that event.

It gets what PBS would give it: ten arguments, the job's output files, and `$prologalarm` seconds.
"""

import os
import pwd
import stat
import time

from ..model.resources import EPILOGUE_SECONDS
from ..pbs import hook_files, paths
from ..system import processes, programs
from ..system.hints import Any, List
from ..system.text import printable, whole_number
from .owner import find_owner

USUAL_SECONDS = 30
# PBS requeues a job that has a checkpoint if its epilogue ends with this status.
_REQUEUE = 2


def run(pbs: Any) -> None:
    """Run the script for the event's job, if PBS would have run it but for our hook."""
    from subprocess import SubprocessError

    job = pbs.event().job
    mom_priv = paths.mom_priv(pbs.pbs_conf)
    script = paths.epilogue(mom_priv)
    if not job.in_ms_mom() or not os.path.exists(script):
        return
    if hook_files.others_with("execjob_epilogue", mom_priv):
        return  # PBS would not run it without our hook either, and that other hook may.
    try:
        _require_safe_program(script)
        status = _run_script(script, job, _time_limit(mom_priv))
    except (OSError, SubprocessError) as error:
        _log(pbs, f"the epilogue failed: {error}")
        return
    if status:
        _log(pbs, f"the epilogue ended with status {status}")
    if status == _REQUEUE and job.is_checkpointed():
        job.rerun()


def _log(pbs: Any, line: str) -> None:
    pbs.logmsg(pbs.LOG_WARNING, printable(f"res_discovery_gpu: {pbs.event().job.id}: {line}"))


def _require_safe_program(script: str) -> None:
    status = os.stat(script)
    is_a_program = stat.S_ISREG(status.st_mode) and status.st_mode & 0o500 == 0o500
    others_can_change_it = status.st_uid != os.geteuid() or status.st_mode & 0o022
    if others_can_change_it or not is_a_program:
        raise PermissionError(f"{script} must be a program that only root can change")


def _time_limit(mom_priv: str) -> int:
    """Return the MoM's `$prologalarm`, but no more than the hook's own alarm leaves room for."""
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
    """Run the script as root, and return its exit status. What it leaves running is killed."""
    from subprocess import DEVNULL

    home = pwd.getpwnam(str(job.euser)).pw_dir
    variables = dict(os.environ, PBS_JOBDIR=home)
    variables.pop("PBS_HOOK_CONFIG_FILE", None)
    owner = find_owner(str(job.euser), str(job.egroup))
    folder = home
    if str(job.sandbox).upper() == "PRIVATE":
        folder = str(job.jobdir)
    output_paths = _output_paths(job)

    def prepare_child() -> None:
        # The owner chooses those paths, so root must not open them. Under PBS too, the script
        # runs even if they cannot be opened.
        owner.redirect_output(output_paths)
        try:
            os.chdir(folder)
        except OSError:
            os.chdir("/")

    process = programs.start(
        [script, *_arguments(job)],
        prepare_child,
        stdin=DEVNULL,
        stdout=DEVNULL,
        stderr=DEVNULL,
        env=variables,
        start_new_session=True,
    )
    try:
        return programs.wait(process, time.monotonic() + seconds).status
    except TimeoutError:
        raise TimeoutError(f"it did not finish in {seconds} s") from None
    finally:
        processes.kill(-process.pid)


def _output_paths(job: Any) -> List[bytes]:
    """Return where the script's output and its errors go."""
    if job.interactive:
        return []
    output = str(job.stdout_file()).encode()
    errors = str(job.stderr_file()).encode()
    joined = {"oe": [output, output], "eo": [errors, errors]}
    return joined.get(str(job.Join_Path), [output, errors])


def _arguments(job: Any) -> List[str]:
    values = [
        job.id,
        job.euser,
        job.egroup,
        job.Job_Name,
        job.session_id or 0,
        _resources_as_text(job.Resource_List),
        _resources_as_text(job.resources_used),
        job.queue,
        job.Account_Name or "null",
        job.Exit_status,
    ]
    return [str(value) for value in values]


def _resources_as_text(resources: Any) -> str:
    names = [name for name in resources.keys() if resources[name] is not None]  # noqa: SIM118
    return ",".join(f"{name}={resources[name]}" for name in names)
