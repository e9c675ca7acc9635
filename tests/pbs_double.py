"""A double of PBS's `pbs` module and of the MoM around it.

tests/pbs/test_contract.py holds each behaviour here against the real one.
"""

import builtins
import gc
import json
import os
import signal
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

    def keys(self):
        return [name for name, value in self._values.items() if value is not None]

    def __setitem__(self, name, value):
        if isinstance(value, list):
            raise TypeError("an array is set as comma-joined text")
        self._values[name] = self._written[name] = value


class ServerState:
    """What the server has, as `pbs.server()` shows it. It can refuse the question, or stall."""

    def __init__(self, vnodes=None):
        self.values, self.own = {} if vnodes is None else vnodes, {}
        self.refuses = self.stalls = False
        self.jobs = {}  # The state of each.
        self.sharing = Pbs.ND_DEFAULT_SHARED
        self.questions = None  # A file that grows by a byte at each, since a helper asks.

    @property
    def resources_available(self):
        resources = Resources(self.own, {})
        vars(resources).update(self.own)
        return resources

    def reached(self):
        if self.questions:
            with open(self.questions, "a") as file:
                file.write("?")
        if self.stalls:
            signal.pause()
        return None if self.refuses else self

    def vnode(self, name):
        if name not in self.values:
            return None
        available = Resources(self.values[name], {})
        return SimpleNamespace(name=name, resources_available=available, sharing=self.sharing)

    def vnodes(self):
        return map(self.vnode, self.values)

    def job(self, name):
        return SimpleNamespace(job_state=self.jobs[name]) if name in self.jobs else None


class Pbs:
    QUEUEJOB, MODIFYJOB, EXECHOST_PERIODIC, EXECHOST_STARTUP, PERIODIC = (
        1,
        2,
        0x1000,
        0x2000,
        0x8000,
    )
    LOG_WARNING, LOG_ERROR = 6, 7
    ND_DEFAULT_SHARED, ND_DEFAULT_EXCL, ND_FORCE_EXCL = 1, 2, 4
    ND_DEFAULT_EXCLHOST, ND_FORCE_EXCLHOST = 5, 6
    JOB_STATE_QUEUED, JOB_STATE_RUNNING, JOB_STATE_EXPIRED = 1, 4, 6
    JOB_STATE_MOVED, JOB_STATE_FINISHED = 8, 9
    size = Size

    def __init__(self, home, kind, memory, node="node1"):
        self.pbs_conf = {"PBS_HOME": str(home), "PBS_MOM_HOME": "", "PBS_SERVER": "head"}
        self.node, self.log, self.accepted = node, [], False
        self.written = {vnode: {} for vnode in memory}
        self.server_state = ServerState(memory)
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
        if kind == "EXECHOST_PERIODIC":
            self._event.job_list = {}

    def event(self):
        return self._event

    def server(self):
        return self.server_state.reached()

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


class Mom:
    """Runs the real entry point in this process, and remembers what it set as a MoM does."""

    def __init__(self, home, monkeypatch):
        self.home, self.monkeypatch = home, monkeypatch
        self.node, self.memory, self.site = "node1", {"node1": {}}, {}
        self.folder = home / "mom_priv/res_discovery/hosts/node1"
        self.server = ServerState()
        self.jobs = {}
        self.define()
        self.configure()
        self.server.questions = home / "questions"
        self.server.questions.touch()

    def install(self, name="new"):
        """As `install` does: the script and the server both get the installation's name."""
        self.site["installation"] = self.server.own["discovery_install"] = name

    def define(self, **types):
        write_definitions(self.home, **types)

    def configure(self, text=None, **keys):
        path = self.home / "config"
        path.write_text(json.dumps({"refresh": 30_000_000, **keys}) if text is None else text)
        self.monkeypatch.setenv("PBS_HOOK_CONFIG_FILE", str(path))

    def run(self, kind="EXECHOST_PERIODIC"):
        script = (Path(__file__).parent.parent / "hook/res_discovery.py").read_text()
        for vnode in self.memory:
            self.server.values.setdefault(vnode, {})
        self.server.questions.write_text("")
        pbs = Pbs(self.home, kind, self.memory, self.node)
        pbs.server_state = self.server
        if kind == "EXECHOST_PERIODIC":
            pbs.event().job_list.update(self.jobs)
        assert pbs.execute(script, SITE=self.site).accepted
        for vnode, written in pbs.written.items():
            self.server.values[vnode].update(written)
        pbs.has_asked = bool(self.server.questions.read_text())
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
