"""`install`, on the double of a server in use."""

import fcntl
import json
import os

import pytest

from res_discovery import __version__
from res_discovery.bundle import builder, header
from res_discovery.discovery.catalogue import CATALOGUE
from res_discovery.system import progress

HOOK = "res_discovery"


@pytest.fixture
def in_use(server):
    """A site with its own gpu_model, on which a queue, jobs and a reservation depend."""
    server.qmgr(
        "create resource gpu_model type=string_array,flag=h",
        "set node node1 resources_available.gpu_model=V100",
        "create queue gpu default_chunk.gpu_model=V100",
        "set server node_group_key=gpu_model",
    )
    server.submit("1:ncpus=2", "gpu")
    server.submit("2:gpu_model=V100", state="R")
    server.submit("1", place="group=gpu_model")
    server.submit("1:ncpus=1")
    server.reserve("1:gpu_model=V100")
    server.nodes["node2"].comment = "broken:\n\nnode9\nName=node9"
    return server


def test_a_job_id_is_taken_before_any_change_and_only_then(admin, server):
    admin.run("install", "--dry-run")
    assert server.first_job_id_after is None
    admin.run("install")
    assert server.first_job_id_after == []
    server.first_job_id_after = None
    admin.run("install")
    assert server.first_job_id_after is None


def test_a_first_install_and_a_second(admin, server):
    before = server.state()
    assert (
        "create resource gpu_cap type=string_array,flag=h" in admin.run("install", "--dry-run")[1]
    )
    assert server.state() == before
    assert os.listdir(server.home / "server_priv") == ["hooks"]
    status, printed = admin.run("install")
    assert status == 0
    assert f"Hook: none -> {__version__}" in printed
    by_default = CATALOGUE.keys() - {"gpu_degraded", "discovery_facts"}
    plumbing = {"discovery_install", "discovery_match", "discovery_names", "discovery_unsaved"}
    assert set(server.resources) == {*by_default, *plumbing}
    assert set(server.hooks) == {HOOK, HOOK + "_submit", HOOK + "_server"}
    assert ", gpu_cap, " in server.sched_config.read_text()
    assert server.hooks[HOOK].attributes["enabled"] == "true"
    assert admin.run("install") == (0, "Nothing to change.")


def test_the_period_changes_only_while_the_hook_is_disabled(admin):
    admin.install()
    script = admin.json("install", "--freq", "9")["qmgr"]
    assert [line.split()[-1] for line in script] == [
        *("enabled=false", "freq=9", "enabled=true"),
        # The server's script has the period too, to come back to after a new word.
        *("enabled=false", "freq=9", "res_discovery_server.PY", "enabled=true"),
    ]


def test_it_stops_at_the_sites_values_and_shows_who_depends_on_them(admin, in_use):
    before = in_use.state()
    status, printed = admin.run("install")
    assert status == 1
    assert in_use.state() == before
    assert "gpu_model V100 -> (what the host finds) on node1" in printed
    found = {tuple(each.values()) for each in admin.json("install")["dependents"]}
    assert found == {
        ("server", "head", "node_group_key=gpu_model", False),
        ("queue", "gpu", "default_chunk.gpu_model=V100", True),
        ("reservation", "R0.head", "gpu_model=V100", True),
        ("job", "0.head", "gpu_model=V100", True),
        ("job", "1.head", "gpu_model=V100", False),
        ("job", "2.head", "place=group=gpu_model", False),
    }


def test_adopt_shows_the_changes_first_and_leaves_commands_that_mend(admin, in_use):
    shown, run = [], in_use.run

    def watched(program, *arguments, **options):
        if arguments == ("-a",) and not shown:
            shown.append(admin.capsys.readouterr().out)
        return run(program, *arguments, **options)

    in_use.run = watched
    assert admin.run("install", "--adopt")[0] == 1
    assert "stranded  default_chunk.gpu_model=V100: queue gpu" in shown[0]
    assert '\n  qmgr -c "set queue gpu default_chunk.gpu_model=v100"\n' in admin.printed
    assert "\n  qalter -l select=1:ncpus=2:gpu_model=v100 0.head\n" in admin.printed


