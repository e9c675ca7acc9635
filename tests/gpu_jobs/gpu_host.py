"""A host with gpu.assign and two cards, under the double of PBS. Its fences are only noted."""

from res_discovery.gpu_jobs import fence, refusals
from res_discovery.system import control_groups
from res_discovery.system.files import save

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
        self.home, self.root, self.driver, self.count = folder / "home", folder / "root", driver, 0
        self.folder = self.home / "mom_priv/res_discovery/jobs/node1"
        write_tree(self.root, {"proc/devices": MAJORS})
        monkeypatch.setenv("STANDIN_MACHINE", str(self.root))
        write_tree(self.home, {"mom_priv/hooks": {}, "mom_priv/jobs": {}})
        self.fenced, self.can_fence = {}, True
        # The groups that have a process, by job, and the jobs whose processes were killed.
        self.populated, self.killed, self.can_kill = set(), [], True
        monkeypatch.setattr(fence.Fence, "enclose", self._enclose)
        monkeypatch.setattr(control_groups, "is_empty", lambda k: _job_of(k) not in self.populated)
        monkeypatch.setattr(control_groups, "remove", self._remove)
        monkeypatch.setattr(refusals, "PATIENCE_SECONDS", 10**6)
        driver.has(A100, A100)
        self.site = {"assigns_gpus": True}
        self.configure()

    def _enclose(self, pid, record, _):
        if not self.can_fence:
            raise OSError("no cgroup v2")
        save(f"{self.folder}/{record.job}.fence", {f"/res_discovery.node1.{record.job}": True})
        self.fenced[record.job] = (pid, record.devices)
        return True

    def _remove(self, group):
        if _job_of(group) in self.populated:
            if not self.can_kill:
                raise OSError("Device or resource busy")
            self.populated.remove(_job_of(group))
            self.killed.append(_job_of(group))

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

    def start(self, ngpus=1, exec_vnode=None, **asked):
        """The job, with the variables that its task gets, or None if it was put off."""
        self.count += 1
        exec_vnode = exec_vnode or f"(node1:ngpus={ngpus})"
        job = running_job(f"{self.count}.head", "root", exec_vnode=exec_vnode, **asked)
        job.env, job.refusal = None, self.event("EXECJOB_BEGIN", job).refusal
        if not job.refusal:
            self.has_file(job, "TK")
            self.has_file(job, "JB")
            launch = self.event("EXECJOB_LAUNCH", job)
            job.env, job.refusal = (
                {k: v for k, v in launch.env.items() if v is not None},
                launch.refusal,
            )
        return job


def is_put_off(job):
    return bool(job.refusal) and not job.deleted and job.run_count == 0
