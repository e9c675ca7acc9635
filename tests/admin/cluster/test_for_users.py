"""A user, who can read neither the config nor `sched_config`, gets the answers that root gets."""

import json

import pytest

from res_discovery.config import public_outline
from res_discovery.config.file import Config
from res_discovery.config.outline import outline_of
from res_discovery.model.resources import ByName
from res_discovery.pbs import paths
from tests import generated_sites
from tests.generated_sites import hardware, when
from tests.support import cli

KEYS = {
    "rename": {"gpu_model": "card"},
    "exclude_hosts": ["^secret_login"],
    "overrides": {"^secret_host": {"os": "Special", "gpu_mem": None}},
    "gpu": {"assign": True, "pools": {"little": {"gpu_model": "t4"}}},
    "custom": {
        "tier": {"type": "string", "rules": [when("Gold", card="a100"), when("Tin", card="p4")]},
        "row": {"hostname": "^(secret_row)"},
        "lustre": {"type": "string", "command": ["/secret/program", "secret_token"]},
    },
}
QUESTIONS = [
    ["offers"],
    ["offers", "--json"],
    ["offers", "--all"],
    *(
        ["match", "--json", request]
        for request in (
            "card=A100",
            "card=^v100",
            "tier=gold",
            "tier=tin",
            "tier=Lead",
            "os=Special",
            "os=Speciel",
            "gpu_mem=40gb",
            "little=1",
            "rack=r9",
            "select=1:ncpus=1,place=group=row",
            "nodes=1,tier=Gold",
        )
    ),
]


@pytest.mark.parametrize("publish", [None, ["gpu_cap"]], ids=["defaults", "trimmed"])
def test_the_answers_are_the_same(admin, server, publish):
    server.qmgr("create resource rack type=string,flag=h")
    admin.install("--job-hooks", **KEYS, publish=publish)
    for name, card, more in (("node1", "a100_80", {"tier": "Gold"}), ("node2", "v100", {})):
        found = {**hardware(card=card), "ngpus": 3, "little": 1, "rack": "r1", **more}
        if publish:
            found = generated_sites.trimmed(found, ("gpu_cap", "gpu_count", "discovery_errors"))
            found["discovery_facts"] = found["discovery_facts"].replace("gpu_model~", "card~")
        else:
            found["card"] = found.pop("gpu_model")
        server.nodes[name].values = {"host": name, **{key: str(found[key]) for key in found}}

    config = server.home / "server_priv/hooks/res_discovery.CF"
    assert str(config) == paths.hook_file(str(server.home / "server_priv"), "CF")
    config.write_text(json.dumps({**KEYS, "publish": publish}))
    for_root = [cli(*question).stdout for question in QUESTIONS]
    config.unlink()
    server.sched_config.unlink()
    assert [cli(*question).stdout for question in QUESTIONS] == for_root
    assert "the scheduler ignores rack" in "".join(for_root)
    assert "secret" not in server.attributes[public_outline.ATTRIBUTE]

    del server.attributes[public_outline.ATTRIBUTE]
    assert [cli(*question).stdout for question in QUESTIONS] != for_root


def text_of(keys, flags=None):
    definitions = public_outline.Definitions({}, ByName(flags))
    return public_outline.text_of(outline_of(Config(keys)), definitions, [], [])


def test_any_word_survives_and_none_can_end_a_command():
    words = ["a b", "x/y:z+1", "plain"]
    custom = {"own": {"type": "string_array", "rules": [{"then": words}]}}
    text = text_of({"custom": custom, "overrides": {"n": {"cpu_model": 'it\'s "é" & ~|'}}})
    assert not set(text) & set("\"'&, é")
    outline = public_outline.read(text).outline
    assert outline.settings.names.by_name["own"].rule_words == tuple(words)
    assert outline.overridden == {"cpu_model": ['it\'s "é" & ~|']}


def test_the_words_of_a_hidden_resource_stay_hidden():
    custom = {"owner": {"type": "string", "rules": [{"then": "ann"}]}}
    assert "ann" in text_of({"custom": custom})
    assert "ann" not in text_of({"custom": custom}, {"owner": "hi"})


def test_an_outline_past_the_limit_is_left_out():
    rules = [{"then": f"{number}" + "x" * 70} for number in range(1000)]
    text = text_of({"custom": {"own": {"type": "string", "rules": rules}}})
    assert public_outline.read(text) is None


def test_install_mentions_the_command_for_users_once_for_each_release(admin):
    assert "res-discovery bundle -o" in admin.run("install")[1]
    assert "res-discovery bundle -o" not in admin.run("install", *admin.config(timeout=9))[1]


def test_anyone_can_run_what_bundle_writes(tmp_path):
    path = tmp_path / "res-discovery"
    path.touch(0o600)
    cli("bundle", "-o", path)
    assert path.stat().st_mode & 0o777 == 0o755