def test_no_guess_is_given_where_the_new_value_may_be_a_longer_name(admin, in_use):
    in_use.resources["gpu_model"]["type"] = "string"
    (task,) = admin.json("install", "--adopt")["manual_steps"]
    assert "queue gpu" in task
    assert "qmgr -c" not in task


def test_rename_keeps_the_sites_values_and_strands_nothing(admin, in_use):
    found = admin.json("install", *admin.config(rename={"gpu_model": "gpu_name"}))
    assert found["changed"] is True
    assert found["dependents"] == []
    assert found["manual_steps"] == []
    assert "gpu_name" in in_use.resources
    assert in_use.values("gpu_model") == {"node1": "V100"}


def test_a_first_config_is_not_shown_against_the_list_of_defaults(admin, server):
    admin.run("install")
    found = admin.json("install", "--dry-run", *admin.config(timeout=9))
    assert found["config_diff"][3:] == ['+{"timeout": 9}']
    assert admin.json("install", "--dry-run")["config_diff"] == []


def test_a_new_config_shows_its_diff_and_the_values_that_it_gives(admin, server):
    admin.install()
    server.submit("1:os=el9")
    server.submit("1:gpu_cap=sm_70")
    overrides = {"node1": {"gpu_mem": "8gb"}, ".": {"os": "el8"}}
    found = admin.json(
        "install", "--dry-run", *admin.config(overrides=overrides, cpu_flag_filter="a")
    )
    assert found["config_diff"][-2] == "-{}"
    assert [tuple(each.values()) for each in found["values"]] == [
        ("gpu_mem", "16384mb", "8192mb", ["node1"], True),
        ("os", "rocky9,el9", "el8", ["node1", "node2"], True),
    ]
    assert [(each["name"], each["stranded"]) for each in found["dependents"]] == [("0.head", True)]


def test_a_downgrade_is_called_one(admin, server):
    admin.install()
    hook = server.hooks[HOOK]
    hook.python = hook.python.replace(__version__.encode(), b"99.0.0", 1)
    printed = admin.run("install")[1]
    assert "Hook: 99.0.0" in printed
    assert "this is a downgrade" in printed


def test_log_only_tells_the_administrator_and_the_hosts_what_would_be_overwritten(admin, in_use):
    status, printed = admin.run("install", *admin.config(log_only=True))
    assert status == 0
    assert "would change without log_only gpu_model V100 ->" in printed
    assert header.read_site(in_use.hooks[HOOK].python).values_of("node1") == {"gpu_model": "V100"}
    assert admin.findings()["log_only"]["detail"].endswith("would overwrite gpu_model on node1")
    assert not admin.json("install")["changed"]


def test_a_value_from_the_server_stays_text_in_the_script(admin, in_use):
    text = "'\"\\\n}); import os #é"
    in_use.report("node1", gpu_model=text)
    admin.run("install", *admin.config(log_only=True))
    script = in_use.hooks[HOOK].python
    compile(script, "hook", "exec")
    assert header.read_site(script).values_of("node1") == {"gpu_model": text}


@pytest.mark.parametrize("options", [[], ["--adopt"], ["--adopt", "--dry-run"]])
@pytest.mark.parametrize("keys", [{}, {"only_hosts": "node1"}, {"log_only": True}])
def test_an_indirect_value_stops_it_with_any_option(admin, server, options, keys):
    server.qmgr("create resource GPU_mem type=size,flag=h")
    server.report("node1", GPU_mem="16gb")
    server.report("node2", GPU_mem="@node1")
    before = server.state()
    status, printed = admin.run("install", *admin.config(**keys), *options)
    assert status == 1
    assert "GPU_mem on node2" in printed
    assert server.state() == before


