"""A site with values of its own, queue defaults, jobs, a host that is down, and restarts."""

import subprocess

import pytest

from res_discovery.discovery.catalogue import CATALOGUE

from ..standins.gpus import T4, V100
from ..support import COMMAND
from .cluster import USER, wait_for


@pytest.fixture
def in_use(site):
    site.plug(site.moms[0], V100)
    site.qmgr(
        "create resource gpu_model type=string_array,flag=h",
        "set node node1 resources_available.gpu_model=V100",
        "create queue gpu queue_type=e,enabled=t,started=t,default_chunk.gpu_model=V100",
        "set server node_group_key=gpu_model",
    )
    site.set_sched_config(site.stock_sched_config.replace(' eoe"', ' eoe, gpu_model"'))
    site.running = site.submit("-q", "gpu", script="sleep 600")
    site.waiting = site.submit("-h", "-q", "gpu")
    wait_for(lambda: site.job(site.running)["job_state"] == "R", "a running job")
    return site


def with_config(site, *options, **keys):
    return site.json("install", "--freq", "1", "--config", site.config(**keys), *options)


def test_adopt_names_what_it_strands_and_its_commands_mend_that(in_use):
    site = in_use
    request = ["-R", "209901010000", "-D", "60", "-l", "select=1:gpu_model=V100"]
    reservation = site.head.run("pbs_rsub", *request, user=USER).stdout.split()[0]
    site.head.run("qmgr", "-c", "set node node2 comment='failed:\n\nnode9\n/scratch'")
    site.head.run("qmgr", "-c", "set sched default comment='a\nSched b'")
    refused = with_config(site)
    assert (refused["changed"], list(refused["conflicts"])) == (False, ["gpu_model"])
    done = with_config(site, "--adopt")
    assert done["dependents"] == refused["dependents"]
    assert sorted((each["kind"], each["stranded"]) for each in done["dependents"]) == [
        ("job", False),
        ("job", True),
        ("queue", True),
        ("reservation", True),
        ("server", False),
    ]
    site.head.run("qmgr", "-c", "unset node node2 comment")
    site.wait_for_value("node1", "gpu_model", "v100_sxm2_16gb")
    (task,) = done["manual_steps"]
    commands = task.split("\n")[1:]
    assert site.findings()["defaults"]["fix"] == commands[:1]
    assert site.paste(commands).stderr == ""
    site.head.run("qrls", site.waiting)
    site.output(site.waiting)
    assert site.placement("-q", "gpu") == {"node1"}
    assert reservation in site.findings()["waiting jobs"]["detail"]
    site.head.run("pbs_rdel", reservation)
    assert (site.findings(), site.job(site.running)["job_state"]) == ({}, "R")


def test_rename_keeps_the_sites_resource_beside_ours(in_use):
    site = in_use
    site.install("--job-hooks=submit", rename={"gpu_model": "gpu_name"})
    site.wait_for_value("node1", "gpu_name", "v100_sxm2_16gb")
    assert site.placement("-q", "gpu", "-l", "select=1", "-l", "gpu_name=v100") == {"node1"}
    respelt = site.submit("-h", "-l", "gpu_name=V100")
    assert "gpu_name=v100" in site.job(respelt)["Resource_List.select"]
    site.head.run("qdel", respelt)
    assert site.json("match", "gpu_name=v100,gpu_model=V100")["chunks"][0]["hosts"] == ["node1"]
    assert (site.findings(), site.nodes()["node1"]["gpu_model"]) == ({}, "V100")


def test_log_only_shows_a_value_that_was_set_by_hand(in_use):
    mom = in_use.moms[0]
    seen = len(mom.log())
    assert with_config(in_use, log_only=True)["values"][0]["old"] == "V100"
    wait_for(lambda: "would change gpu_model: V100 -> v100_sxm2" in mom.log()[seen:], "the line")
    assert "(unset)" not in mom.log()[seen:]


