"""Host patterns that the order of the keys has put out of effect."""

import json

import pytest

from res_discovery.admin.local import config_warnings as order
from res_discovery.config.file import Config

HOSTS = ["n1", "n12", "n2", "login1"]


def hidden(**keys):
    return order.hidden_patterns(Config(json.dumps(keys).encode()), HOSTS)


@pytest.mark.parametrize(
    "keys",
    [
        {"spec": {"^n": 5, "^n1": 7}},
        {"spec": {"^n[0-9]+$": 5, "^n1[0-5]$": 7}},
        {"spec": {"^n": 5, "^n[12]": 7}},
        {"spec": {"^n1": 4, "^n2": 5, "2$": 7}},
        {"overrides": {".": {"os": "a"}, "^n1": {"os": None, "gpu_mem": "1gb"}}},
        {"expect": {"^n": {"cpus": 8}, "^n2": {"cpus": 4}}},
    ],
)
def test_a_pattern_that_wins_on_no_host_is_named(keys):
    (problem,) = hidden(**keys)
    assert "put the narrower pattern first" in problem


@pytest.mark.parametrize(
    "keys",
    [
        {"spec": {"^n1": 7, "^n": 5}},
        {"spec": {"^n": 5, "^n1": "5.0"}},
        {"spec": {"^n": 5, "^n9": 7}},
        {"spec": {"^n1": 7, "^n2": 6, "^n": 5}},
        {"spec": {"^[nl]": 7, ".": 5}},
        {"spec": {".": 5, "^login": 1}, "exclude_hosts": "^login"},
        {"overrides": {".": {"os": "a"}, "^n1": {"gpu_mem": "1gb"}}},
    ],
)
def test_one_that_changes_nothing_or_waits_for_new_hosts_is_not(keys):
    assert hidden(**keys) == []


def test_install_refuses_it_and_doctor_finds_it_when_hosts_come(admin, server):
    before = server.state()
    status, printed = admin.run("install", "--force", *admin.config(spec={"^node": 5, "1$": 7}))
    assert (status, server.state()) == (2, before)
    assert 'spec: "1$" gives spec to no host, because "^node" stands before it' in printed
    admin.install(spec={"^node": 5, "3$": 7})
    server.add_vnodes("node3")
    assert admin.findings()["config"]["status"] == "fail"
