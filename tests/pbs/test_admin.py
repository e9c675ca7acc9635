"""doctor, uninstall, inventory and match, against the real server and scheduler."""

import json
import os

import pytest

from res_discovery import __version__

from ..standins.gpus import T4
from ..support import needs_incumbent, write_program, write_tree
from .cluster import USER, wait_for


def failures(site):
    done = site.command("doctor", "--json", check=False)
    found = [check for check in json.loads(done.stdout)["checks"] if check["status"] == "fail"]
    assert done.returncode == bool(found)
    return found


def follow_advice(site, name, by_hand=lambda: None):
    """Runs the commands that doctor gives for its check `name`, and waits for a clean bill."""
    check = wait_for(lambda: [c for c in failures(site) if c["name"] == name], f"fault {name}")[0]
    assert site.paste(check["fix"]).returncode == 0
    by_hand()
    wait_for(lambda: not failures(site), f"doctor to pass after {check}")


def test_doctor_finds_each_planted_fault_and_its_advice_mends_it(site):
    follow_advice(site, "hook")
    site.plug(site.moms[0], T4)
    site.install()
    for mom in site.moms:  # A MoM takes up a new period only when the old one ends.
        site.restart(mom)
    write_tree(site.folder, {"broken": '{"timeout": }'})
    script = site.qmgr("export hook res_discovery application/x-python default")
    write_tree(site.folder, {"old.py": script[script.index("#!") :].replace(__version__, "0.9", 1)})
    load = "import hook res_discovery application/x-{} default {}"
    for name, plant in {
        "hook state": "set hook res_discovery enabled=false",
        "hook events": "set hook res_discovery event=exechost_periodic",
        "hook alarm": "set hook res_discovery alarm=5",
        "hook fail_action": "set hook res_discovery fail_action=offline_vnodes",
        "hook version": load.format("python", site.folder / "old.py"),
        "config": load.format("config", site.folder / "broken"),
        "definitions": "delete resource gpu_model",
        "flags": "set resource gpu_mem flag=nh",
        "host values": "unset node node2 resources_available.discovery_errors",
    }.items():
        # After a change to its hook a host sends every value, which would mend the last fault.
        site.count_periods(site.moms[0], 3 if name == "host values" else 0)
        site.qmgr(plant)
        follow_advice(site, name)

    site.set_sched_config(site.sched_config.read_text().replace(" gpu_cap,", ""))
    wait_for(lambda: " gpu_cap" in site.sched_config.read_text(), "the server's hook to mend it")
    wait_for(lambda: not failures(site), "doctor to pass")
    assert site.placement("-l", "gpu_cap=sm_99") == set()

    rival = (
        "import pbs\nfor v in pbs.event().vnode_list.values(): v.resources_available['os'] = 'x'"
    )
    write_tree(site.folder, {"rival.py": rival})
    site.qmgr("create hook res_disc_rival event=exechost_startup")
    site.qmgr(f"import hook res_disc_rival application/x-python default {site.folder}/rival.py")
    follow_advice(site, "other hooks")

    site.plug(site.moms[0], T4, quirks=["init_error 18"])
    (check,) = wait_for(lambda: failures(site), "the error")
    assert check["detail"] == "node1: NVIDIA's library was upgraded under the loaded driver"
    site.plug(site.moms[0], T4)
    wait_for(lambda: not failures(site), "the error to clear")
    assert site.command("doctor").returncode == 0


def restart_moms_with(site, definition):
    site.wait_for_definitions(definition)
    for mom in site.moms:
        site.restart(mom)


def test_doctor_retypes_a_plain_string(site):
    site.qmgr(
        "create resource gpu_cap type=string,flag=h", "create resource gpu_mem type=long,flag=h"
    )
    site.plug(site.moms[0], T4)
    site.install(disable="gpu_mem")
    assert "hides compute_70" in failures(site)[0]["detail"]
    follow_advice(site, "types", lambda: restart_moms_with(site, "gpu_cap type=string_array"))
    wait_for(lambda: "compute_70" in site.nodes()["node1"].get("gpu_cap", ""), "the whole array")
    assert site.hosts_for("gpu_cap=compute_70") == {"node1"}

    site.install()
    assert "gpu_mem is a long" in failures(site)[0]["detail"]
    follow_advice(site, "types", lambda: restart_moms_with(site, "gpu_mem type=size"))
    site.wait_for_value("node1", "gpu_mem", "15360mb")


def test_a_job_that_doctor_has_corrected_is_under_the_gate_only_while_that_is_on(site):
    site.plug(site.moms[0], T4)
    site.install("--no-job-hooks", "--gate")
    job = site.submit("-h", "-l", "select=1:gpu_model=T4")
    assert site.paste(site.findings()["waiting jobs"]["fix"]).returncode == 0
    assert "gpu_model=t4" in site.job(job)["schedselect"]
    assert "degraded=False" in site.job(job)["schedselect"]
    site.command("install", "--no-gate")
    assert "degraded" not in site.job(job)["schedselect"]


def test_doctor_finds_the_clashes_with_pbs_cgroups(site):
    hosts = {"node1": {"cgroups": "memory,v2"}, "node2": {"cgroups": "memory,v1"}}
    site.install(gpu={"set_ngpus": True, "exclude": "T400"}, overrides=hosts)
    subsystems = {"memsw": {"enabled": True}, "devices": {"enabled": "host in: node*"}}
    site.enable_pbs_cgroups(cgroup=subsystems, script="import pbs")
    found = {check["name"]: check for check in failures(site)}
    assert set(found) == {"gpu.set_ngpus", "gpu.exclude", "cgroup v2", "swap accounting"}
    assert "swapaccount=1" in found["swap accounting"]["fix"][0]
    assert found["cgroup v2"]["detail"].endswith("node1")

    site.install(overrides={**hosts, "node2": {"cgroups": "memory,memsw,v1"}})
    site.enable_pbs_cgroups(
        cgroup={"memsw": {"enabled": True}}, exclude_hosts=["*1"], script="import pbs"
    )
    wait_for(lambda: not failures(site), "no more clashes")


