"""The double of `pbs` against the real module: the same scripts must see the same things."""

import json

import pytest

from res_discovery.bundle import builder

from ..job_double import JobPbs, running_job, submitted_job
from ..pbs_double import Pbs, Size, write_definitions
from .cluster import USER, wait_for
from .hook_runs import host_event, run_hook

OBSERVER = """
import json, pbs
event, seen = pbs.event(), {}
resources = event.vnode_list[pbs.get_local_nodename()].resources_available
seen["vnodes"] = list(event.vnode_list.keys())
seen["type"] = [event.type == pbs.EXECHOST_PERIODIC, event.type == pbs.EXECHOST_STARTUP]
seen["constants"] = [pbs.LOG_WARNING, pbs.LOG_ERROR, event.hook_name, __name__]
seen["conf"] = [pbs.pbs_conf["PBS_SERVER"], pbs.pbs_conf.get("PBS_MOM_HOME")]
seen["unset"] = [resources["os"] is None, "os" in resources, hasattr(resources, "get")]
seen["set"] = [str(resources[name]) for name in ("gpu_cap", "gpu_mem", "gpu_count", "spec")]
seen["boolean"] = bool(resources["singularity"])
try:
    resources["os"] = ["a", "b"]
except Exception:
    seen["list"] = "refused"
try:
    event.accept()
except SystemExit:
    seen["accept"] = "exits"
with open(PATH, "w") as file:
    json.dump(seen, file)
"""


def under_real_pbs(site, tmp_path, script, values=()):
    home = tmp_path / "real"
    write_definitions(home)
    (home / "mom_logs").mkdir()
    (home / "script.py").write_bytes(script)
    environment = {**site.moms[0].environment, "PBS_HOME": str(home)}
    event = host_event(values=values)
    return run_hook(home, site.head.pbs_exec, home / "script.py", environment, event)


def test_what_a_script_sees(running_site, tmp_path):
    memory = {"gpu_cap": "sm_75,sm_70", "gpu_mem": Size("15360mb"), "gpu_count": 2, "spec": 7.5}
    memory["singularity"] = True
    real, double = tmp_path / "real.json", tmp_path / "double.json"
    under_real_pbs(running_site, tmp_path, f"PATH = '{real}'{OBSERVER}".encode(), memory.items())
    Pbs(tmp_path, "EXECHOST_PERIODIC", {"node1": memory}).execute(f"PATH = '{double}'{OBSERVER}")
    assert json.loads(real.read_text()) == json.loads(double.read_text())


def test_what_the_hook_assigns(running_site, tmp_path, mom):
    real = under_real_pbs(running_site, tmp_path, builder.script())
    assert "pbs.event().accept=True" in real.output
    expected = {
        ("node1", name): str(int(value) if isinstance(value, bool) else value)
        for name, value in mom.run().values.items()
    }
    assert real.assigned() == expected


JOB_OBSERVER = """
import json, pbs
event = pbs.event()
job = event.job
seen = [getattr(pbs, name, None) for name in CONSTANTS]
seen += [job.id, str(job.euser), str(job.exec_vnode), bool(job.in_ms_mom()), str(job.Join_Path)]
seen += [getattr(job.Resource_List, name, None) for name in ("gpu_cmode", "nonesuch")]
seen += [bool(getattr(job.Resource_List, "gpu_mps", None))]
seen += [int(job.run_version), int(job.run_count), job.Execution_Time]
seen += [job.exec_host, str(job.exec_host2), job.is_checkpointed()]
with open(PATH, "w") as file:
    json.dump(seen, file)
"""


def test_what_a_jobs_hook_sees(site, monkeypatch):
    constants = [name for name in dir(JobPbs) if name.isupper()]
    if site.is_openpbs_20:  # The job hook tells this release by the missing name.
        monkeypatch.delattr(JobPbs, "JOB_SUBSTATE_RUNNING")
    real, double = site.folder / "real.json", site.folder / "double.json"
    script = f"PATH, CONSTANTS = '%s', {constants}{JOB_OBSERVER}"
    (site.folder / "observer.py").write_text(script % real)
    site.qmgr("create resource gpu_cmode type=string,flag=m")
    site.qmgr("create resource gpu_mps type=boolean,flag=m")
    site.wait_for_definitions("gpu_mps")
    site.qmgr(
        "create hook res_disc_observer event=execjob_begin",
        f"import hook res_disc_observer application/x-python default {site.folder}/observer.py",
    )
    wait_for((site.moms[0].home / "mom_priv/hooks/res_disc_observer.PY").exists, "the hook")
    job_id = site.submit("-l", "select=1:host=node1", "-l", "gpu_cmode=shared,gpu_mps=true")
    site.output(job_id)
    job = running_job(job_id, USER, exec_vnode="(node1:ncpus=1)", gpu_cmode="shared", gpu_mps=True)
    job.Join_Path = "oe"
    JobPbs(site.folder, "EXECJOB_BEGIN", job=job).execute(script % double)
    assert json.loads(real.read_text()) == json.loads(double.read_text())


STAGES = """
import os, pbs
event = pbs.event()
files = [k for k in ("TK", "JB") if os.path.exists(f"%s/mom_priv/jobs/{event.job.id}.{k}")]
is_new = event.job.substate == 41 if event.job.substate else not event.job.session_id
is_first = event.type == pbs.EXECJOB_LAUNCH and is_new
with open("%s", "a") as file:
    print(*files, is_first, file=file)
"""


