"""`install --wait`. The hosts report whenever the command sleeps."""

import time

import pytest

from res_discovery.admin.deploy import confirmation, hooks
from res_discovery.bundle import builder, header

HOOK, STAMP = "res_discovery", "discovery_stamp"


@pytest.fixture
def hosts(server, monkeypatch):
    """What each host sends when it runs the hook. One that is not listed stays silent."""
    sends, clock = {"node1": {}, "node2": {}}, [0]

    def sleep(seconds):
        clock[0] += seconds
        live = hooks.read_all().get(HOOK)
        for name in sends if live and live.is_enabled() and STAMP in server.resources else ():
            stamp = header.read_site(live.script).stamp(builder.build_name(), live.config)
            server.report(name, **{STAMP: stamp, "discovery_errors": "None", **sends[name]})

    class Clock:
        monotonic = staticmethod(lambda: clock[0])

    Clock.sleep = staticmethod(sleep)
    monkeypatch.setattr(confirmation, "time", Clock)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    return sends, clock


def test_it_reports_what_has_really_changed_and_whom_that_strands(admin, server, hosts):
    admin.install()
    server.report("node1", container_runtime="docker")
    job = server.submit("1:container_runtime=docker")
    server.add_vnodes("node3", state="down")
    hosts[0]["node1"] = {"container_runtime": "None"}
    status, printed = admin.run("install", "--wait")
    assert status == 1
    assert "have run on 2 hosts" in printed
    assert hosts[1][0] == 1
    assert "Values that have changed container_runtime docker -> None on node1" in printed
    assert printed.count(f"job {job}.") == 1
    assert "not waited for: node3" in printed
    again = admin.json("install", "--wait")
    assert again["changed"] is False
    assert again["wait"]["values"] == []
    assert again["wait"]["confirmed"] == ["node1", "node2"]
    assert again["wait"]["down"] == ["node3"]


@pytest.mark.parametrize(("options", "limit"), [([], 300), (["20"], 20)])
def test_it_restarts_the_hook_for_a_silent_host_and_names_one_that_stays_so(
    admin, server, hosts, options, limit
):
    admin.run("install", "--wait")
    del hosts[0]["node2"]
    started = hosts[1][0]
    found = admin.json("install", *admin.config(refresh=99), "--wait", *options)
    assert found["wait"]["silent"] == ["node2"]
    assert found["wait"]["restarted"] is True
    assert hosts[1][0] - started == limit
    assert f"within {limit} s: node2" in found["manual_steps"][0]
    assert server.hooks[HOOK].attributes["enabled"] == "true"
    hosts[0]["node2"] = {}
    admin.paste(admin.findings()["hosts behind"]["fix"])
    assert "hosts behind" not in admin.findings()


def test_a_host_that_the_config_leaves_out_is_not_waited_for(admin, hosts):
    del hosts[0]["node2"]
    assert admin.run("install", *admin.config(only_hosts="node1"), "--wait")[0] == 0


def test_the_stamp_exists_only_after_a_wait_and_goes_with_the_rest(admin, server, hosts):
    before = server.state()
    admin.run("install")
    admin.run("install", "--wait", "--dry-run")
    assert STAMP not in server.resources
    admin.run("install", "--wait")
    assert admin.run("install") == (0, "Nothing to change.")
    assert STAMP not in server.sched_config.read_text()
    assert STAMP not in admin.run("inventory", "--csv")[1]
    assert admin.run("uninstall", "--restore")[0] == 0
    assert server.state() == before


def test_a_resource_of_that_name_stays_the_sites(admin, server):
    server.qmgr(f"create resource {STAMP} type=string,flag=h")
    assert admin.run("install", "--wait")[0] == 2
    assert admin.run("install")[0] == 0
    assert not header.read_site(hooks.read_all()[HOOK].script).stamps


def test_a_stamp_from_an_earlier_time_under_the_same_config_is_no_proof(admin, hosts):
    admin.run("install", *admin.config(), "--wait")
    del hosts[0]["node2"]
    admin.run("install", *admin.config(only_hosts="node1"), "--wait")
    assert admin.json("install", *admin.config(), "--wait", "20")["wait"]["silent"] == ["node2"]
