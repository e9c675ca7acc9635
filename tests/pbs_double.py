"""A double of PBS's `pbs` module and of the MoM around it.

tests/pbs/test_contract.py holds each behaviour here against the real one.
"""

import builtins
import gc
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace


class Size(str):
    pass


class Resources:
    """Unset reads as None, `in` is always true, and there is no `get`."""

    def __init__(self, values, written):
        self._values, self._written = values, written

    def __getitem__(self, name):
        return self._values.get(name)

    def __contains__(self, name):
        return True

    def __setitem__(self, name, value):
        if isinstance(value, list):
            raise TypeError("an array is set as comma-joined text")
        self._values[name] = self._written[name] = value


class Pbs:
    QUEUEJOB, MODIFYJOB, EXECHOST_PERIODIC, EXECHOST_STARTUP, PERIODIC = (
        1,
        2,
        0x1000,
        0x2000,
        0x8000,
    )
    LOG_WARNING, LOG_ERROR = 6, 7
    size = Size

    def __init__(self, home, kind, memory, node="node1"):
        self.pbs_conf = {"PBS_HOME": str(home), "PBS_MOM_HOME": "", "PBS_SERVER": "head"}
        self.node, self.log, self.accepted = node, [], False
        self.written = {vnode: {} for vnode in memory}
        vnodes = {
            vnode: SimpleNamespace(resources_available=Resources(values, self.written[vnode]))
            for vnode, values in memory.items()
        }
        self._event = SimpleNamespace(
            type=getattr(self, kind),
            vnode_list=vnodes,
            hook_name="res_discovery",
            accept=self._accept,
        )

    def event(self):
        return self._event

    def get_local_nodename(self):
        return self.node

    def logmsg(self, level, line):
        self.log.append(line)

    def _accept(self):
        self.accepted = True
        raise SystemExit

    def execute(self, script, **names):
        sys.modules["pbs"] = self
        try:
            exec(
                compile(script, "<embedded code object>", "exec"), {"__name__": "builtins", **names}
            )
        except SystemExit:
            pass
        finally:
            del sys.modules["pbs"]
            gc.enable()  # A hook counts on its process ending.
        return self


def write_definitions(home, **types):
    """The whole catalogue, with `types` on top. None leaves a resource undefined."""
    from res_discovery.discovery.catalogue import CATALOGUE

    types = {**{name: resource.kind for name, resource in CATALOGUE.items()}, **types}
    path = Path(home, "mom_priv/hooks/resourcedef")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{name} type={kind} flag=h\n" for name, kind in types.items() if kind))
    return path


class Daemon:
    """A process with a MoM's marks: its lock, its open log, and the greeting in its program."""

    def __init__(self, home, greeting=b"ReplyHello from server at %s"):
        self.logs, self.program = home / "mom_logs", home / "mom_priv/sleep"
        for folder in (self.logs, self.program.parent):
            folder.mkdir(parents=True, exist_ok=True)
        self.program.write_bytes(Path("/bin/sh").read_bytes() + greeting)
        self.program.chmod(0o755)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(["sh"], executable=self.program, text=True, **pipes)
        (home / "mom_priv/mom.lock").write_text(f"{self.process.pid}\n")
        self.options = ["-L", str(self.logs), "-e", "975"]
        self.start_day("20260101")

    def _do(self, command):
        print(command, "; echo", file=self.process.stdin, flush=True)
        self.process.stdout.readline()

    def start_day(self, name):
        self._do(f"exec 3>>'{self.logs / name}'")
        self.log("Log opened")

    def log(self, line):
        self._do(f"echo '01/01/2026 10:00:00;0002;pbs_mom;Svr;pbs_mom;{line}' >&3")

    def meet_server(self):
        self.log("ReplyHello from server at 192.0.2.1:15001")

    def stop(self):
        self.process.kill()
        self.process.communicate()


class Mom:
    """Runs the real entry point in this process, and remembers what it set as a MoM does."""

    def __init__(self, home, monkeypatch):
        self.home, self.monkeypatch = home, monkeypatch
        self.node, self.memory, self.site = "node1", {"node1": {}}, {}
        self.folder = home / "mom_priv/res_discovery/hosts/node1"
        self.daemon = Daemon(home)
        monkeypatch.setattr("res_discovery.hook.mom_log.command_line", lambda: self.daemon.options)
        self.define()
        self.configure()

    def define(self, **types):
        write_definitions(self.home, **types)

    def configure(self, text=None, **keys):
        path = self.home / "config"
        path.write_text(json.dumps({"refresh": 30_000_000, **keys}) if text is None else text)
        self.monkeypatch.setenv("PBS_HOOK_CONFIG_FILE", str(path))

    def run(self, kind="EXECHOST_PERIODIC"):
        script = (Path(__file__).parent.parent / "hook/res_discovery.py").read_text()
        pbs = Pbs(self.home, kind, self.memory, self.node).execute(script, SITE=self.site)
        assert pbs.accepted
        pbs.values = pbs.written.get(self.node)
        return pbs


def log_imports(path):
    """Also a helper's, and those of modules that this file has loaded already."""
    original = builtins.__import__

    def logged(name, *more, **named):
        with open(path, "a") as file:
            file.write(name + "\n")
        return original(name, *more, **named)

    path.write_text("")
    builtins.__import__ = logged


if __name__ == "__main__":
    machine = {"__name__": "machine", "__file__": str(Path(__file__).with_name("machine.py"))}
    exec(Path(machine["__file__"]).read_text(), machine)
    machine["hide"]()
    # As PBS runs a hook: the script's path is the last word of the command line.
    home, kind, *_, path = sys.argv[1:]
    sys.argv = [""]
    imports = Path(home, f"imports.{os.getpid()}")
    pbs = Pbs(home, kind, {"node1": {}})
    if os.environ.get("AS_MOM_HOME"):
        pbs.pbs_conf.update(PBS_HOME="/no/such", PBS_MOM_HOME=home)
    script = Path(path).read_bytes()
    log_imports(imports)
    done = pbs.execute(script)
    result = {"accepted": done.accepted, "values": done.written["node1"], "log": done.log}
    modules = [*imports.read_text().split(), *(k for k in sys.modules if "res_discovery" in k)]
    print(json.dumps(dict(result, modules=modules)))