def test_restore_never_lets_a_waiting_job_run_on_the_wrong_host(in_use):
    site = in_use
    site.install(disable="gpu_model")
    job = site.submit("-l", "select=1:gpu_cap=sm_90")
    site.qmgr("set queue gpu default_chunk.cpu_vendor=x")
    site.take_down(site.moms[1])
    found = site.json("uninstall", "--restore")
    assert set(found["definitions_left"]) == {"gpu_cap", "cpu_vendor"}
    assert set(site.listing("qmgr", "-c", "list resource")) == {
        "gpu_model",
        "gpu_cap",
        "cpu_vendor",
    }
    assert site.placement("-l", "select=1:ncpus=1") == {"node1"}  # So a cycle has run.
    assert site.job(job)["job_state"] == "Q"

    site.head.run("qdel", "-x", job)
    site.qmgr("unset queue gpu default_chunk.cpu_vendor")
    site.command("uninstall", "--restore")
    assert site.sched_config.read_text() == site.stock_sched_config.replace(
        ' eoe"', ' eoe, gpu_model"'
    )


def has_config(mom, word):
    return word in (mom.home / "mom_priv/hooks/res_discovery.CF").read_text()


def test_no_command_overwrites_an_indirect_value(site):
    site.plug(site.moms[1], T4)
    point = 'set node node2 resources_available.gpu_mem="@node1"'
    site.qmgr("create resource gpu_mem type=size,flag=h")
    site.qmgr("set node node1 resources_available.gpu_mem=1gb", point)
    for keys in ({}, {"only_hosts": "node1"}, {"log_only": True}):
        found = with_config(site, "--adopt", **keys)
        assert (found["changed"], found["indirect"]) == (False, {"gpu_mem": ["node2"]})


def test_retyping_loses_nothing_while_pbs_refuses_or_after(site):
    site.qmgr("create resource gpu_cap type=string,flag=h")
    site.qmgr('set node node2 resources_available.gpu_cap="by hand"')
    site.plug(site.moms[0], T4)
    site.install(overrides={"node2": {"gpu_cap": None}})
    job = site.submit("-l", "gpu_cap=sm_75")
    site.output(job)
    before, fix = site.values(), site.findings()["types"]["fix"]
    assert "in the history" in " ".join(site.paste(fix).stdout.split())
    assert site.values() == before
    site.head.run("qdel", "-x", job)
    assert site.paste(fix).returncode == 0
    assert (site.values(), site.findings()) == (before, {})


def test_two_commands_never_run_at_once(site):
    enter = ["nsenter", f"--target={site.head.holder.pid}", "--net", "--uts", "--mount"]
    first = subprocess.Popen([*enter, *COMMAND, "install"], env=site.head.environment)
    wait_for(lambda: "gpu_cap" in site.qmgr("list resource"), "its first step")
    second = site.command("uninstall", "--purge", check=False)
    assert (first.wait(), second.returncode, "is changing PBS" in second.stderr) == (0, 2, True)


def test_restore_of_many_vnodes_with_values_of_their_own(site):
    site.add_vnodes(site.moms[0], 300)
    site.qmgr("create resource os type=string,flag=h", "create resource spec type=float,flag=h")
    site.qmgr(*(f'set node v{n} resources_available.os="mine {n}"' for n in range(300)))
    site.qmgr("set node node2 resources_available.spec=7.25,resources_available.os=x")
    site.head.run("pbsnodes", "-o", "node2")
    before = site.values()
    site.install("--adopt", spec={".": 1})
    site.wait_for_value("v299", "discovery_errors", "None")
    site.take_down(site.moms[1])
    state, seen = site.nodes()["node2"]["state"], len(site.head.log("server"))
    site.command("uninstall", "--restore")
    assert "res_discovery_values" in site.head.log("server")[seen:]
    assert site.head.log("server")[seen:].count("Type 9 request") < 100  # qmgr's commands
    assert (site.values(), site.nodes()["node2"]["state"]) == (before, state)
    assert list(site.listing("qmgr", "-c", "list hook")) == ["pbs_cgroups"]
    site.take_down(site.moms[0])
    site.head.stop("server")
    site.head.run("pbs_server")

    def saved(values):
        """OpenPBS 20 forgets what a MoM has reported, until that MoM is back."""
        found = ((name, k, text) for name in values for k, text in values[name].items())
        return {each for each in found if not site.is_openpbs_20 or each[1] in CATALOGUE}

    wait_for(lambda: saved(site.values()) == saved(before), "the saved values")