def everything(site):
    values = {
        name: {key: text for key, text in node.items() if not key.startswith("last_")}
        for name, node in site.nodes().items()
    }
    return site.qmgr("print server", "print hook"), site.sched_config.read_text(), values


@needs_incumbent
def test_restore_gives_back_the_incumbent(site):
    site.plug(site.moms[0], T4)
    site.install_incumbent()
    site.qmgr("create resource gpu_model type=string_array,flag=h")
    site.qmgr('set node node2 resources_available.gpu_model="by hand; #1,two"')
    site.qmgr("set node node2 resources_available.cuda_version=12.10")
    site.set_sched_config(site.sched_config.read_text().replace(" eoe,", " eoe, gpu_model,"))
    before = everything(site)
    site.install("--adopt", only_hosts=".")
    site.install(timeout=9)
    assert site.nodes()["node2"]["gpu_model"] == "None"

    installed = everything(site)
    assert "delete resource cpu_arch" in site.command("uninstall", "--restore", "--dry-run").stdout
    assert everything(site) == installed
    site.command("uninstall", "--restore")
    assert everything(site) == before
    assert not site.json("uninstall", "--restore")["changed"]

    for mom in site.moms:
        site.restart(mom)
    site.restart_server()
    for name, values in everything(site)[2].items():
        assert values == before[2][name]


def test_uninstall_and_purge_remove_only_their_own(site):
    site.qmgr("create resource os type=string,flag=h", "create resource mine type=long")
    site.install()
    site.set_sched_config(site.sched_config.read_text().replace('"ncpus,', '"ncpus, mine,'))
    site.moms[1].stop("mom")
    assert "stale" in site.command("uninstall").stdout
    assert "res_discovery" not in site.qmgr("list hook")
    assert site.nodes()["node1"]["pbs_server"] == "head"

    site.command("install", "--adopt")  # The host that is down does not block the hook's name.
    site.moms[1].run("pbs_mom")
    site.wait_until_up()
    site.command("uninstall", "--purge")
    assert set(site.listing("qmgr", "-c", "list resource")) == {"os", "mine"}
    expected = site.stock_sched_config.replace('"ncpus,', '"ncpus, mine,')
    assert site.sched_config.read_text() == expected.replace(' eoe"', ' eoe, os"')

    site.install("--adopt")
    assert site.hosts_for("cpu_arch=x86_64") == {"node1", "node2"}
    busy = site.command("uninstall", "--purge", check=False)
    assert (busy.returncode, "cpu_arch: asked for by a job" in busy.stdout) == (1, True)
    site.head.run("sh", "-c", "qselect -x | xargs qdel -x")
    site.command("uninstall", "--purge")
    assert set(site.listing("qmgr", "-c", "list resource")) == {"os", "mine"}


@needs_incumbent
@pytest.mark.parametrize("lines", [1, 3])
def test_an_interrupted_install_and_restore_can_be_run_again(site, lines):
    site.install_incumbent()
    before = everything(site)
    # This qmgr gets a few commands of the script that changes the hook done, and dies.
    real = site.head.pbs_exec / "bin/qmgr"
    body = f"""[ "$1" = -a ] || exec {real} "$@"
        cat > script
        grep -q 'import hook' script || exec {real} -a < script
        head -n {lines} script | {real} -a; kill -KILL $PPID"""
    dying = os.path.dirname(write_program(site.folder / "dying/qmgr", body))
    path = {"PATH": dying + ":" + site.head.environment["PATH"]}
    # A run that is under way during the change is followed by a whole period.
    for command in (["install", "--adopt", "--freq", "2"], ["uninstall", "--restore"]):
        assert site.command(*command, environment=path, check=False).returncode
        site.command(*command)
        if command[0] == "install":
            site.wait_for_value("node1", "discovery_errors", "None")
    assert everything(site) == before


def test_inventory_and_match_need_no_privilege(site):
    site.plug(site.moms[0], T4)
    site.split_into_vnodes(site.moms[0])
    site.install()
    site.command("bundle", "-o", site.folder / "bundle.PY")

    def as_a_user(*arguments):
        done = site.head.run("python3", site.folder / "bundle.PY", *arguments, "--json", user=USER)
        return json.loads(done.stdout)

    kinds = as_a_user("inventory")["kinds"]
    assert [(kind["names"], kind["resources"]["ncpus"]) for kind in kinds][0] == ("node1", "2")
    assert as_a_user("match", "select=1:gpu_cap=sm_70")["chunks"][0]["hosts"] == ["node1"]


def test_restore_undoes_only_what_the_hook_wrote(site):
    site.qmgr(
        "create resource os type=string,flag=h", "create resource cpu_vendor type=string,flag=h"
    )
    site.install()
    site.command("install", "--config", site.config(exclude_hosts="node2"))
    config = site.moms[1].home / "mom_priv/hooks/res_discovery.CF"
    wait_for(lambda: "node2" in config.read_text(), "the new config")
    site.qmgr("set node node2 resources_available.os=by_hand")
    site.command("uninstall")
    site.command("install", "--config", site.config(exclude_hosts="node2"))  # No --adopt is needed.
    site.command("uninstall", "--restore")
    left = {
        name: {k: node[k] for k in ("os", "cpu_vendor") if k in node}
        for name, node in site.nodes().items()
    }
    assert left == {"node1": {}, "node2": {"os": "by_hand"}}
