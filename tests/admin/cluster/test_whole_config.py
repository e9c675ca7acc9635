"""`learn` and `expect` each print a whole config, so that one can follow the other."""

import json

import pytest

from res_discovery.admin.local.config_warnings import hidden_patterns
from res_discovery.config.file import Config
from tests import generated_sites
from tests.generated_sites import hardware
from tests.support import cli, write_config

HOSTS = {
    **{f"gpu{n}": {**hardware(card="t4"), "gpu_type": "T4"} for n in (1, 2, 3)},
    **{f"cpu{n}": hardware() for n in (1, 2, 3)},
}
OWN = {"timeout": 9, "gpu": {"assign": True}, "custom": {"home": {"mounted": "/home"}}}


@pytest.fixture
def draft(tmp_path):
    (tmp_path / "nodes").write_text(generated_sites.listing(HOSTS))

    def run(keys, *command):
        config = write_config(tmp_path / "site.json", **keys)
        return json.loads(cli(*command, "--config", config, "--from", tmp_path / "nodes").stdout)

    return run


def test_each_keeps_what_the_other_has_written(draft):
    whole = draft(draft(OWN, "learn", "gpu_type"), "expect")
    assert whole.keys() == {*OWN, "expect"}
    assert whole["custom"].keys() == {"home", "gpu_type"}
    assert Config(whole).for_host("gpu2").expect["gpu_count"] == 4
    again = draft(draft(whole, "learn", "gpu_type"), "expect")
    assert Config(again).for_host("gpu2").values == Config(whole).for_host("gpu2").values


def test_what_the_site_expects_already_stays_and_wins(draft):
    written = {"^gpu1$": {"gpu_count": None}, ".": {"mem": "100gb"}, "^cpu[0-9]+$": {"cpus": 2}}
    config = Config(draft({"expect": written}, "expect"))
    assert config.for_host("gpu1").expect == {"mem": 100 << 30, "cpus": 128}
    assert config.for_host("gpu2").expect == {"mem": 100 << 30, "cpus": 128, "gpu_count": 4}
    assert config.for_host("cpu1").expect == {"mem": 100 << 30, "cpus": 2}
    assert hidden_patterns(config, list(HOSTS)) == []


@pytest.mark.parametrize("command", [["expect"], ["learn", "gpu_type"]])
def test_a_draft_says_if_it_lacks_the_installed_config(server, command):
    server.report("node1", **{name: str(value) for name, value in HOSTS["gpu1"].items()})
    assert "its keys are missing" in cli(*command).stdout


def test_a_card_that_no_host_shows_gets_no_rule_that_other_cards_would_meet(tmp_path):
    mixed = {**hardware(card="v100"), "gpu_model": "None", "gpu_type": "H100"}
    hosts = {**HOSTS, "mix1": mixed, "mix2": mixed, "mix3": mixed}
    (tmp_path / "nodes").write_text(generated_sites.listing(hosts))
    learnt = json.loads(cli("learn", "gpu_type", "--json", "--from", tmp_path / "nodes").stdout)
    assert learnt["custom"]["gpu_type"]["rules"] == [{"if": {"gpu_model": "t4"}, "then": "T4"}]
    assert [word["value"] for word in learnt["unexplained"]] == ["H100"]
