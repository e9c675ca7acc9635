"""`make test-churn`: random jobs on a real PBS, while all that can happen to them does.

The seed fixes the choices. It cannot fix the timing, so two runs with one seed differ.
"""

import argparse
import ast
import contextlib
import os
import random
import re
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from res_discovery.system import control_groups

from ...support import PROJECT, processes_with, write_program, write_tree
from ..cluster import own_cgroup, require_isolation, wait_for
from ..site import Site
from . import expressions, verdict
from .expressions import CARDS_IN
from .verdict import Job

CARDS, BACKLOG = 8, 60
# Longer than a half-arrived job keeps its GPUs.
STALL_SECONDS = 200
STALLED_CYCLE_SECONDS = 20
TIMED_OUT = 124
SECRET = "no-log-may-have-this"
JOB_EVENTS = "execjob_begin,execjob_launch,execjob_preresume,execjob_postsuspend,execjob_end"
JOB_EVENTS += ",execjob_abort,execjob_epilogue"
# Each host has a /dev of its own, and counts as broken without this file.
SOUND = "/dev/sound"
DRIVER_FAULTS = {"slow": "init_ms 2500", "failing": "init_error 9", "hung": "init_ms 100000000"}


def is_running(mom):
    pid = (mom.home / "mom_priv/mom.lock").read_text().strip()
    return bool(pid) and os.path.exists(f"/proc/{pid}")


