"""A double of the PBS server behind `qmgr`, `pbsnodes`, `qstat` and `pbs_rstat`.

tests/pbs/test_server_contract.py holds it against the real one.
"""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from res_discovery.pbs import select_spec

from .pbs_double import Pbs

SCHED_CONFIG = '# A comment\nresources: "ncpus, mem, arch, host, vnode, aoe, eoe"\nlog_filter: 0\n'
BUILT_IN = {"ncpus", "mem", "host", "vnode", "vntype", "walltime", "cput", "pcput", "select"}
NEW_HOOK = {
    **{"type": "site", "enabled": "true", "event": '""', "user": "pbsadmin", "alarm": "30"},
    **{"order": "1", "debug": "false", "fail_action": "none"},
}
AVAILABLE = "resources_available."
BAD_TIME = "pbs_rsub: Bad time specification(s)"
PROGRAMS = ("qmgr", "pbsnodes", "qstat", "qalter", "pbs_rstat", "pbs_rsub")


class Refused(Exception):
    pass


def pairs(text):
    parts = (part.strip().partition("=") for part in select_spec.split(text, ",") if part.strip())
    return {name: select_spec.unquote(value) for name, _, value in parts}


def replace_programs(monkeypatch, run):
    """Have PBS's programs be found, and call `run(name, *arguments, **options)` in their place."""
    real_which, real_run = shutil.which, subprocess.run

    def which(name, *more, **options):
        return name if name in PROGRAMS else real_which(name, *more, **options)

    def run_any(argv, **options):
        if isinstance(argv, list) and os.path.basename(argv[0]) in PROGRAMS:
            return run(os.path.basename(argv[0]), *argv[1:], **options)
        return real_run(argv, **options)

    monkeypatch.setattr(shutil, "which", which)
    monkeypatch.setattr(subprocess, "run", run_any)


