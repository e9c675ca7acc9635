"""The program of each job in the churn test. It writes down what it really has, and when.

task.py job SECONDS [TASKS] [leave]    a job's script; TASKS more run through pbsdsh
task.py task SECONDS RUN [TEXT...]     one of those
"""

import os
import signal
import sys
import time

CARDS, TICK = 8, 0.05
# PBS would damage each of these arguments on its way through a launch hook.
AWKWARD = ["one\ntwo", " spaced ", "\udce9"]
job, host = os.environ["PBS_JOBID"], os.uname().nodename
diary = os.open(os.path.expanduser("~/diary"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
resumptions = []
signal.signal(signal.SIGCONT, lambda *_: resumptions.append(1))


def can_open(card):
    """No driver is behind these files, so one that the fence lets through gives ENXIO."""
    try:
        os.close(os.open(f"/dev/nvidia{card}", os.O_RDONLY))
    except OSError as error:
        return not isinstance(error, (PermissionError, FileNotFoundError))
    return True


def note(run, what, **more):
    entry = dict(job=job, run=run, host=host, what=what, time=time.monotonic(), **more)
    os.write(diary, repr(entry).encode() + b"\n")


def mode(card):
    path = f"{os.environ['STANDIN_NVML']}/mode.{card}"
    return int(open(path).read() or 0) if os.path.exists(path) else 0  # noqa: SIM115


def work(run, seconds):
    cards = list(filter(can_open, range(CARDS)))
    variables = {k: text for k, text in os.environ.items() if k.startswith("CUDA_")}
    note(
        run,
        "start",
        cards=cards,
        modes=list(map(mode, cards)),
        variables=variables,
        is_awkward=len(sys.argv) > 4 and sys.argv[1] == "task",
        is_first=os.environ["PBS_NODENUM"] == "0",
    )
    for _ in range(round(seconds / TICK)):
        before, since = len(resumptions), time.monotonic()
        time.sleep(TICK)
        until = time.monotonic()
        if cards and len(resumptions) == before:
            note(run, "used", cards=cards, span=(since, until))


def main(role, seconds, *rest):
    if role == "task":
        work(rest[0], float(seconds))
        if list(rest[1:]) in ([], AWKWARD):
            note(rest[0], "task done")
        return
    run = os.urandom(4).hex()
    if rest and rest[0] != "0":
        command = [sys.executable, "-IS", __file__, "task", seconds, run]
        if os.environ.get("AWKWARD"):
            command += AWKWARD
        os.spawnv(os.P_WAIT, os.environ["PBSDSH"], ["pbsdsh", "--", *command])
    else:
        work(run, float(seconds))
    note(run, "done")
    if "leave" in rest and os.fork() == 0:  # Out of PBS's reach, so only the fence can end it.
        os.setsid()
        os.closerange(0, 3)
        work(run, 3600)


if __name__ == "__main__":
    main(*sys.argv[1:])