class Churn:
    def __init__(self, site, seed, source, hooks):
        # Each seed has one meaning of a GPU's fault.
        self.hooks, self.is_ours = hooks, hooks == "ours"
        self.holds = ("gpu_jobs", "all_jobs")[seed % 2] if self.is_ours else None
        self.site, self.random = site, random.Random(seed)
        self.jobs, self.groups, self.excused = [], {}, set()
        self.done, self.pending, self.busy_since, self.entries = Counter(), [], {}, []
        self.waits_for, self.ever_lost_a_mom, self.deleted_by_force = {}, set(), set()
        self.expression_of, self.refusals = {}, []
        self.from_before_a_restart = set()
        self.gpu_hosts, self.task = site.moms[:2], site.work / "task.py"
        shutil.copy(Path(__file__).with_name("task.py"), self.task)
        # Two builds of the same source, so that installing the other one is an upgrade.
        self.builds = [site.folder / name for name in ("one", "other")]
        for build in self.builds:
            shutil.copytree(source / "res_discovery", build / "res_discovery")
            with open(build / "res_discovery/__init__.py", "a") as file:
                file.write(f"# {build.name}\n")

    def set_up(self):
        """Two hosts with GPUs, of which one has several vnodes, and a third host with none."""
        site = self.site
        site.split_into_vnodes(site.moms[1], cpus=6)
        for mom in site.moms:
            cards = range(CARDS if mom in self.gpu_hosts else 0)
            mom.run("rm", "/dev/nvidia0", "/dev/nvidia1")
            for card in cards:
                mom.run("mknod", "-m666", f"/dev/nvidia{card}", "c", 4000, card)
                # A hook with the job's umask would make it unreadable.
                (mom.driver.folder / f"mode.{card}").write_text("0")
            site.plug(mom, *CARDS_IN[mom.name])
            mom.run("touch", SOUND)
        site.qmgr(*(f"set node node{n} resources_available.ncpus=12" for n in (1, 3)))
        site.qmgr("set server scheduler_iteration=2")
        site.qmgr(f"set sched default sched_cycle_length={STALLED_CYCLE_SECONDS}")
        write_program(
            site.moms[0].home / "mom_priv/epilogue", f'echo "$1" >> {site.work}/epilogues'
        )
        if not self.is_ours:
            self.do_without_our_hooks()
            return
        self.install_again()
        for mom in self.gpu_hosts:
            site.wait_for_value(mom.name, "gpu_count", str(CARDS))

    def do_without_our_hooks(self):
        """To see what PBS does by itself: with no hooks, or with empty ones on our events."""
        site = self.site
        site.qmgr(*(f"create resource {name} type=long,flag=nh" for name in ("ngpus", "small")))
        site.set_sched_config(site.stock_sched_config.replace(' eoe"', ' eoe, ngpus, small"'))
        for mom in self.gpu_hosts:
            site.qmgr(
                f"set node {mom.name} resources_available.ngpus=6,resources_available.small=2"
            )
        if self.hooks == "empty":
            path = write_tree(site.folder, {"empty.py": "import pbs\n"}) / "empty.py"
            site.qmgr(f'create hook empty event="{JOB_EVENTS}"')
            site.qmgr(f"import hook empty application/x-python default {path}")

    def submit(self):
        choose, chance = self.random.choice, self.random.random
        gpus = choose([(0,), (0,), (1,), (1,), (1,), (1,), (2,), (1, 1), (0, 2), (2, 0), (0, 1, 1)])
        job = Job("", gpus, is_exclusive=any(gpus) and chance() < 0.1)
        job = job._replace(has_mps=any(gpus) and chance() < 0.05)
        if not self.is_ours:
            job = Job("", gpus)
        select = "+".join(f"1:ncpus={choose([1] * 9 + [7])}:ngpus={count}" for count in gpus)
        if len(gpus) == 3:  # The scheduler would give the first chunk a host that the others need.
            select = select.replace("ngpus=0", "host=node3")
        job = job._replace(counter=choose(["ngpus", "ngpus", "ngpus", "small"]))
        select = select.replace("ngpus", job.counter)
        options = ["-l", f"select={select},place=scatter"]
        expression = None
        if self.is_ours and len(gpus) == 1 and chance() < 0.6:
            expression, request = expressions.add_one(self.random, select)
            options = ["-l", request]
            job = job._replace(hosts=((time.monotonic(), expression.hosts),))
        if job.is_exclusive:
            options += ["-l", "gpu_cmode=exclusive"]
        if job.has_mps:
            options += ["-l", "gpu_mps=true"]
        size = choose([1] * 6 + [4, 12])
        if size > 1:
            options += ["-J", f"1-{size}" + choose(["", "%2"])]
        earlier = choose(list(self.groups)[-4:]) if self.groups and chance() < 0.15 else None
        leaves = len(gpus) == 1 and any(gpus) and chance() < 0.1 and self.is_ours
        command = ["/usr/bin/python3", "-IS", str(self.task), "job", choose(["0", "0.2", "1.5"])]
        command.append(str(len(gpus) if len(gpus) > 1 else 0))
        if leaves:
            command.append("leave")
        variables = f"PBSDSH={self.site.head.pbs_exec}/bin/pbsdsh,TOKEN={SECRET}"
        if self.hooks != "empty" and not job.has_mps and chance() < 0.3:
            variables += ",AWKWARD=1"
        options += ["-v", variables, "-k", "oed"]
        # A job with no script arrives at the MoM in one message, and overtakes the others.
        has_script = chance() < 0.7
        if earlier in self.states():
            options += ["-W", f"depend=afterok:{earlier}"]
            job = job._replace(after=tuple(self.groups[earlier]))
        if not has_script:
            options += ["--", *command]
        qsub = self.site.qsub(*options, script=" ".join(command), check=False)
        name = qsub.stdout.strip()
        if expression and name:
            self.expression_of[name] = expression
            self.done["expressions"] += size
        elif expression and not job.after:
            self.refusals.append(f"qsub {options[1]} was refused: {qsub.stderr.strip()}")
        if name:  # PBS refuses a dependency on a job that has just ended.
            ids = [name.replace("[]", f"[{n + 1}]") for n in range(size)]
            self.groups[name] = ids
            if job.after:
                self.waits_for[name] = earlier
            self.jobs += [job._replace(id=each) for each in ids]

    def states(self):
        """Of each job, array and subjob that has not ended."""
        lines = map(str.split, self.site.head.run("qstat", "-tw", check=False).stdout.splitlines())
        found = {words[0]: words[4] for words in lines if words[0][0].isdigit()}
        return {job: state for job, state in found.items() if state not in "XF"}

    def some(self, states):
        found = [k for k, state in self.states().items() if state in states]
        return self.random.choice(found) if found else None

    def later(self, seconds, action):
        self.pending.append((time.monotonic() + seconds, action))

    def catch_up(self, everything=False):
        due = [each for each in self.pending if everything or each[0] <= time.monotonic()]
        self.pending = [each for each in self.pending if each not in due]
        for _, action in due:
            action()

    def ask(self, *argv):
        """PBS never answers for a job whose MoMs have lost touch."""
        if argv[:2] == ("qdel", "-Wforce"):
            self.deleted_by_force.update(self.groups.get(argv[2], argv[2:]))
        return self.site.head.run("timeout", "10", *argv, check=False)

    def delete(self):
        job = self.some("RRQSB")
        if job:
            self.excused.update(self.groups.get(job, [job]))
            self.ask("qdel", *self.random.choice([[], ["-Wforce"]]), job)

    def rerun(self):
        job = self.some("R")
        if job:
            self.ask("qrerun", job)

    def alter(self):
        """Give a waiting job another expression. An array could begin meanwhile, so not that."""
        waiting = [job for job, state in self.states().items() if state in "QH"]
        names = [job for job in waiting if job in self.expression_of and "[" not in job]
        if not names:
            return
        name = self.random.choice(names)
        old = self.expression_of[name]
        new = expressions.another(self.random, old)
        qalter = self.ask("qalter", "-l", str(new), name)
        if qalter.returncode == TIMED_OUT:
            hosts = (*old.hosts, *new.hosts)
            del self.expression_of[name]
        elif qalter.returncode == 0:
            hosts = new.hosts
            self.expression_of[name] = new
            self.done["altered"] += 1
        elif name in self.from_before_a_restart and '"-lresource="' in qalter.stderr:
            self.done["qalter_after_restart"] += 1  # PBS now takes its own select for the user's.
            return
        else:
            if self.states().get(name) == "H":  # One that was queued may have been running.
                self.refusals.append(f"qalter {new} {name} was refused: {qalter.stderr.strip()}")
            return
        index = [job.id for job in self.jobs].index(name)
        job = self.jobs[index]
        self.jobs[index] = job._replace(hosts=(*job.hosts, (time.monotonic(), hosts)))

    def suspend(self):
        job = self.some("R")
        if job:
            self.ask("qsig", "-s", "suspend", job)
            self.later(self.random.uniform(0.5, 4), lambda: self.resume(job))

    def resume(self, job):
        self.ask("qsig", "-s", "resume", job)

    def restart_mom(self):
        """With -p a job that is running there, and nowhere else, must survive."""
        mom = self.random.choice(self.site.moms)
        how, options = self.random.choice(
            [
                (signal.SIGTERM, []),
                (signal.SIGKILL, []),
                (signal.SIGKILL, ["-p"]),
                (signal.SIGINT, ["-p"]),
            ]
        )
        with contextlib.suppress(ProcessLookupError):
            mom.stop("mom", how)
        self.start_mom(mom, options)

    def revive_moms(self):
        """OpenPBS's MoM can crash by itself, over the jobs that it finds after a restart."""
        for mom in self.site.moms:
            if not is_running(mom):
                self.done["mom_crashed"] += 1
                self.start_mom(mom, [])

    def start_mom(self, mom, options):
        known = self.jobs_on(mom)
        time.sleep(self.random.uniform(0, 2))
        known |= self.jobs_on(mom)  # The server may not have noticed yet.
        started = {entry["job"] for entry in self.diary() if entry["host"] == mom.name}
        survivors = {job.id for job in self.jobs if options and len(job.gpus) == 1} & started
        self.excused.update(known - survivors)
        self.ever_lost_a_mom.update(known)
        # The starter of a job inherits the lock, and may hold it for a moment more.
        wait_for(lambda: mom.run("pbs_mom", *options, check=False).returncode == 0, "the MoM")
        with contextlib.suppress(AssertionError):  # It may have crashed already.
            wait_for(lambda: is_running(mom), "its pid in the lock file", seconds=10)

    def jobs_on(self, mom):
        listed = self.site.listing("qstat", "-tfw").items()
        sent = {job for job, each in listed if f"{mom.name}/" in each.get("exec_host", "")}
        return sent | {path.stem for path in (mom.home / "mom_priv/jobs").iterdir()}

    def remove_wrecks(self, states, is_moving):
        """Delete what PBS itself has left hanging for ever."""
        now = time.monotonic()
        suspects = (job for job in states if self.may_hang(job, states, is_moving))
        self.busy_since = {job: self.busy_since.get(job, now) for job in suspects}
        for job in [job for job, since in self.busy_since.items() if now > since + 20]:
            if self.states().get(job) != states[job]:
                pass  # It has moved on while a disturbance kept us from looking.
            elif states[job] == "R" and self.has_missed_its_start(job):
                self.done["start_missed"] += 1
                self.ask("qrerun", "-Wforce", job)  # It is not excused, and must still run.
            elif self.excuse_for(job, states[job]):
                self.done["wreck: " + self.excuse_for(job, states[job])] += 1
                print(f"{time.strftime('%T')} {job} hangs in state {states[job]}", flush=True)
                # An array that stays begun has no subjob left to excuse.
                self.excused.update(() if states[job] == "B" else self.groups.get(job, [job]))
                self.excuse_those_waiting_for(job)
                self.ask("qdel", "-Wforce", job)
            del self.busy_since[job]

    def free_booked_gpus(self):
        """PBS keeps those of a job that ended while suspended. No job that waits is excused."""
        if "booked GPUs" in self.site.findings():
            self.done["gpus_left_booked"] += 1
            self.restart_server()

    def may_hang(self, job, states, is_moving):
        """A restart can make the server miscount an array, and a dependency on a job that is just
        ending is never met."""
        if states[job] == "B":
            return not states.keys() & set(self.groups.get(job, [job]))
        if states[job] == "H":
            waits = job in self.waits_for and self.waits_for[job] not in states
            return waits and not any(f";{job};" in mom.log() for mom in self.site.moms)
        if states[job] == "Q" and not is_moving:  # The server missed its end, and runs it no more.
            return any(f"{job};Job removed, Server rejected" in mom.log() for mom in self.site.moms)
        return states[job] in "RES"

    def has_missed_its_start(self, job):
        """The server stopped as it sent the job to a host, or as that host requeued it."""
        recovery = rf";{re.escape(job)};enqueuing into \w+, state R hop"
        since = re.split(rf";{re.escape(job)};Job Run at", self.site.head.log("server"))[-1]
        is_starting = self.site.listing("qstat", "-fw", job).get(job, {}).get("substate") == "41"
        return is_starting and re.search(recovery, since)

    def excuse_for(self, name, state):
        """Gives the known fault of PBS that has left the job hanging, if there is one."""
        entries = [entry for entry in self.diary() if entry["job"] == name]
        if state == "B":
            return "array miscounted"
        if state == "H":
            return "dependency missed"
        if name in self.excused:
            return "deleted, or its MoM died"
        if name in self.cut_off():
            return "its MoMs lost touch"
        if any(verdict.end_of(job, entries) for job in self.jobs if job.id == name):
            return "its end was missed"
        return None

    def cut_off(self):
        """The jobs whose MoMs lost touch. While a job ends, only its other hosts log that."""
        logs = "".join(mom.log() for mom in self.site.moms)
        return set(re.findall(r";Job;([^;]+);im_eof, lost (?:comm|connection to MS)", logs))

    def excuse_those_waiting_for(self, job):
        for later in (k for k, earlier in self.waits_for.items() if earlier == job):
            self.excused.update(self.groups[later])

    def restart_server(self):
        self.from_before_a_restart = set(self.expression_of)
        self.site.restart_server(self.random.choice([signal.SIGTERM, signal.SIGKILL]), wait=False)

    def install_again(self):
        keys = {"gpu": {"assign": True}, "timeout": self.random.choice([4, 5])}
        keys.update(spec=expressions.RATINGS)
        if self.holds:
            keys.update(custom={"sound": {"exists": SOUND}}, expect={".": {"sound": True}})
            keys.update(health={"gpu_faults_hold": self.holds, "clear_after": 2})
        models = self.random.choice([["t4"], ["t4", "v100"]])
        keys["gpu"].update(pools={"small": [{"gpu_model": each} for each in models]}, usage=True)
        variables = {"PYTHONPATH": str(self.random.choice(self.builds))}
        options = ["--job-hooks", "--freq", "2", "--config", self.site.config(**keys)]
        if self.holds:
            options.append("--gate")
        self.site.command("install", *options, environment=variables)

    def break_driver(self):
        mom = self.random.choice(self.gpu_hosts)
        cards = CARDS_IN[mom.name]
        mom.driver.has(*cards, quirks=[self.random.choice(list(DRIVER_FAULTS.values()))])
        self.later(self.random.uniform(1, 8), lambda: mom.driver.has(*cards))

    def break_host(self):
        mom = self.random.choice(self.site.moms)
        mom.run("rm", "-f", SOUND)
        self.later(self.random.uniform(3, 9), lambda: mom.run("touch", SOUND))

    def disturb(self):
        weights = {self.delete: 6, self.rerun: 6, self.suspend: 6, self.break_driver: 3}
        weights.update({self.restart_mom: 1, self.restart_server: 0.7})
        if self.is_ours:
            weights.update({self.install_again: 1, self.break_host: 6, self.alter: 8})
        (action,) = self.random.choices(list(weights), list(weights.values()))
        self.done[action.__name__] += 1
        print(f"{time.strftime('%T')} {len(self.jobs):5} jobs  {action.__name__}", flush=True)
        action()

    def run(self, count):
        """It goes on disturbing until few jobs are left, and then lets those end in peace."""
        last_left, last_change, next_disturbance = None, time.monotonic(), 0
        while time.monotonic() < last_change + (STALL_SECONDS if self.leftovers() else 60):
            states = self.states()
            if set(states) != last_left:
                last_left, last_change = set(states), time.monotonic()
            if len(self.jobs) < count and sum(state != "W" for state in states.values()) < BACKLOG:
                for _ in range(5):
                    self.submit()
            elif not states:
                break
            is_busy = len(self.jobs) < count or len(states) > BACKLOG / 2
            is_moving = time.monotonic() < last_change + STALL_SECONDS / 10
            if is_busy and is_moving and time.monotonic() > next_disturbance:
                self.disturb()
                next_disturbance = time.monotonic() + self.random.uniform(0.3, 2)
            self.catch_up()
            self.revive_moms()
            self.remove_wrecks(states, is_moving)
            if self.is_ours and not is_moving and set(states.values()) <= set("QHB"):
                self.free_booked_gpus()
            # A resume that PBS lost, with a daemon that was restarted, is asked for again.
            for job in (k for k, state in states.items() if state == "S" and not self.pending):
                self.resume(job)
            time.sleep(0.3)
        self.catch_up(everything=True)

    def diary(self):
        path = self.site.work / "diary"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        self.entries += map(ast.literal_eval, lines[len(self.entries) :])
        return self.entries

    def leftovers(self):
        site, group = self.site, Path(control_groups.of_process(os.getpid()))
        folders = (mom.home / "mom_priv/res_discovery/jobs" / mom.name for mom in site.moms)
        suffixes = (".job", ".fence", ".usage")
        found = [path for k in folders for path in k.glob("*") if path.suffix in suffixes]
        found += group.glob("res_discovery.*")
        found += [f"process {pid}" for k in (self.task, "mps-control") for pid in processes_with(k)]
        modes = ((mom.name, n, mom.driver.mode(n)) for mom in site.moms for n in range(CARDS))
        return found + [f"mode {mode} on card {n} of {host}" for host, n, mode in modes if mode]

    def missed_epilogues(self):
        """Only node1 has a script, and PBS runs it on a job's first host."""
        had_one = set((self.site.work / "epilogues").read_text().split())
        ends = (entry for entry in self.diary() if entry["what"] == "done")
        due = {entry["job"] for entry in ends if entry["host"] == "node1"}
        # PBS drops such a job without its epilogue while it waits for the job's other hosts.
        dropped = self.deleted_by_force & {job.id for job in self.jobs if len(job.gpus) > 1}
        missed = due - had_one - self.ever_lost_a_mom - dropped
        return [f"{job} had no epilogue" for job in sorted(missed)]

    def problems(self):
        stuck = self.states()
        found = [f"{job} is still in state {state}" for job, state in stuck.items()]
        # A killed MoM forgets its suspended jobs, and without GPUs no fence ends them.
        for mom in set(self.site.moms).difference(self.gpu_hosts if self.is_ours else ()):
            here = ["--ns", mom.holder.pid, "--nslist", "net"]
            mom.run("pkill", "-CONT", *here, "-f", self.task, check=False)
        give_up = time.monotonic() + (0 if stuck else STALL_SECONDS)
        while self.leftovers() and time.monotonic() < give_up:
            time.sleep(1)
        found += [f"left behind: {each}" for each in self.leftovers()]
        for mom in self.site.moms:
            # Its MoMs lost touch, so pbsdsh gave up on this host before the task could start.
            late = r"in open_demux.*\n.*;Job;(\S+);task not started"
            given_up = self.cut_off().intersection(re.findall(late, mom.log()))
            self.done["pbsdsh_gave_up"] += len(given_up - self.excused)
            self.excused.update(given_up)
            faults = re.findall(r"res_discovery\w*: \w+Error\(.*", mom.log())
            # An upgrade can cost one run of a hook. The other checks show whether that did harm.
            found += [f"{mom.name}: {k}" for k in faults if "script is not whole" not in k]
        logs = self.site.head.log("server"), self.site.head.log("sched")
        self.done["holds"] = logs[0].count(" is held, ")
        if self.holds and not self.done["holds"]:
            found.append("no host was ever held")
        found += verdict.starts_on_held_hosts(*logs)
        found += verdict.stalled_cycles(logs[1])
        for path in self.site.folder.glob("*/home/*_logs/*"):
            if SECRET.encode() in path.read_bytes():
                found.append(f"a job's variable is in {path}")
        accounted = self.site.accounted()
        self.done["empty_e_records"] = sum(not used for used in accounted.values())
        if self.is_ours:
            found += verdict.wrong_gpus(self.jobs, self.diary())
            found += verdict.wrong_hosts(self.jobs, self.diary())
            found += self.refusals
            found += self.missed_epilogues()
            unaccounted = self.excused | self.cut_off()  # PBS then has only one host's figures.
            jobs = [job for job in self.jobs if job.id not in unaccounted]
            found += verdict.wrong_accounts(jobs, self.diary(), accounted)
        return found + list(verdict.problems(self.jobs, self.excused, self.diary()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=300, help="subjobs count too")
    parser.add_argument("--source", type=Path, default=PROJECT, help="another release's checkout")
    parser.add_argument(
        "--hooks",
        choices=("ours", "empty", "none"),
        default="ours",
        help="with empty hooks or none, it shows which faults are PBS's own",
    )
    parser.add_argument("--logs", type=Path, help="a folder for PBS's logs and the jobs' diary")
    arguments = parser.parse_args()
    require_isolation()
    with own_cgroup():
        return run(arguments)


def run(arguments):
    site = Site()
    try:
        site.reset()
        site.grow(3)
        churn = Churn(site, arguments.seed, arguments.source, arguments.hooks)
        churn.set_up()
        churn.run(arguments.jobs)
        problems = churn.problems()
    finally:
        for logs in site.folder.glob("*/home/*_logs") if arguments.logs else ():
            shutil.copytree(logs, arguments.logs / logs.parts[-3] / logs.name, dirs_exist_ok=True)
        if arguments.logs and (site.work / "diary").exists():
            state = site.head.run("sh", "-c", "pbsnodes -av; qstat -xtfw", check=False).stdout
            (arguments.logs / "state").write_text(state)
            shutil.copy(site.work / "diary", arguments.logs)
    requeued = sum(mom.log().count("goes back to its queue") for mom in site.moms)
    print(*problems, sep="\n")
    excused = sum(job.id in churn.excused for job in churn.jobs)
    print(
        f"seed {arguments.seed}: {len(churn.jobs)} jobs; {requeued} starts were requeued;", end=" "
    )
    print(f"{excused} jobs were deleted or lost their MoM")
    print(", ".join(f"{name} {count}" for name, count in sorted(churn.done.items())))
    print(f"{len(problems)} problems")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
