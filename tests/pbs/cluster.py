"""A throw-away PBS cluster: a server and MoMs, each in namespaces of its own."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from res_discovery.server import words
from res_discovery.system import control_groups

ADDRESSES = {"head": "192.0.2.1", **{f"node{n}": f"192.0.2.{10 + n}" for n in range(1, 6)}}
USER, UID = "pbstester", 61234


def wait_for(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        result = condition()
        if result:
            return result
        time.sleep(0.1)
    raise AssertionError(f"gave up waiting for {what}")


def system(*argv):
    subprocess.run([str(word) for word in argv], check=True)


def require_isolation():
    """Refuse to run anywhere that a real server, or the machine's own mounts, could be reached."""
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"] or os.environ.get("RES_DISCOVERY_SANDBOX") != "1":
        raise SystemExit("this needs namespaces of its own: use `make test-pbs` or `make bench`")


@contextlib.contextmanager
def own_cgroup():
    """It stands for the MoMs' service, and keeps their fences apart from those of other runs."""
    before = control_groups.of_process(os.getpid())
    group = f"{before}/res_discovery_test_{os.urandom(4).hex()}"
    os.mkdir(group)
    control_groups.move(os.getpid(), group)
    try:
        yield
    finally:
        control_groups.move(os.getpid(), before)
        control_groups.remove(group)


class Machine:
    """One host: its namespaces, its PBS home and its pbs.conf."""

    def __init__(self, name, folder, pbs_exec):
        self.name, self.pbs_exec = name, pbs_exec
        self.folder = folder / name
        self.home = self.folder / "home"
        self.folder.mkdir()
        serves = int(name == "head")
        (self.folder / "pbs.conf").write_text(
            f"PBS_SERVER=head\nPBS_EXEC={pbs_exec}\nPBS_HOME={self.home}\n"
            f"PBS_START_SERVER={serves}\nPBS_START_SCHED={serves}\nPBS_START_COMM={serves}\n"
            f"PBS_START_MOM={1 - serves}\nPBS_SCP=/bin/false\nPBS_TMPDIR=/run/tmp\n"
        )
        self.environment = {
            "PATH": f"{pbs_exec}/bin:{pbs_exec}/sbin:/usr/sbin:/usr/bin:/sbin:/bin",
            "PBS_CONF_FILE": str(self.folder / "pbs.conf"),
        }
        self.holder = subprocess.Popen(["unshare", "--net", "--uts", "--mount", "sleep", "inf"])
        wait_for(lambda: Path(f"/proc/{self.holder.pid}/comm").read_text() == "sleep\n", name)
        system("ip", "link", "add", name, "type", "veth", "peer", "eth0", "netns", self.holder.pid)
        system("ip", "link", "set", name, "master", "switch", "up")
        self.run("hostname", name)
        self.run("ip", "address", "add", ADDRESSES[name] + "/24", "dev", "eth0")
        self.run("ip", "link", "set", "eth0", "up")
        self.run("ip", "link", "set", "lo", "up")
        self.run(pbs_exec / "libexec/pbs_habitat")

    def run(self, *argv, check=True, user=None, stdin="", environment=None):
        enter = ["nsenter", "--target", self.holder.pid, "--net", "--uts", "--mount"]
        if user:
            enter += ["setpriv", "--reuid", user, "--regid", user, "--clear-groups"]
        # Files, not pipes: a daemon would keep a pipe open for ever.
        as_text = {"mode": "w+", "errors": "replace"}
        with tempfile.TemporaryFile(**as_text) as out, tempfile.TemporaryFile(**as_text) as err:
            done = subprocess.run(
                [str(word) for word in enter + list(argv)],
                input=stdin,
                stdout=out,
                stderr=err,
                text=True,
                env={**self.environment, **(environment or {})},
                timeout=180,
            )
            out.seek(0)
            err.seek(0)
            done.stdout, done.stderr = out.read(), err.read()
        assert not (check and done.returncode), f"{argv}: {done.stdout}{done.stderr}"
        return done

    def pid(self, daemon):
        return int((self.home / f"{daemon}_priv/{daemon}.lock").read_text().split()[0])

    def stop(self, daemon, how=signal.SIGTERM):
        pid = self.pid(daemon)
        os.kill(pid, how)
        wait_for(lambda: not Path(f"/proc/{pid}").exists(), f"the {daemon} to stop")

    def log(self, daemon="mom"):
        files = sorted((self.home / f"{daemon}_logs").iterdir())
        return "".join(file.read_text(errors="replace") for file in files)


