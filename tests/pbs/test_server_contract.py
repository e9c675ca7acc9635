"""The double of the server against the real one: the same steps must read back the same."""

import os
import subprocess

from res_discovery.admin.deploy import hooks
from res_discovery.pbs import server, workload
from res_discovery.system.errors import CommandError

from ..server_double import Server, replace_programs
from .cluster import USER, wait_for

NAMES = ("word", "list", "mem2", "free", "held", "spare")
DEFINITIONS = [
    "create resource word type=string,flag=h",
    "create resource list type=string_array,flag=h",
    "create resource mem2 type=size,flag=h",
    *(f"create resource {name} type=string,flag=h" for name in ("free", "held", "spare")),
    "create queue q queue_type=e,enabled=t,default_chunk.word=a",
]
STEPS = [
    "create resource WORD type=long",
    'set node node1 resources_available.word="by hand; #1|2"',
    'set node node2 resources_available.list="a,b"',
    "set node node1 resources_available.MEM2=16gb",
    'set node node2 resources_available.mem2="@node1"',
    "unset node node1 resources_available.mem2",
    "unset node node2 resources_available.mem2",
    "set node nowhere resources_available.word=a",
    "set node node1 resources_available.nothing=a",
    "set node @default resources_available.free=x",
    "set resource free type=string_array",
    "unset node @default resources_available.free,resources_available.walltime",
    "set resource free type=string_array",
    "set resource free flag=hm",
    "set node node1 resources_available.spare=x",
    "set queue q default_chunk.spare=x",
    "set resource spare type=string_array",
    "delete resource spare",
    'set queue q resources_default.select="2:list=a"',
    "set server node_group_key=list",
    "set sched default only_explicit_psets=True",
    "delete resource word",
    "set resource word type=string_array",
    "delete resource held",
    "create hook res_disc_a enabled=false",
    "set hook res_disc_a freq=5",
    'set hook res_disc_a event="exechost_startup,exechost_periodic"',
    "set hook res_disc_a alarm=7",
    "import hook res_disc_a application/x-python default file",
    "import hook res_disc_a application/x-config default file",
    "set hook res_disc_a enabled=false,event=periodic",
    "delete hook res_disc_a",
    "set hook res_disc_a alarm=7",
]


def seen(step):
    try:
        server.run_script([step], {"file": b"{}\n"})
        refusal = ""
    except CommandError as error:
        refusal = server.reason(error).split(":")[0]
        refusal = refusal.partition(" resources_available.")[0]  # OpenPBS 20 does not name it.
    ours = hooks.read_all().get("res_disc_a")
    attributes = ours and {k: sorted(text.split(",")) for k, text in ours.attributes.items()}
    ever_asked_for = {demand.resource for demand in workload.with_history()}
    return {
        "refusal": refusal,
        "definitions": server.definitions(),
        "explicit": server.listing("sched")["default"].get("only_explicit_psets", "False"),
        "hook": ours and (attributes, ours.script, ours.config),
        "values": {v.name: {k: v.available.get(k) for k in NAMES} for v in server.read_vnodes()},
        "ever asked for": (workload.job_count(), ever_asked_for & set(NAMES)),
        "demands": sorted((d.kind, str(d), d.state) for d in workload.demands(NAMES)),
    }


def test_each_step(site, tmp_path, monkeypatch):
    double = Server(tmp_path)
    double.add_vnodes("node1", "node2")
    double.attributes["job_history_enable"] = "True"
    for each in (site, double):
        each.qmgr(*DEFINITIONS)
    site.submit("-h", "-q", "q", "-l", "select=2:mem2=1gb", "-l", "place=group=list")
    double.submit("2:mem2=1gb", "q", state="H", place="group=list")
    site.head.run("qdel", site.submit("-h", "-l", "select=1:held=x"))
    double.submit("1:held=x", state="F")
    site.qmgr("set server scheduling=false")
    site.head.run("pbs_rsub", "-R", "209901010000", "-D", "60", "-l", "select=1:list=b", user=USER)
    double.reserve("1:list=b")
    site.head.run("qmgr", "-c", "set node node1 comment='a\n\nName=b'")
    double.nodes["node1"].comment = "a\n\nName=b"
    wait_for(lambda: site.head.run("qstat", "-x").stdout.count(" F "), "the history")

    def real(name, *arguments, input=b"", stdout=subprocess.PIPE, cwd=None, **_):
        enter = ["nsenter", f"--target={site.head.holder.pid}", "--net", "--uts"]
        options = {"input": input, "stdout": stdout, "stderr": subprocess.PIPE, "cwd": cwd}
        environment = {**os.environ, **site.head.environment}
        return subprocess.run([*enter, name, *arguments], env=environment, **options)

    for step in STEPS:
        results = []
        for run in (real, double.run):
            with monkeypatch.context() as patch:
                replace_programs(patch, run)
                results.append(seen(step))
        for part in results[0]:
            assert results[0][part] == results[1][part], step