@pytest.mark.parametrize(
    "keys",
    [
        {"disable": "gpu_mem"},
        {"rename": {"gpu_mem": "vram"}},
        {"exclude_hosts": "node2"},
        {"overrides": {"node2": {"gpu_mem": None}}},
    ],
)
def test_what_protects_an_indirect_value(admin, server, keys):
    server.qmgr("create resource gpu_mem type=size,flag=h")
    server.report("node2", gpu_mem="@node1")
    assert admin.json("install", *admin.config(**keys))["changed"]


def test_numbers_on_a_hosts_other_vnodes(admin, server):
    server.add_vnodes("node1[0]", "node1[1]")
    server.qmgr("create resource gpu_mem type=size,flag=h")
    server.report("node1[0]", gpu_mem="16gb")
    server.report("node1[1]", gpu_mem="@node1")
    assert admin.json("install")["conflicts"] == {"gpu_mem": {"16gb": ["node1[0]"]}}
    admin.install("--adopt")
    assert server.values("gpu_mem") == {
        "node1": "16384mb",
        "node2": "16384mb",
        "node1[1]": "@node1",
    }
    admin.run("uninstall", "--restore")
    assert server.values("gpu_mem")["node1[0]"] == "16gb"


def test_a_site_with_its_own_discovery_facts_is_told_that_nothing_is_packed(admin, server):
    server.qmgr("create resource discovery_facts type=long,flag=h")
    status, printed = admin.run("install", *admin.config(publish=["gpu_cap"]))
    assert status == 0
    assert "so nothing is packed" in printed
    assert "host_discovery_facts" not in printed


@pytest.mark.parametrize(
    ("definition", "value", "kept"),
    [
        ("type=string,flag=h", "mine", True),
        ("type=long,flag=h", None, True),
        ("type=string", None, True),
        ("type=string,flag=h", None, False),
    ],
)
def test_an_upgrade_that_adds_a_name_needs_no_option(
    admin, server, request, definition, value, kept
):
    admin.install()
    server.qmgr(f"create resource novelty {definition}")
    if value:
        server.report("node1", novelty=value)
    request.getfixturevalue("novelty")
    status, printed = admin.run("install", "--adopt")
    assert status == 0
    assert ("uses the name novelty already" in printed) == kept
    assert header.read_site(server.hooks[HOOK].python).kept == ["novelty"] * kept
    assert ("novelty" in server.sched_config.read_text()) != kept
    server.report("node2", novelty="later")
    assert admin.json("install")["changed"] is False
    assert admin.findings() == {}


def test_a_kept_name_can_be_handed_over(admin, server, novelty):
    server.qmgr("create resource novelty type=string,flag=h")
    server.report("node1", novelty="mine")
    admin.install()
    config = admin.config(rename={"novelty": "novelty"})
    assert list(admin.json("install", *config)["conflicts"]) == ["novelty"]
    assert admin.run("install", "--adopt", *config)[0] == 0
    assert admin.json("install")["changed"] is False
    assert admin.findings() == {}


def installation(server):
    return server.attributes["resources_available.discovery_install"].split(",")


def test_a_host_that_is_down_will_learn_what_to_leave_alone(admin, server):
    admin.install()
    server.nodes["node2"].state = "state-unknown,down"
    for name in ("os", "gpu_cap"):
        assert not admin.json("install", "--adopt", *admin.config(disable=name))["warnings"]
    name = header.read_site(server.hooks[HOOK].python).installation
    assert installation(server) == [name, "gpu_cap", "os"]
    server.nodes["node2"].state = "free"
    assert admin.run("install") == (0, "Nothing to change.")
    admin.run("install", *admin.config(disable="gpu_cap", timeout=9))
    assert len(installation(server)) == 1
    admin.run("uninstall")
    assert "resources_available.discovery_install" not in server.attributes


def test_a_discovery_install_of_the_sites_is_not_taken(admin, server):
    server.qmgr("create resource discovery_install type=long")
    assert admin.run("install") == (
        2,
        "res-discovery install: the site has defined discovery_install, which the hook needs",
    )


