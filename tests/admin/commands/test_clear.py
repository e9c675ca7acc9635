"""Values that the hook has stopped writing, and `clear`."""

import pytest

from ...support import write_config


@pytest.mark.parametrize(
    ("keys", "named", "name", "after"),
    [
        ({"only_hosts": "node1"}, "os on node2", "gpu_mem", {"node1": "16384mb", "node2": "0b"}),
        ({"disable": "gpu_cap"}, "gpu_cap", "gpu_cap", {"node1": "None", "node2": "None"}),
        ({"rename": {"os": "distro"}}, "os on node[1-2]", "os", {"node1": "None", "node2": "None"}),
        ({}, "ngpus on node1", "ngpus", {"node1": "0"}),
    ],
)
def test_install_and_doctor_name_them_and_one_command_clears(
    admin, server, keys, named, name, after
):
    admin.install(gpu={"set_ngpus": True})
    if name == "ngpus":
        server.report("node1", ngpus="4")
    printed = admin.run("install", *admin.config(**keys))[1]
    assert (named in printed, "res-discovery clear" in printed) == (True, True)
    assert server.log[-1] == "unset node @default resources_available.walltime"
    check = admin.findings()["stale values"]
    assert named in check["detail"]
    before = server.state()
    admin.paste(check["fix"])
    assert (server.values(name), admin.findings()) == (after, {})
    assert admin.run("clear") == (0, "Nothing to change.")
    (undo,) = server.home.glob("server_priv/res_discovery/cleared-*.qmgr")
    server.qmgr(*undo.read_text().splitlines())
    assert server.state() == before


def test_a_value_that_was_set_since_or_is_kept_stays(admin, server):
    admin.install()
    admin.run("install", *admin.config(disable=["os", "gpu_cap"]))
    server.report("node1", os="by_hand")
    admin.run("clear", "gpu_cap", "--keep")
    before = server.state()
    assert "os rocky9,el9 -> None on node2" in admin.run("clear", "--dry-run")[1]
    assert server.state() == before
    admin.run("clear")
    assert server.values("os") == {"node1": "by_hand", "node2": "None"}
    assert "restart those hosts' MoMs" in admin.run("clear", "--unset")[1]
    assert (server.values("os"), len(server.values("gpu_cap"))) == ({"node1": "by_hand"}, 2)
    assert admin.run("clear", "nonesuch")[0] == 2


def test_after_a_config_that_came_through_qmgr(admin, server):
    admin.install()
    path = write_config(server.home / "other", disable="os")
    server.qmgr(f"import hook res_discovery application/x-config default {path}")
    assert "os on node[1-2]" in admin.findings()["stale values"]["detail"]
    # They may be the site's by now, so they are not overwritten unasked.
    assert list(admin.json("install", *admin.config())["conflicts"]) == ["os"]
    admin.run("clear")
    assert (set(server.values("os").values()), admin.findings()) == ({"None"}, {})


def test_what_another_hook_has_taken_over_is_not_stale(admin, server):
    admin.install(gpu={"set_ngpus": True})
    server.report("node1", ngpus="4")
    server.add_hook("cgroups", "execjob_begin", "", '{"cgroup": {"devices": {"enabled": true}}}')
    server.add_hook("mine", "exechost_periodic", "v.resources_available['os'] = x")
    assert not admin.json("install", *admin.config(disable="os"))["warnings"]


def test_it_says_which_job_then_has_no_host(admin, server):
    admin.install()
    admin.run("uninstall")
    job = server.submit("1:gpu_cap=sm_70")
    status, printed = admin.run("clear")
    assert (status, f"no host will have, or too few: job {job}" in printed) == (1, True)
