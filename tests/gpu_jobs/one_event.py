"""Runs the job hook for one event in a new process, and prints the modules that it has loaded.

one_event.py PBS_HOME EVENT CHUNK [NAME=VALUE...]

It imports nothing slow itself, so it has a smaller double of PBS than the other tests.
"""

import os
import sys

PROJECT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
EVENTS = """PERIODIC EXECHOST_STARTUP EXECHOST_PERIODIC EXECJOB_BEGIN EXECJOB_LAUNCH EXECJOB_ATTACH
    EXECJOB_POSTSUSPEND EXECJOB_PRERESUME EXECJOB_EPILOGUE EXECJOB_END EXECJOB_ABORT"""


class Object:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def execute(path, **names):
    with open(f"{PROJECT}/{path}") as file:
        exec(file.read(), names)
    return names


def main(home, kind, chunk, *requests):
    execute("tests/machine.py", __name__="machine", __file__=f"{PROJECT}/tests/machine.py")[
        "hide"
    ]()
    job = Object(
        id="1.head",
        euser="root",
        egroup="root",
        exec_vnode=f"(node1:{chunk})",
        exec_host2="node1:15002/0",
        Resource_List=Object(**dict(request.split("=") for request in requests)),
        run_version=1,
        substate=41,
        in_ms_mom=lambda: True,
        is_checkpointed=lambda: False,
    )
    event = Object(type=kind, job=job, env={}, progname="sh", argv=["sh"], job_list={job.id: job})
    event.accept = lambda: print(*sys.modules)
    event.reject = sys.exit
    sys.modules["pbs"] = Object(
        event=lambda: event,
        pbs_conf={"PBS_HOME": home},
        get_local_nodename=lambda: "node1",
        logmsg=lambda level, line: level == "error" and sys.exit(line),
        LOG_ERROR="error",
        LOG_WARNING="warning",
        JOB_SUBSTATE_RUNNING=42,
        **{name: name for name in EVENTS.split()},
    )
    sys.path.insert(0, PROJECT)
    execute("hook/job_gpus.py", PRIVATE=home + "/mom_priv", SITE={"assigns_gpus": True})


if __name__ == "__main__":
    main(*sys.argv[1:])
