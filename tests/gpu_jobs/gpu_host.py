"""A host with gpu.assign and two cards, under the double of PBS.

The kernel's cgroups and device filters are stood in for, so a fence is a plain folder.
"""

import errno
import os

from res_discovery.gpu_jobs import host_state
from res_discovery.system import control_groups, device_filter

from ..job_double import JobPbs, running_job
from ..standins.gpus import A100
from ..support import write_config, write_tree

CUDA, ROCR, HIP = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "ROCR", "HIP"))
MAJORS = (
    "Character devices:\n195 nvidia-frontend\n226 drm\n511 nvidia-caps\n\nBlock devices:\n1 drm\n"
)


def _job_of(group):
    return group.partition("node1.")[2]


class GpuHost:
    def __init__(self, folder, driver, monkeypatch):
        self.home = folder / "home"
        self.root = folder / "root"
        self.driver = driver
        self.count = 0
        self.folder = self.home / "mom_priv/res_discovery/jobs/node1"
        write_tree(self.root, {"proc/devices": MAJORS})
        monkeypatch.setenv("STANDIN_MACHINE", str(self.root))
        write_tree(self.home, {"mom_priv/hooks": {}, "mom_priv/jobs": {}})
        self.cgroups = write_tree(folder / "cgroups", {"mom": {}}) / "mom"
        self.can_fence = True
        self.can_kill = True
        self.filters = {}  # By group: the devices that it allows.
        self.fenced = {}  # By job: the first process that was moved, and its devices.
        self.populated = set()  # The jobs whose groups have a process.
        self.killed = []
        monkeypatch.setattr(control_groups, "of_process", self._group_of)
        monkeypatch.setattr(control_groups, "move", self._move)
        monkeypatch.setattr(control_groups, "is_empty", self._is_empty)
        monkeypatch.setattr(control_groups, "remove", self._remove)
        monkeypatch.setattr(device_filter, "load", lambda _: os.open(os.devnull, os.O_RDONLY))
        monkeypatch.setattr(device_filter, "attach", self._attach)
        monkeypatch.setattr(host_state, "PATIENCE_SECONDS", 10**6)
        driver.has(A100, A100)
        self.site = {"assigns_gpus": True}
        self.configure()

    def _group_of(self, pid):
        if not self.can_fence:
            raise OSError("no cgroup v2")
        return str(self.cgroups)

    def _attach(self, group, allowed, denied):
        self.filters[group] = allowed

    def _move(self, pid, group):
        self.fenced.setdefault(_job_of(group), (pid, self.filters[group]))

    def _is_empty(self, group):
        return _job_of(group) not in self.populated

    def _remove(self, group):
        if _job_of(group) in self.populated:
            if not self.can_kill:
                raise OSError("Device or resource busy")
            self.populated.remove(_job_of(group))
            self.killed.append(_job_of(group))
        if os.path.isdir(group):
            os.rmdir(group)

    def break_the_hook(self):
        """Make each run of the job hook end in an error that it does not expect."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o777)

    def records(self):
        return sorted(path.stem for path in self.folder.glob("*.job"))

    def has_file(self, job, suffix):
        write_tree(self.home, {f"mom_priv/jobs/{job.id}.{suffix}": ""})

    def forget(self, job):
        """The MoM drops the job, and runs no hook."""
        for suffix in ("JB", "TK"):
            (self.home / f"mom_priv/jobs/{job.id}.{suffix}").unlink(missing_ok=True)

    def configure(self, exclude=(), visible_as="uuid", gpu=(), **keys):
        """Most tests tell the cards apart by their UUIDs."""
        gpu = {
            **self.driver.config,
            "assign": True,
            "visible_as": visible_as,
            "exclude": list(exclude),
            **dict(gpu),
        }
        self.site.update(pools=[name.lower() for name in gpu.get("pools", ())])
        write_config(self.home / "mom_priv/hooks/res_discovery.CF", gpu=gpu, **keys)

    def event(self, kind, job=None, started=None, parent_started=None, **more):
        env = {CUDA: "theirs"}
        if kind == "EXECJOB_LAUNCH":
            more = {"progname": "sh", "argv": ["sh"], **more}
        pbs = JobPbs(self.home, kind, job=job, env=env, **more)
        pbs.run("job_gpus.py", started, parent_started, SITE=self.site).env = env
        return pbs

    def start(self, ngpus=1, exec_vnode=None, user="root", **asked):
        """Return a new job. Its `env` has its task's variables, or is None after a requeue."""
        self.count += 1
        exec_vnode = exec_vnode or f"(node1:ngpus={ngpus})"
        job = running_job(f"{self.count}.head", user, exec_vnode=exec_vnode, **asked)
        job.env = None
        job.refusal = self.event("EXECJOB_BEGIN", job).refusal
        if not job.refusal:
            self.has_file(job, "TK")
            self.has_file(job, "JB")
            launch = self.event("EXECJOB_LAUNCH", job)
            job.env = {name: value for name, value in launch.env.items() if value is not None}
            job.refusal = launch.refusal
        return job


def fill_the_disk(monkeypatch, ending):
    """Let no file be written whose path has this ending."""
    replace = os.replace

    def replace_unless_full(draft, path):
        if path.endswith(ending):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(draft, path)

    monkeypatch.setattr(os, "replace", replace_unless_full)


def is_requeued(job):
    return bool(job.refusal) and not job.deleted and job.run_count == 0