class Server:
    def __init__(self, home):
        self.home, self.sched_config = home, home / "sched_priv/sched_config"
        for folder in ("server_priv/hooks", "sched_priv"):
            (home / folder).mkdir(parents=True)
        self.sched_config.write_text(SCHED_CONFIG)
        self.resources, self.hooks, self.nodes, self.jobs, self.reservations = {}, {}, {}, {}, {}
        self.queues, self.attributes = {"workq": {}}, {"default_chunk.ncpus": "1"}
        self.attributes.update(default_queue="workq", server_host="head.example.org")
        self.scheduler = {"only_explicit_psets": "False", "do_not_span_psets": "False"}
        self.unalterable = set()  # Jobs for which a hook refuses qalter.
        self.has_library = True  # Whether libpbs loads.
        self.forgotten = set()  # The resources of which the MoMs have dropped their values.
        self.log = []  # Each command that changed something.
        self.first_job_id_after = None  # The log as it was when pbs_rsub first took an id.
        self.interrupt_at = None  # A pattern for the command at which qmgr is interrupted.

    # What a test does directly.

    def add_vnodes(self, *names, state="free"):
        for name in names:
            values = {"host": name.split("[")[0], "ncpus": "2", "vnode": name}
            self.nodes[name] = SimpleNamespace(state=state, values=values, comment="", more={})

    def report(self, vnode, **values):
        """As a host's hook does."""
        self.nodes[vnode].values.update(values)

    def with_defaults(self, select, queue):
        defaults = {**self.attributes, **self.queues[queue]}
        chunks = select_spec.parse(select)
        for chunk in chunks:
            for key, text in defaults.items():
                if key.startswith("default_chunk."):
                    chunk.terms.setdefault(key.partition(".")[2], text)
        return "+".join(map(str, chunks))

    def submit(self, select, queue="workq", state="Q", **job_wide):
        asked = {f"Resource_List.{k}": text for k, text in {"select": select, **job_wide}.items()}
        job_id = f"{len(self.jobs)}.head"
        self.jobs[job_id] = {"job_state": state, **asked, "queue": queue, "Priority": "0"}
        self.jobs[job_id]["schedselect"] = self.with_defaults(select, queue)
        return job_id

    def reserve(self, select):
        job = self.jobs.pop(self.submit(select))
        del job["job_state"]
        self.reservations[f"R{len(self.reservations)}.head"] = job

    def qmgr(self, *commands):
        for command in commands:
            self._command(command, self.home)

    def add_hook(self, name, event, script, config="", **attributes):
        self.qmgr(f'create hook {name} event="{event}"')
        hook = self.hooks[name]
        hook.attributes.update(attributes)
        hook.python, hook.config = (
            t if isinstance(t, bytes) else t.encode() for t in (script, config)
        )

    def values(self, name):
        return {
            vnode: node.values[name] for vnode, node in self.nodes.items() if name in node.values
        }

    def state(self):
        return repr((self.resources, self.hooks, self.queues, self.sched_config.read_text())), {
            name: dict(node.values) for name, node in self.nodes.items()
        }

    # The programs.

    def run(self, program, *arguments, input=b"", stdout=None, cwd=None, **_):
        try:
            output, errors = getattr(self, "_" + program)(list(arguments), input, cwd), ""
        except Refused as error:
            output, errors = (
                b"",
                f"qmgr obj=x svr=default: {error}\nqmgr: Error returned from server",
            )
        output = output if isinstance(output, bytes) else output.encode()
        if hasattr(stdout, "write"):
            stdout.write(output)
        return subprocess.CompletedProcess(arguments, 2 if errors else 0, output, errors.encode())

    def _pbsnodes(self, arguments, *_):
        assert arguments[:4] == ["-av", "-F", "dsv", "-D"]
        records = (
            [f"Name={name}", f"Mom={node.values['host']}", f"state={node.state}"]
            + [f"{AVAILABLE}{key}={text}" for key, text in sorted(node.values.items())]
            + list(map("=".join, node.more.items()))
            + [f"comment={node.comment}", "sharing=default_shared"]
            for name, node in self.nodes.items()
        )
        return "".join(arguments[4].join(fields) + "\n" for fields in records)

    def _qstat(self, arguments, *_):
        assert arguments[:4] == ["-f", "-F", "dsv", "-D"]
        if arguments[-1][0].isdigit():
            return self._one_job(arguments[-1], arguments[4], "-x" in arguments)
        if arguments[5:] == ["-x"] and self.attributes.get("job_history_enable") != "True":
            raise Refused("qstat: PBS is not configured to maintain job history")
        title, objects = {
            "": ("Job Id", {k: job for k, job in self.jobs.items() if job["job_state"] != "F"}),
            "-t": ("Job Id", {k: job for k, job in self.jobs.items() if job["job_state"] != "F"}),
            "-x": ("Job Id", self.jobs),
            "-Q": ("Queue", {k: {"queue_type": "Execution", **q} for k, q in self.queues.items()}),
            "-B": ("Server", {"head": {"total_jobs": str(len(self.jobs)), **self.attributes}}),
        }["".join(arguments[5:])]
        return "".join(
            arguments[4]
            .join([f"{title}: {name}", *map("=".join, fields.items())])
            .replace("\n", "\\n")
            + "\n"
            for name, fields in objects.items()
        )

    def _one_job(self, given, delimiter, with_history):
        name = given.partition(".")[0] + ".head"
        if name not in self.jobs:
            raise Refused(f"qstat: Unknown Job Id {name}")
        if self.jobs[name]["job_state"] == "F" and not with_history:
            raise Refused(f"qstat: {name} Job has finished, use -x or -H")
        return delimiter.join([f"Job Id: {name}", *map("=".join, self.jobs[name].items())]) + "\n"

    def _qalter(self, arguments, *_):
        job = self.jobs[arguments[-1]]
        for option, text in zip(arguments[:-1:2], arguments[1::2]):
            if option == "-p":
                self._alter(job, "Priority", text)
            else:
                name, _, value = text.partition("=")
                self._alter(job, f"Resource_List.{name}", value)
        return ""

    def _alter(self, job, key, text):
        job[key] = text
        if not text:  # PBS makes the select anew from the other values.
            del job[key]
            term = f":{key.partition('.')[2]}=False"
            job["Resource_List.select"] = job["Resource_List.select"].replace(term, "")
        job["schedselect"] = self.with_defaults(job["Resource_List.select"], job["queue"])

    # As libpbs.

    def pbs_connect(self, _):
        return 1

    def pbs_disconnect(self, _):
        pass

    def pbs_alterjob(self, _, name, attribute, extension):
        job, attribute = self.jobs[name.decode()], attribute.contents
        while attribute and name.decode() not in self.unalterable:
            key = b".".join(filter(None, (attribute.name, attribute.resource))).decode()
            self._alter(job, key, attribute.value.decode())
            attribute = attribute.next and type(attribute).from_address(attribute.next)

    def _pbs_rsub(self, *_):
        if self.first_job_id_after is None:
            self.first_job_id_after = list(self.log)
        raise Refused(BAD_TIME)

    def _pbs_rstat(self, *_):
        return "".join(
            f"Resv ID: {name}\n"
            + "".join(f"{key} = {text}\n" for key, text in fields.items())
            + "\n"
            for name, fields in self.reservations.items()
        )

    def _qmgr(self, arguments, script, folder):
        if arguments[0] == "-c":
            return self._command(arguments[1], folder)
        for command in script.decode().splitlines():
            if self.interrupt_at and re.search(self.interrupt_at, command):
                self.interrupt_at = None
                raise KeyboardInterrupt
            self._command(command, folder)
        return ""

    def _command(self, command, folder):
        verb, kind, name, rest = [*command.split(None, 3), "", ""][:4]
        if kind == "server":
            name, rest = "", f"{name} {rest}"
        if verb == "list":
            return self._list(kind, rest.split(",") if rest == "scheduling" else ())
        if verb == "export":
            return getattr(self.hooks[name], rest.split()[0].split("-")[1])
        if verb == "import":
            content, _, path = rest.split()
            setattr(self.hooks[name], content.split("-")[1], Path(folder, path).read_bytes())
        else:
            getattr(self, "_" + kind)(verb, name, pairs(rest))
        if kind == "resource":
            self._send_definitions(name)
        self.log.append(command)
        return ""

    def _list(self, kind, asked=()):
        scheduler = {"state": "down", "sched_host": "head", "sched_priv": self.sched_config.parent}
        scheduler.update(self.scheduler)
        hooks = {name: hook.attributes for name, hook in self.hooks.items()}
        objects = {"resource": self.resources, "hook": hooks, "sched": {"default": scheduler}}[kind]
        return "".join(
            f"{kind.title()} {name}\n"
            + "".join(f"    {k} = {v}\n" for k, v in found.items() if not asked or k in asked)
            + "\n"
            for name, found in objects.items()
        )

    def _send_definitions(self, changed):
        """A MoM takes all before a line's first space for a name, and forgets those that go."""
        file = self.home / "server_priv/resourcedef"
        copy = self.home / "server_priv/hooks/resourcedef"
        lines = file.read_text().splitlines(keepends=True) if file.exists() else []
        lines = [line for line in lines if line.split()[0] != changed]
        if changed in self.resources:
            words = [changed, *map("=".join, self.resources[changed].items())]
            lines.append(" ".join(words) + "\n")
        file.write_text("".join(lines))
        sent = copy.read_text().splitlines() if copy.exists() else []
        if lines:
            before, after = ({line.split(" ")[0] for line in each} for each in (sent, lines))
            self.forgotten.update(name for name in before - after if "\t" not in name)
        copy.write_text("".join(lines))

    def _defined(self, name):
        for known in (*self.resources, *BUILT_IN):
            if known.lower() == name.lower():
                return known
        raise Refused(f"Unknown resource {AVAILABLE}{name}")

    def _resource(self, verb, name, given):
        if verb == "create":
            if name.lower() in map(str.lower, self.resources):
                raise Refused("Duplicate entry in list")
            self.resources[name] = given
            return
        name, word = self._defined(name), re.compile(rf"[.:]{name}(=|$)")
        defaults = {"queue": list(self.queues.values()), "server": [self.attributes]}
        users = {"job": self.jobs.values(), "reservation": self.reservations.values()}
        for kind, owners in {**users, **(defaults if "type" in given else {})}.items():
            if any(word.search(text) for each in owners for pair in each.items() for text in pair):
                raise Refused(f"Resource busy on {kind}")
        if "type" in given and self.values(name):
            raise Refused("Resource busy on node")
        self.resources[name].update(given)
        if verb == "delete":
            del self.resources[name]
            for owner in (*defaults["queue"], self.attributes):
                for key in [key for key in owner if word.search(key)]:
                    del owner[key]
            for node in self.nodes.values():
                node.values.pop(name, None)

    def _hook(self, verb, name, given):
        if verb == "create":
            self.hooks[name] = SimpleNamespace(attributes=dict(NEW_HOOK), python=b"", config=b"")
        elif name not in self.hooks:
            raise Refused(f"{name} does not exist!")
        attributes = self.hooks[name].attributes
        if verb == "delete":
            is_timed = attributes["enabled"] == "true" and "freq" in attributes
            assert "periodic" in attributes["event"] or not is_timed, "a timer outlives its hook"
            del self.hooks[name]
            return
        for key, text in given.items():
            if key == "freq" and "periodic" not in attributes["event"]:
                raise Refused("set_hook_freq: Can't set hook freq value")
            attributes[key] = text or '""'
        if "periodic" in attributes["event"]:
            attributes.setdefault("freq", "120")
        if (attributes["event"], attributes["enabled"]) == (
            "periodic",
            "true",
        ) and name == "res_discovery_values":
            self._run_periodic(self.hooks[name].python)

    def _run_periodic(self, script):
        pbs = Pbs(self.home, "PERIODIC", {name: {} for name in self.nodes}).execute(script)
        for vnode, written in pbs.written.items():
            self.nodes[vnode].values.update((name, str(value)) for name, value in written.items())

    def _node(self, verb, name, given):
        if name != "@default" and name not in self.nodes:
            raise Refused("Unknown node")
        for vnode in self.nodes if name == "@default" else [name]:
            for key, text in given.items():
                if key == "comment":
                    self.nodes[vnode].comment = text
                    continue
                resource, values = self._defined(key[len(AVAILABLE) :]), self.nodes[vnode].values
                if verb == "set":
                    values[resource] = text
                elif f"@{vnode}" in self.values(resource).values():
                    raise Refused("Cannot delete busy object")
                else:
                    values.pop(resource, None)

    def _queue(self, verb, name, given):
        self._change(self.queues.setdefault(name, {}), verb, given)

    def _sched(self, verb, _, given):
        self._change(self.scheduler, verb, given)

    def _server(self, verb, _, given):
        self._change(self.attributes, verb, given)

    def _change(self, attributes, verb, given):
        for key, text in given.items():
            if verb == "unset":
                del attributes[key]
            else:
                attributes[key] = text

    def take_over(self, monkeypatch):
        """Stand in for PBS's programs and library in this process, and make waiting take no time.

        To watch the programs, a test can replace `run` afterwards.
        """
        real_load = ctypes.CDLL

        def load(path, *more, **options):
            if not str(path).endswith("/libpbs.so.0"):
                return real_load(path, *more, **options)
            if not self.has_library:
                raise OSError(f"{path}: cannot open shared object file")
            return self

        monkeypatch.setattr(ctypes, "CDLL", load)
        replace_programs(monkeypatch, lambda *argv, **options: self.run(*argv, **options))
        monkeypatch.setattr("time.sleep", lambda _: None)
        monkeypatch.setattr(sys, "argv", ["res-discovery", "install"])
        monkeypatch.setenv("PBS_HOME", str(self.home))
        return self
