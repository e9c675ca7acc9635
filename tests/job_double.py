"""The `pbs` module as a job's hooks see it. tests/pbs holds it against the real one."""

import itertools
import os
import re
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from res_discovery.pbs.paths import mom_priv
from res_discovery.system import processes

from .pbs_double import Pbs, Size

HOOKS = Path(__file__).parent.parent / "hook"
PRERUN, RUNNING, SUSPEND, EXITING = 41, 42, 43, 50
# When each run of a hook starts, in clock ticks.
CLOCK = itertools.count(1000)


def _boolean(text):
    return {"True": True, "False": False}.get(text, -1)


class ResourceList:
    """A stored one has no keys until a value has been read."""

    def __init__(self, values=(), stored=False):
        self.values, self._is_loaded = {}, not stored
        for name, text in dict(values).items():
            read = {"gpu_mem": Size, "singularity": _boolean}.get(name, str)
            self.values[name] = read(text) if isinstance(text, str) else text

    def keys(self):
        return list(self.values) if self._is_loaded else []

    def __getitem__(self, name):
        self._is_loaded = True
        return self.values.get(name)

    def __setitem__(self, name, value):
        self.values[name] = value

    def __getattr__(self, name):
        return self.values.get(name)

    def __delattr__(self, name):
        self.values[name] = None


def owner_of_defaults(attributes):
    def section(prefix):
        pairs = (key.partition(".")[::2] + (text,) for key, text in attributes.items())
        return ResourceList({name: text for part, name, text in pairs if part == prefix}, True)

    return SimpleNamespace(
        resources_default=section("resources_default"),
        resources_min=section("resources_min"),
        resources_max=section("resources_max"),
        default_chunk=section("default_chunk"),
        route_destinations=attributes.get("route_destinations"),
    )


class JobPbs(Pbs):
    RESVSUB, MOVEJOB = 4, 8
    EXECJOB_BEGIN, EXECJOB_EPILOGUE, EXECJOB_END, EXECJOB_LAUNCH = 0x40, 0x100, 0x200, 0x800
    EXECJOB_ABORT, EXECJOB_POSTSUSPEND, EXECJOB_PRERESUME = 0x40000, 0x80000, 0x100000
    EXECJOB_ATTACH, JOB_SUBSTATE_RUNNING = 0x4000, RUNNING
    select = place = str

    class checkpoint(str):
        """OpenPBS master refuses a plain text for a job's Checkpoint."""

    def __init__(self, home, kind, queues=(), vnodes=None, **event):
        super().__init__(home, kind, {"node1": {}} if vnodes is None else vnodes)
        self.attributes, self.questions = {}, []  # The server's own, and what it has been asked.
        self.refusal, self.queues = "", {"workq": {}, **dict(queues)}
        vars(self._event).update({"requestor": "ann", **event}, reject=self._reject)

    def _reject(self, message):
        self.refusal = message
        raise SystemExit

    def server(self):
        self.questions.append("server")
        state, server = self.server_state, owner_of_defaults(self.attributes)
        server.name, server.default_queue = "head", "workq"
        server.resources_available = state.resources_available
        server.vnode, server.vnodes = state.vnode, state.vnodes
        server.queue, server.queues = self._queue, lambda: map(self._queue, self.queues)
        server.job, server.jobs = state.jobs.get, self._jobs
        return server

    def _queue(self, name):
        if name not in self.queues:
            return None
        return SimpleNamespace(name=name, **vars(owner_of_defaults(self.queues[name])))

    def _jobs(self):
        self.questions.append("jobs")
        return iter(self.server_state.jobs.values())

    def run(self, script, started=None, parent_started=None, **names):
        """Each run is a new process, and so is its parent unless the test says otherwise."""
        started, real = started or next(CLOCK), processes.describe
        starts = {os.getpid(): started, os.getppid(): parent_started or started}

        def describe(pid):
            return real(pid)._replace(started=starts[pid]) if pid in starts else real(pid)

        with mock.patch.object(processes, "describe", describe):
            text = (HOOKS / script).read_text()
            return self.execute(text, PRIVATE=mom_priv(self.pbs_conf), **names)


def submitted_job(asked, queue="", stored=False):
    """As qsub sends it. In a qalter, a resource that is being unset has an empty text."""
    sent = {"Variable_List": "A=1", "Submit_arguments": None, "executable": None, "Checkpoint": "u"}
    sent.update(argument_list=None, Hold_Types="n", Join_Path="n", Keep_Files="n")
    sent.update(Mail_Points="a", Rerunable=True, Job_Owner="ann@head" if stored else None)
    return SimpleNamespace(Resource_List=ResourceList(asked, stored), queue=queue, **sent)


def running_job(job_id, user, primary=True, exec_vnode="(node1:ngpus=1)", **asked):
    job = SimpleNamespace(id=job_id, euser=user, egroup="-default-", exec_vnode=exec_vnode)
    job.Resource_List, job.Join_Path, job.deleted = ResourceList(asked), "n", False
    job.exec_host = None
    job.exec_host2 = "+".join(name + ":15002/0" for name in re.findall(r"\((\w+)", exec_vnode))
    job.Error_Path = "head:/dev/null"
    job.run_count, job.run_version, job.reruns, job.substate = 1, 1, False, PRERUN
    job.Execution_Time, job.session_id, job.resources_used = None, None, {}
    job.rerun = lambda: setattr(job, "reruns", True)
    job.is_checkpointed = lambda: False
    job.in_ms_mom = lambda: primary
    job.delete = lambda: setattr(job, "deleted", True)
    return job
