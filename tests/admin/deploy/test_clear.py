"""Values that the hook has stopped writing, and `clear`."""

import pytest

from ...support import write_config


@pytest.mark.parametrize(
    ("keys", "named", "name", "after"),
    [
        ({"only_hosts": "node1"}, "-> 0b on node2", "gpu_mem", {"node1": "16384mb", "node2": "0b"}),
        ({"disable": "gpu_cap"}, "gpu_cap", "gpu_cap", {"node1": "None", "node2": "None"}),
        (
            {"rename": {"os": "distro"}},
            "-> None on node[1-2]",
            "os",
            {"node1": "None", "node2": "None"},
        ),
        ({}, "4 -> 0 on node1", "ngpus", {"node1": "0"}),
    ],
)
def test_the_same_install_withdraws_them(admin, server, keys, named, name, after):
    admin.install(gpu={"set_ngpus": True})
    if name == "ngpus":
        server.report("node1", ngpus="4")
    before = server.values(name)
    status, printed = admin.run("install", *admin.config(**keys))
    assert status == 0
    assert server.values(name) == after
    assert admin.findings() == {}
    assert named in printed
    assert admin.run("install") == admin.run("clear") == (0, "Nothing to change.")
    (undo,) = server.home.glob("server_priv/res_discovery/cleared-*.qmgr")
    server.qmgr(*undo.read_text().splitlines())
    assert server.values(name) == before


def test_so_it_does_a_place_that_a_pattern_no_longer_gives(admin, server):
    admin.install(custom={"rack": {"hostname": "node(.)"}})
    server.report("node1", rack="1")
    server.report("node2", rack="2")
    admin.run("install", *admin.config(custom={"rack": {"hostname": "node(1)"}}))
    assert server.values("rack") == {"node1": "1"}
    assert "rack" in server.forgotten


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_it_stops_first_if_that_strands_a_job(admin, server, options):
    admin.install()
    job = server.submit("1:gpu_cap=sm_70")
    before = server.state()
    status, printed = admin.run("install", *admin.config(disable="gpu_cap"), *options)
    assert status == 1
    assert server.state() == before
    assert f"withdraws values of gpu_cap, and would strand job {job}" in printed
    assert "give --keep" in printed
    assert "give --force" in printed


def test_it_does_not_stop_while_another_host_serves_the_job(admin, server):
    admin.install()
    server.submit("1:gpu_cap=sm_70")
    assert admin.run("install", *admin.config(only_hosts="node1"))[0] == 0


@pytest.mark.parametrize(("option", "left"), [("--keep", "V100"), ("--force", "None")])
def test_it_stops_before_it_drops_what_it_took_over(admin, server, option, left):
    server.qmgr("create resource gpu_type type=string,flag=h")
    server.report("node1", gpu_type="V100")
    rules = [{"if": {"gpu_model": "v100"}, "then": "V100"}]
    admin.install("--adopt", custom={"gpu_type": {"type": "string", "rules": rules}})
    status, printed = admin.run("install", *admin.config())
    assert status == 1
    assert "drops gpu_type" in printed
    assert admin.run("install", option, *admin.config())[0] == 0
    assert server.values("gpu_type") == {"node1": left}
    assert admin.findings() == {}
    assert admin.run("install") == (0, "Nothing to change.")
    admin.run("uninstall", "--restore")
    assert server.values("gpu_type") == {"node1": "V100"}


def test_an_interrupted_withdrawal_is_finished_by_the_next_install(admin, server):
    admin.install()
    server.interrupt_at = "set node node2"
    assert admin.run("install", *admin.config(disable="os"))[0] == 130
    assert admin.run("install")[0] == 0
    assert set(server.values("os").values()) == {"None"}


def test_log_only_withdraws_what_the_hook_had_published(admin, server):
    admin.install()
    status, printed = admin.run("install", *admin.config(log_only=True))
    assert status == 0
    assert set(server.values("gpu_cap").values()) == {"None"}
    assert "without log_only" not in printed
    assert admin.run("install") == (0, "Nothing to change.")