class Cluster:
    def __init__(self, pbs_exec):
        # PBS refuses a home under /tmp. This /run is private, and vanishes with the sandbox.
        system("mount", "-t", "tmpfs", "-o", "mode=755,size=2g", "run", "/run")
        # qsub leaves a daemon's socket in PBS_TMPDIR, which would lead to another cluster.
        system("install", "-d", "-m", "1777", "/run/postgresql", "/run/tmp")
        self.folder = Path("/run/cluster")
        self.folder.mkdir()
        self.work = self.folder / "work"
        self.work.mkdir()
        os.chown(self.work, UID, UID)
        self._make_private_system_files()
        system("ip", "link", "add", "switch", "up", "type", "bridge")
        self.head, self.moms = Machine("head", self.folder, Path(pbs_exec)), []
        # OpenPBS 22.05 calls itself 20.0.0.
        self.is_openpbs_20 = "20.0.1" in self.head.run("qstat", "--version").stdout
        for daemon in ("pbs_comm", "pbs_sched", "pbs_server"):
            self.head.run(daemon)
        wait_for(lambda: self.head.run("qstat", "-B", check=False).returncode == 0, "the server")
        self.qmgr("set server flatuid = true", "set server job_history_enable = true")

    def new_mom(self, name):
        mom = Machine(name, self.folder, self.head.pbs_exec)
        # OpenPBS 20 can fail to tell a MoM of a host that was created just after it.
        trusted = ADDRESSES if self.is_openpbs_20 else ["head"]
        lines = [f"$clienthost {host}\n" for host in trusted]
        (mom.home / "mom_priv/config").write_text("".join([*lines, "$usecp *:/ /\n"]))
        return mom

    def _make_private_system_files(self):
        hosts = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        user = f"{USER}:x:{UID}:{UID}::{self.work}:/bin/sh\n"
        for name, text in {
            "hosts": "127.0.0.1 localhost\n" + hosts,
            "passwd": Path("/etc/passwd").read_text() + user,
            "group": Path("/etc/group").read_text() + f"{USER}:x:{UID}:\n",
        }.items():
            (self.folder / name).write_text(text)
            system("mount", "--bind", self.folder / name, "/etc/" + name)

    def qmgr(self, *commands):
        """OpenPBS 20 loses a change to a hook while it is still sending an earlier one."""
        if not (self.is_openpbs_20 and any(" hook " in each for each in commands)):
            return self._qmgr(*commands)
        printed = ""
        for command in commands:
            printed += self._qmgr(command)
            time.sleep(0.4)
        return printed

    def _qmgr(self, *commands):
        return self.head.run("qmgr", "-a", stdin="".join(c + "\n" for c in commands)).stdout

    def listing(self, *argv):
        objects, attributes = {}, {}
        for line in self.head.run(*argv, check=False).stdout.replace("\n\t", "").splitlines():
            if line.startswith(" "):
                name, _, value = line.strip().partition(" = ")
                attributes[name.replace("resources_available.", "")] = value
            elif line and not line.startswith("#"):
                attributes = objects[line.split()[-1]] = {}
        return objects

    def nodes(self):
        return self.listing("pbsnodes", "-av")

    def job(self, job_id):
        return self.listing("qstat", "-xfw", job_id)[job_id]

    def accounted(self):
        """The `resources_used` of each E record, by job. A JSON object is read."""
        found, read_json = {}, json.JSONDecoder().raw_decode
        for path in sorted((self.head.home / "server_priv/accounting").iterdir()):
            log = path.read_text(errors="replace")  # PBS puts stray bytes in a suspension's record.
            for job, text in re.findall(r";E;([^;]+);(.*)", log):
                found[job] = {}
                for field in text.split(" resources_used.")[1:]:
                    name, _, value = field.partition("=")
                    value = value.lstrip("'\"")
                    is_json = value.startswith("{")
                    found[job][name] = read_json(value)[0] if is_json else value.partition(" ")[0]
        return found

    def wait_for_value(self, vnode, resource, expected):
        """`expected` is the value's first element, or all of it."""

        def arrived():
            value = self.nodes().get(vnode, {}).get(resource, "")
            return expected in (value, value.split(",")[0])

        wait_for(arrived, f"{resource}={expected} on {vnode}")

    def qsub(self, *options, script="true", check=True):
        files = ["-j", "oe", "-o", self.work]
        return self.head.run("qsub", *files, *options, stdin=script, user=USER, check=check)

    def submit(self, *options, script="true"):
        return self.qsub(*options, script=script).stdout.strip()

    def output(self, job_id):
        wait_for(lambda: self.job(job_id)["job_state"] == "F", f"{job_id} to finish")
        return (self.work / f"{job_id}.OU").read_text()

    def wait_for_words_of(self, job_id):
        """Until a new word is on the vnodes, the scheduler says that the job can never run."""
        needed = set(
            re.findall(r"discovery_match=([^:+]+)", self.job(job_id).get("schedselect", ""))
        )
        if not needed:
            return

        def are_set():
            summary = words.read_summary(str(self.head.home / "server_priv"))
            return summary and needed <= set(summary.ready)

        def cycles():
            return self.head.log("sched").count("Leaving Scheduling")

        wait_for(are_set, "the words")
        for _ in range(2):  # The first may have begun earlier.
            before = cycles()
            self.qmgr("set server scheduling=true")
            wait_for(lambda seen=before: cycles() > seen, "a cycle")

    def placement(self, *options):
        """The hosts that the scheduler gives a request on the idle cluster; empty if none."""
        job_id = self.submit(*options)
        self.wait_for_words_of(job_id)

        def decided():
            job = self.job(job_id)
            is_refused = job["job_state"] == "Q" and "Run" in job.get("comment", "")
            return job if job["job_state"] == "F" or is_refused else None

        job = wait_for(decided, f"a decision on {options}")
        self.head.run("qdel", job_id, check=False)
        return set(re.findall(r"(\w+)/", job.get("exec_host", "")))

    def hosts_for(self, chunk):
        """Every host on which the scheduler will run `chunk`."""
        return {
            mom.name for mom in self.moms if self.placement("-l", f"select={chunk}:host={mom.name}")
        }
