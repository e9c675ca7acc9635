"""`uninstall`, on the double of a server in use."""

import subprocess

import pytest

from res_discovery.admin.deploy import node_values
from res_discovery.config.file import Config

from ...server_double import SCHED_CONFIG
from ...support import write_tree

INCUMBENT = "vnode.resources_available['os'] = name"


def heeded(server):
    return set(server.sched_config.read_text().split('"')[1].split(", ")[7:])


def test_restore_gives_back_what_was_there(admin, server):
    server.add_hook("res_discovery", "exechost_periodic", INCUMBENT, "{}", freq="60")
    server.qmgr("create resource os type=string_array,flag=h")
    server.qmgr('set node node2 resources_available.os="by hand; #1"')
    server.sched_config.write_text(SCHED_CONFIG.replace("eoe", "eoe, os"))
    before = server.state()
    admin.install("--adopt")
    admin.install("--job-hooks", timeout=9)
    installed = server.state()
    printed = admin.run("uninstall", "--restore", "--dry-run")[1]
    assert "os rocky9,el9 -> by hand; #1 on node2" in printed
    assert "-> another program's" in printed
    assert server.state() == installed
    assert admin.run("uninstall", "--restore")[0] == 0
    assert server.state() == before
    assert not admin.json("uninstall", "--restore")["changed"]


def test_a_plain_uninstall_leaves_values_and_says_so(admin, server):
    admin.install()
    printed = admin.run("uninstall")[1]
    assert server.hooks == {}
    assert "res-discovery clear" in printed
    assert admin.json("install")["conflicts"] == {}


def test_a_plain_uninstall_takes_the_words_off_the_vnodes(admin, server):
    admin.install()
    server.qmgr('set node node2 resources_available.discovery_match="os~el8|el9"')
    assert "os~el8|el9" in str(server.state())
    assert admin.run("uninstall")[0] == 0
    assert "os~el8|el9" not in str(server.state())


def test_what_is_in_use_stays_defined_and_heeded(admin, server):
    server.qmgr("create resource spec type=float,flag=h")
    admin.install()
    admin.run("install", *admin.config(exclude_hosts="node2"))
    waiting = server.submit("1:gpu_cap=sm_70")
    server.submit("1:os=el9", state="F")
    server.qmgr("create queue gpu default_chunk.gpu_vendor=nvidia")
    server.report("node2", cpu_model="mine")
    status, printed = admin.run("uninstall", "--restore")
    left = {"gpu_cap", "os", "gpu_vendor", "cpu_model", "spec"}
    assert status == 1
    assert set(server.resources) == left
    assert heeded(server) == left
    assert server.values("gpu_cap") == {}
    assert server.values("cpu_model") == {"node2": "mine"}
    assert server.queues["gpu"] == {"default_chunk.gpu_vendor": "nvidia"}
    for part in (
        f"stranded gpu_cap=sm_70: job {waiting}",
        f"; delete the definitions of {len(Config().published()) + 4 - len(left)} resources",
        f"gpu_cap: used by job {waiting}",
        "os: asked for by a job, or by one in the history",
        "gpu_vendor: used by default_chunk.gpu_vendor of queue gpu",
        "cpu_model: used by your values on node2",
    ):
        assert printed.count(part) == 1, part
    assert printed.count("Left for you") == 1
    assert not admin.json("uninstall", "--restore")["changed"]

    server.jobs.clear()
    server.qmgr("unset queue gpu default_chunk.gpu_vendor", "delete resource cpu_model")
    assert admin.run("uninstall", "--restore")[0] == 0
    assert set(server.resources) == {"spec"}
    assert heeded(server) == {"spec"}


