"""The hook that `install` replaces goes on until the roll-out ends."""

import pytest

from ...pbs_double import Pbs

HOOK, PREVIOUS = "res_discovery", "res_discovery_previous"
SCRIPT = """from __future__ import annotations
import pbs
pbs.event().vnode_list[pbs.get_local_nodename()].resources_available["os"] = "th\u00e9irs"
"""


@pytest.fixture
def earlier(server):
    server.add_hook(HOOK, "exechost_periodic", SCRIPT, '{"spec": {}}', freq="7")
    return server.state()


def hosts_where_it_runs(server):
    script, found = server.hooks[PREVIOUS].python, []
    for host in server.nodes:
        if Pbs(server.home, "EXECHOST_PERIODIC", {host: {}}, host).execute(script).written[host]:
            found.append(host)
    return found


def test_each_step_of_a_roll_out(admin, server, earlier):
    assert PREVIOUS in admin.run("install", *admin.config(log_only=True))[1]
    previous = server.hooks[PREVIOUS]
    assert hosts_where_it_runs(server) == ["node1", "node2"]
    assert previous.config == b'{"spec": {}}'
    assert previous.attributes["freq"] == "7"
    assert admin.run("install") == (0, "Nothing to change.")
    admin.install(only_hosts="node1")
    assert hosts_where_it_runs(server) == ["node2"]
    assert admin.findings() == {}
    admin.run("install", "--adopt", *admin.config())
    assert PREVIOUS not in server.hooks
    admin.run("install", "--force", *admin.config(log_only=True))
    assert PREVIOUS not in server.hooks


def test_restore_ends_it(admin, server, earlier):
    admin.run("install", *admin.config(log_only=True))
    admin.run("uninstall", "--restore")
    assert server.state() == earlier


def test_one_that_was_disabled_stays_off(admin, server, earlier):
    server.qmgr(f"set hook {HOOK} enabled=false")
    admin.run("install", *admin.config(log_only=True))
    assert PREVIOUS not in server.hooks