def test_an_upgrade_puts_the_servers_hook_in_place_of_the_gates(admin, server):
    server.add_hook(HOOK + "_gate", "periodic", builder.script("server_hook", "server"))
    admin.install("--gate")
    assert HOOK + "_gate" not in server.hooks


def test_one_whose_hook_does_not_ask_the_server_is_named_with_the_step(admin, server):
    admin.install()
    server.hooks[HOOK].python = builder.script()
    server.nodes["node2"].state = "state-unknown,down"
    assert not admin.json("install", *admin.config(timeout=9))["warnings"]
    printed = admin.run("install", *admin.config(disable="os"))[1]
    assert "their old hook once more, and overwrite os: node2" in printed
    assert "mom_priv/hooks/res_discovery.*" in printed
    server.report("node2", os="@node1")
    assert "crashes pbs_server" in admin.findings()["hosts behind"]["detail"]
    server.nodes["node2"].state = "free"
    assert "hosts behind" not in admin.findings()


def test_the_choice_of_job_hooks_is_remembered(admin, server):
    def state():
        return len(server.hooks), "gpu_mps" in server.resources

    admin.install()
    assert state() == (3, False)
    assert admin.json("install")["changed"] is False
    assert admin.findings() == {}
    admin.run("install", "--job-hooks")
    assert state() == (5, True)
    assert admin.json("install")["changed"] is False
    admin.run("install", "--job-hooks=submit")
    assert state() == (3, False)
    admin.run("install", "--no-job-hooks")
    admin.install(timeout=9)
    assert state() == (2, False)
    assert admin.findings() == {}
    admin.run("install", "--job-hooks=submit")
    assert state() == (3, False)


def test_an_interrupted_install_can_be_run_again(admin, server):
    server.add_hook(HOOK, "exechost_periodic", "import pbs", "{}")
    before = server.state()
    server.interrupt_at = "enabled=true"
    assert admin.run("install")[0] == 130
    assert admin.run("install")[0] == admin.run("uninstall", "--restore")[0] == 0
    assert server.state() == before