def test_a_value_that_was_set_since_or_is_kept_stays(admin, server):
    admin.install()
    admin.run("uninstall")
    server.report("node1", os="by_hand")
    admin.run("clear", "gpu_cap", "--keep")
    before = server.state()
    assert "os rocky9,el9 -> None on node2" in admin.run("clear", "--dry-run")[1]
    assert server.state() == before
    admin.run("clear")
    assert server.values("os") == {"node1": "by_hand", "node2": "None"}
    assert "restart" not in admin.run("clear", "--unset")[1]
    assert server.values("os") == {"node1": "by_hand"}
    assert len(server.values("gpu_cap")) == 2
    assert "os" in server.forgotten
    assert "gpu_cap" not in server.forgotten
    assert admin.run("clear", "nonesuch")[0] == 2


def test_after_a_config_that_came_through_qmgr(admin, server):
    admin.install()
    path = write_config(server.home / "other", disable="os")
    server.qmgr(f"import hook res_discovery application/x-config default {path}")
    assert "os on node[1-2]" in admin.findings()["stale values"]["detail"]
    # They may be the site's by now, so they are not overwritten unasked.
    assert list(admin.json("install", *admin.config())["conflicts"]) == ["os"]
    admin.run("clear")
    assert set(server.values("os").values()) == {"None"}
    assert admin.findings() == {}


def test_what_another_hook_has_taken_over_is_not_stale(admin, server):
    admin.install(gpu={"set_ngpus": True})
    server.report("node1", ngpus="4")
    server.add_hook("cgroups", "execjob_begin", "", '{"cgroup": {"devices": {"enabled": true}}}')
    server.add_hook("mine", "exechost_periodic", "v.resources_available['os'] = x")
    admin.run("install", *admin.config(disable="os"))
    assert server.values("ngpus") == {"node1": "4"}
    assert server.values("os")["node1"] == "rocky9,el9"


def test_it_says_which_job_then_has_no_host(admin, server):
    admin.install()
    admin.run("uninstall")
    job = server.submit("1:gpu_cap=sm_70")
    status, printed = admin.run("clear")
    assert status == 1
    assert f"no host will have, or too few: job {job}" in printed


def test_a_host_that_is_taken_back_in_is_not_judged_by_its_withdrawn_count(admin, server):
    admin.install()
    server.qmgr("create resource ngpus type=long,flag=nh")
    server.report("node2", ngpus="1", gpu_count="1")
    admin.run("install", *admin.config(only_hosts="node1"))
    assert server.values("gpu_count")["node2"] == "0"
    assert admin.json("install", *admin.config())["gate"]["would_hold"] == []


def test_a_purge_takes_a_hosts_fault_for_the_hooks_own_value(admin, server):
    admin.install()
    server.report("node2", node_faults="gpu_link.0000_1b_00.0")
    assert admin.json("uninstall", "--purge")["definitions_left"] == {}


def test_the_path_of_the_file_that_undoes_it_can_be_pasted(admin, server, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    admin.install()
    admin.run("install", *admin.config(disable="gpu_cap"))
    (path,) = server.home.glob("server_priv/res_discovery/cleared-*")
    assert str(path) in admin.printed


def test_trimming_does_not_advise_values_that_would_go_stale(admin, server):
    admin.install()
    server.submit("1:gpu_model=v100")
    status, printed = admin.run("install", *admin.config(publish=["gpu_cap"]))
    assert status == 1
    assert 'Leave gpu_model under "publish"' in printed
    assert "--keep" not in printed


@pytest.mark.parametrize("keys", [{"disable": ["gpu_mem"]}, {"publish": ["gpu_cap"]}])
def test_it_stops_at_withdrawing_what_a_scheduler_sorts_by(admin, server, keys):
    admin.install()
    with server.sched_config.open("a") as file:
        file.write('node_sort_key: "gpu_mem LOW" ALL\n')
    before = server.state()
    status, printed = admin.run("install", *admin.config(**keys))
    assert status == 1
    assert "withdraws gpu_mem, by which a scheduler sorts" in printed
    assert server.state() == before
    assert "sort keys" not in admin.findings()
    assert admin.run("install", "--force", *admin.config(**keys))[0] == 0
    assert "sorts by gpu_mem, which no host publishes" in admin.findings()["sort keys"]["detail"]