def test_a_roll_back_reports_in_a_screen_with_what_is_lost_first(admin, server, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    server.add_vnodes(*(f"gpu{number}" for number in range(0, 600, 3)))
    server.qmgr("create resource os type=string_array,flag=h")
    server.report("node1", os="mine")
    admin.install("--adopt", "--gate", "--job-hooks")
    for number in range(300):
        server.submit("1:" + ["gpu_cap=sm_70", "os=el9", "gpu_vendor=nvidia"][number % 3])
    server.submit("1:gpu_model=v100")
    admin.run("uninstall", "--restore", "--dry-run")
    in_full = admin.printed
    admin.run("uninstall", "--restore")
    lines = admin.printed.splitlines()
    assert lines[0] == in_full.splitlines()[0] == "What is lost"
    assert "100 jobs (0.head, 3.head, 6.head, and 97 more)" in lines[1]
    assert "values  os on node1" in admin.printed
    assert "Alter or delete what is stranded: 301 jobs (0.head, 1.head, 2.head," in admin.printed
    assert len(lines) <= 28, admin.printed
    assert "Values that change" in in_full


@pytest.mark.parametrize("option", ["--purge", "--restore"])
def test_the_moms_forget_what_is_deleted_or_unset(admin, server, option):
    server.qmgr("create resource os type=string,flag=h")
    definitions = (server.home / "server_priv/resourcedef").read_text()
    admin.install()
    printed = admin.run("uninstall", option)[1]
    assert "gpu_cap" in server.forgotten
    assert ("os" in server.forgotten) == (option == "--restore")
    assert (server.home / "server_priv/resourcedef").read_text() == definitions
    assert "restart" not in printed


def test_an_interruption_meanwhile_leaves_no_trace(admin, server):
    server.qmgr("create resource os type=string,flag=h")
    server.sched_config.write_text(SCHED_CONFIG.replace("eoe", "eoe, os"))
    before = server.state(), (server.home / "server_priv/resourcedef").read_text()
    admin.install()
    server.interrupt_at = "delete resource gpu_cap"
    assert admin.run("uninstall", "--restore")[0] == 130
    assert admin.run("uninstall", "--restore")[0] == 0
    assert (server.state(), (server.home / "server_priv/resourcedef").read_text()) == before


def test_a_host_that_does_not_take_the_definitions_is_named(admin, server):
    server.add_vnodes("node3", state="down")
    admin.install()
    actions = (("node1", 2), ("node2", 2), ("node3", 2), ("node1", 0))
    lines = [f"{host}.example.org:15002 resourcedef {action} 1\n" for host, action in actions]
    (server.home / "server_priv/hooks/tracking.TR").write_text("".join(lines))
    (task,) = admin.json("uninstall", "--purge")["manual_steps"]
    assert "have not taken the new definitions: node2." in task


def test_a_later_edit_of_sched_config_stays(admin, server):
    admin.install()
    server.sched_config.write_text(server.sched_config.read_text().replace("mem,", "mem, x,", 1))
    admin.run("uninstall", "--purge")
    assert server.sched_config.read_text() == SCHED_CONFIG.replace("mem,", "mem, x,")


def test_the_old_hook_is_not_brought_back_over_an_indirect_value(admin, server):
    server.add_hook("res_discovery", "exechost_periodic", INCUMBENT, "{}")
    admin.install(disable=["os"])
    server.qmgr("create resource os type=string,flag=h")
    server.report("node1", os="@node2")
    before = server.state()
    status, printed = admin.run("uninstall", "--restore")
    assert status == 1
    assert "os on node1" in printed
    assert server.state() == before


def test_without_a_record_it_does_not_guess(admin, server):
    admin.install()
    (server.home / "server_priv/res_discovery/backup.json").unlink()
    assert admin.run("uninstall", "--purge")[0] == 2
    assert admin.run("uninstall")[0] == 0
    assert server.hooks == {}


@pytest.fixture
def large(admin, server):
    """Each host had a value of its own, and some hosts have values that were never the hook's."""
    server.add_vnodes(*(f"n{number}" for number in range(200)))
    server.qmgr("create resource os type=string,flag=h", "create resource gpu_mem type=size,flag=h")
    for number in range(200):
        server.report(f"n{number}", os=f"mine {number}")
    server.sched_config.write_text(SCHED_CONFIG.replace("eoe", "eoe, os, gpu_mem"))
    before = server.state()
    admin.install("--adopt")
    admin.run("install", "--force", *admin.config(exclude_hosts="node1"))
    server.report("node1", gpu_mem="1gb")
    before[1]["node1"]["gpu_mem"] = "1gb"
    server.log.clear()
    return before


def test_many_vnodes_cost_few_commands(admin, server, large):
    assert admin.run("uninstall", "--restore")[0] == 0
    assert server.state() == large
    assert len([command for command in server.log if " node " in command]) == 1
    assert node_values.HOOK not in server.hooks


@pytest.mark.parametrize(
    "moment", ["unset node", "create hook", "enabled=true", "delete hook res_discovery_v"]
)
def test_an_interruption_loses_no_value(admin, server, large, moment):
    server.interrupt_at = moment
    assert admin.run("uninstall", "--restore")[0] == 130
    assert admin.run("uninstall", "--restore")[0] == 0
    assert server.state() == large


def test_doctor_and_install_finish_what_was_interrupted(admin, server, large):
    server.interrupt_at = "create hook"
    admin.run("uninstall", "--restore")
    admin.paste(admin.findings()["interrupted"]["fix"])
    assert server.values("gpu_mem") == {"node1": "1gb"}


def test_where_the_servers_hook_does_nothing_qmgr_does_it(admin, server, large, monkeypatch):
    monkeypatch.setattr(server, "_run_periodic", lambda script: None)
    assert admin.run("uninstall", "--restore")[0] == 0
    assert server.state() == large


def test_a_value_that_could_not_be_put_back_is_never_unset(admin, server, large):
    server.report("node1", gpu_mem="@node2")
    server.report("node1", gpu_model="both ' and \"")
    printed = admin.run("uninstall", "--restore")[1]
    assert server.values("gpu_mem") == {"node1": "@node2", "node2": "16384mb"}
    assert server.values("gpu_model") == {"node1": "both ' and \""}
    assert "gpu_mem stays on node2: other vnodes point at it" in printed


def test_it_says_what_stays_on_the_hosts_and_its_command_removes_only_that(admin, tmp_path):
    admin.install()
    (note,) = admin.json("uninstall")["notes"]
    home = write_tree(
        tmp_path / "a mom", {"mom_priv": {"res_discovery/hosts/n/state": "", "config": ""}}
    )
    (tmp_path / "pbs.conf").write_text(f"PBS_HOME=/nowhere\nPBS_MOM_HOME='{home}'\n")
    script = note.partition("\n")[2].replace("/etc", str(tmp_path)).replace("/run", str(tmp_path))
    subprocess.run(["sh", "-ec", script], check=True)
    assert [path.name for path in (home / "mom_priv").iterdir()] == ["config"]
    assert admin.json("uninstall")["notes"] == []


def test_a_resource_that_the_scheduler_sorts_by_stays_defined(admin, server):
    admin.install()
    with server.sched_config.open("a") as file:
        file.write('node_sort_key: "spec LOW" ALL\n#node_sort_key: "gpu_mem LOW" ALL\n')
    in_use = {
        "gpu_cap": "sm_70",
        "os": "el9",
        "gpu_model": "v100",
        "cgroups": "v1",
        "cpu_flag": "a",
    }
    for name, value in in_use.items():
        server.submit(f"1:{name}={value}")
    printed = admin.run("uninstall", "--purge")[1]
    assert f"unused. spec: used by a sort key in {server.sched_config}" in printed
    assert set(server.resources) == {"spec", *in_use}