def test_the_moms_files_of_a_job_and_what_tells_its_first_task(site):
    mom, seen = site.moms[0], site.folder / "stages"
    (site.folder / "stages.py").write_text(STAGES % (mom.home, seen))
    site.qmgr(
        'create hook res_disc_stages event="execjob_begin,execjob_launch,execjob_end"',
        f"import hook res_disc_stages application/x-python default {site.folder}/stages.py",
    )
    wait_for((mom.home / "mom_priv/hooks/res_disc_stages.PY").exists, "the hook")
    script = f"{mom.pbs_exec}/bin/pbsdsh -- /bin/true"
    job = site.submit("-l", "select=1:host=node1", script=script)
    site.output(job)
    assert seen.read_text().splitlines() == ["TK False", "TK JB True", *["TK JB False"] * 2]
    wait_for(lambda: not list(mom.home.glob(f"mom_priv/jobs/{job}*")), "its files to go")


ASKER = """
import json, pbs
server = pbs.server()
seen = server and [
    getattr(server.resources_available, "discovery_install", None),
    server.vnode("nonesuch"),
    [vnode.name for vnode in server.vnodes()],
    str(server.vnode("node2").resources_available["gpu_mem"]),
    sorted({"gpu_mem", "os"} & set(server.vnode("node2").resources_available.keys())),
]
with open(PATH, "w") as file:
    json.dump(seen, file)
"""


@pytest.mark.parametrize("refuses", [False, True])
def test_what_a_host_is_told_by_the_server(site, refuses):
    real, double = site.folder / f"asked.{refuses}", site.folder / "double.json"
    site.qmgr(
        "create resource discovery_install type=string,flag=r",
        "create resource gpu_mem type=size,flag=h",
        "create resource os type=string,flag=h",
        'set server resources_available.discovery_install="a,b"',
        "set node node1 resources_available.gpu_mem=1gb",
        'set node node2 resources_available.gpu_mem="@node1"',
        "set server acl_hosts=head",
        f"set server acl_host_enable={refuses}",
    )
    (site.folder / "asker.py").write_text(f"PATH = '{real}'{ASKER}")
    try:
        site.qmgr(
            "create hook res_disc_asker event=exechost_startup",
            f"import hook res_disc_asker application/x-python default {site.folder}/asker.py",
        )
        site.wait_for_definitions("gpu_mem")
        wait_for((site.moms[0].home / "mom_priv/hooks/res_disc_asker.PY").exists, "the hook")
        site.restart(site.moms[0])
    finally:
        site.qmgr("unset server acl_host_enable,acl_hosts")
    pbs = Pbs(site.folder, "EXECHOST_STARTUP", {"node1": {}, "node2": {"gpu_mem": "@node1"}})
    pbs.server_state.own["discovery_install"], pbs.server_state.refuses = "a,b", refuses
    pbs.execute(f"PATH = '{double}'{ASKER}")
    assert json.loads(real.read_text()) == json.loads(double.read_text())


REQUEST_OBSERVER = """
import json, pbs
event, server = pbs.event(), pbs.server()
asked, seen = event.job.Resource_List, {}
seen["named"] = {name: repr(asked[name]) for name in asked.keys() if name in NAMES}
seen["defaults"] = {q.name: str(q.resources_default["place"]) for q in server.queues()}
seen["jobs"] = [
    [bool(job.schedselect), str(job.Resource_List["os"]), str(job.Job_Owner).split("@")[0]]
    for job in server.jobs()
]
with open(PATH, "w") as file:
    json.dump(seen, file)
"""


def test_what_the_servers_hooks_see_of_queues_jobs_and_an_unset_resource(site):
    real, double = site.folder / "real.json", site.folder / "double.json"
    script = f"PATH, NAMES = '%s', ['os', 'gpu_mem', 'spec', 'rack']{REQUEST_OBSERVER}"
    (site.folder / "observer.py").write_text(script % real)
    site.qmgr(
        *(f"create resource {name} type=string,flag=h" for name in ("os", "rack")),
        "create resource gpu_mem type=size,flag=h",
        "create resource spec type=float,flag=h",
        "create queue stopped queue_type=r,route_destinations=workq,enabled=t",
        'set queue stopped resources_default.place="group=rack"',
        "create hook res_disc_observer event=modifyjob",
        f"import hook res_disc_observer application/x-python default {site.folder}/observer.py",
    )
    job = site.submit("-h", "-l", "os=a,rack=b,gpu_mem=1gb,spec=1")
    site.submit("-h", "-q", "stopped", "-l", "os=b")
    done = site.head.run("qalter", "-l", "os=,gpu_mem=,spec=", job, user=USER, check=False)
    assert not done.stderr

    queues = {"stopped": {"resources_default.place": "group=rack"}}
    change = submitted_job(dict.fromkeys(("os", "gpu_mem", "spec"), ""))
    pbs = JobPbs(site.folder, "MODIFYJOB", queues, job=change)
    for os_name, schedselect in (("a", "1:os=a"), ("b", "1:os=b")):
        pbs.server_state.jobs[os_name] = submitted_job({"os": os_name}, stored=True)
        vars(pbs.server_state.jobs[os_name]).update(schedselect=schedselect, Job_Owner=f"{USER}@h")
    pbs.execute(script % double)
    assert json.loads(real.read_text()) == json.loads(double.read_text())