@pytest.mark.parametrize("command", [["install"], ["uninstall"], ["clear"], ["retype", "os"]])
def test_two_commands_never_change_pbs_at_once(admin, server, command):
    admin.install()
    with open(server.home / "server_priv/res_discovery.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        status, printed = admin.run(*command)
        assert status == 2
        assert f"install` (process {os.getpid()}) is changing" in printed
        assert admin.run(*command, "--dry-run")[0] == 0


def test_a_long_step_shows_progress_on_standard_error(monkeypatch, capsys):
    monkeypatch.setattr(progress, "INTERVAL", 0.001)
    said = ""
    with progress.Progress("waiting") as step:
        step.detail = ": 1 of 2"
        while "waiting: 1 of 2 (" not in said:
            said += capsys.readouterr().err
    assert capsys.readouterr().out == ""


def test_a_scheduler_that_cannot_be_read_is_left_to_the_administrator(admin, server):
    server.sched_config.unlink()
    found = admin.json("install")
    assert "add these names to the `resources:` line" in json.dumps(found["manual_steps"])


def test_a_pattern_that_takes_for_ever_is_refused_and_can_be_replaced(admin, server):
    server.add_vnodes("a" * 60)
    slow = admin.config(only_hosts="^(a+)+b", timeout=0.05)
    status, printed = admin.run("install", *slow)
    assert status == 2
    assert "took too long" in printed
    assert server.log == []
    admin.install()
    server.hooks["res_discovery"].config = b'{"only_hosts": "^(a+)+b", "timeout": 0.05}'
    assert "took too long" in admin.findings()["config"]["detail"]
    assert admin.run("install", *admin.config())[0] == 0
    assert "config" not in admin.findings()


def test_what_is_probably_not_meant_is_pointed_out(admin):
    assert "did you mean ^node?" in admin.run("install", *admin.config(only_hosts="node*"))[1]
    assert admin.findings()["config"]["status"] == "warn"


@pytest.mark.parametrize("version", ["20.0.1", "20.0.0", "23.06.06", "2020.1.3"])
def test_install_says_what_gpu_assign_cannot_do_on_openpbs_20(admin, server, version):
    server.attributes["pbs_version"] = version
    status, printed = admin.run("install", "--job-hooks", *admin.config(gpu={"assign": True}))
    assert status == 0
    assert ("OpenPBS 20 does not tell" in printed) == (version == "20.0.1")


def test_gpu_assign_needs_the_job_hooks_and_says_who_gives_the_gpus(admin, server):
    assign = admin.config(gpu={"assign": True})
    assert "needs the job hooks" in admin.run("install", *assign)[1]
    theirs = '{"cgroup": {"devices": {"enabled": "host in: node2"}}}'
    server.add_hook("cgroups", "execjob_begin", "", theirs)
    server.qmgr(
        "create resource ngpus type=long,flag=nh", "set node node2 resources_available.ngpus=4"
    )
    server.submit("1:ngpus=1", state="R")
    status, printed = admin.run("install", "--job-hooks", *assign)
    who = "by this hook on node1, and by cgroups on node2"
    assert status == 0
    assert who in printed
    assert "1 running job started before" in printed
    assert "execjob_attach" in server.hooks["res_discovery_gpu_start"].attributes["event"]
    server.report("node1", discovery_errors="fence", gpu_vendor="nvidia")
    server.report("node2", discovery_errors="None", gpu_vendor="amd")
    assert who in " ".join(admin.run("doctor")[1].split())
    findings = admin.findings()
    assert set(findings) == {"fence", "AMD GPUs"}
    assert "only advice" in findings["fence"]["detail"]


def test_no_job_can_start_between_the_steps_of_an_install(admin, server):
    first = admin.json("install", "--job-hooks", *admin.config(gpu={"assign": True}))["qmgr"]
    enabled = [line.split()[2] for line in first if line.endswith("enabled=true")]
    assert enabled[-2:] == ["res_discovery", "res_discovery_server"]
    for name in ("start", "end"):
        hook = server.hooks[f"res_discovery_gpu_{name}"]
        hook.python = hook.python.replace(b" build ", b" build 0")
    again = admin.json("install", *admin.config(gpu={"assign": True}, timeout=20))["qmgr"]
    assert len([line for line in again if line.startswith("import hook res_discovery_gpu")]) == 2
    assert [line for line in again if "_gpu_" in line and "enabled=false" in line] == []


@pytest.mark.parametrize("change", [["--freq", "7"], ["--job-hooks"]])
def test_the_last_change_to_a_hosts_hook_comes_after_a_pause(admin, server, change):
    scripts, run = [], server.run

    def watched(program, *arguments, **options):
        scripts.append(options["input"].decode().splitlines())
        return run(program, *arguments, **options)

    server.run = watched
    admin.install()
    admin.install(*change)
    lines = [(n, line) for script in scripts for n, line in enumerate(script)]
    lines = [(n, line) for n, line in lines if "_submit" not in line and "_server" not in line]
    enabling = [n for n, line in lines if "enabled=true" in line]
    assert len(enabling) > 1
    assert set(enabling) == {0}


@pytest.mark.parametrize(
    ("keys", "changed"),
    [
        ({"gpu": {"assign": True}}, {("ngpus", "node2")}),
        ({"cpu_flag_filter": "avx"}, {("cpu_flag", "node1")}),
    ],
)
def test_the_preview_lists_only_the_values_that_a_key_can_change(admin, server, keys, changed):
    server.qmgr("create resource ngpus type=long,flag=nh")
    admin.install()
    server.report("node1", gpu_count="4", ngpus="4", cpu_flag="avx,fma", cpu_vendor="amd")
    server.report("node2", gpu_count="4", ngpus="8")
    values = admin.json("install", "--dry-run", "--job-hooks", *admin.config(**keys))["values"]
    assert {(each["resource"], *each["vnodes"]) for each in values} == changed
