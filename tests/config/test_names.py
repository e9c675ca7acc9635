"""`rename`, and the rule that a new name never breaks a site."""

import json

import pytest

from res_discovery.admin.cli import main
from res_discovery.config.file import Config
from res_discovery.system.errors import ConfigError, JobError

from ..listings import vnode, with_gpus
from ..standins.gpus import T4
from ..submit_rules import Rules
from ..support import write_config, write_tree

RENAME = {"gpu_model": "gpu_name", "gpu_mem": "vram", "gpu_mem_min": "vram_min"}
OWN = {"type": "string", "file": "/etc/mine"}


def config(**keys):
    return Config(json.dumps(keys).encode())


def test_the_hook_publishes_under_the_sites_names(mom, driver):
    driver.has(T4)
    mom.define(gpu_name="string_array", vram="size", vram_min="string_array", flags="string")
    mom.configure(gpu=driver.config, rename={**RENAME, "cpu_flag": "flags"})
    values = mom.run().values
    assert (values["gpu_name"], values["vram"], values["vram_min"][-4:]) == (
        "t4",
        "15360mb",
        "15gb",
    )
    assert "," in values["flags"]
    assert not values.keys() & RENAME.keys()


@pytest.mark.parametrize("name", ["gpu_mem", "vram"])
def test_the_config_takes_either_name(show, name):
    found = show(rename=RENAME, overrides={".": {name: "2gb"}})["resources"]
    assert (found["vram"], found["vram_min"]) == ("2048mb", ["1gb", "2gb"])
    assert "vram" not in show(rename=RENAME, disable=name)["resources"]
    assert "vram_min" not in show(rename=RENAME, overrides={".": {name: None}})["resources"]


def test_a_custom_resource_may_take_the_name_that_is_freed(show):
    files = {"etc/mine": "mine", "etc/os-release": "ID=debian"}
    found = show(files, rename={"os": "distro"}, custom={"os": OWN})["resources"]
    assert (found["os"], found["distro"]) == ("mine", ["debian"])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"rename": {"gpu_modle": "x"}}, 'did you mean "gpu_model"'),
        ({"rename": {"os": "ncpus"}}, "PBS or one of its hooks already owns"),
        ({"rename": {"os": "OSfamily"}}, "this hook already owns"),
        ({"rename": {"os": "osfamily", "osfamily": "os"}}, "this hook already owns"),
        ({"rename": {"os": "x", "spec": "X"}}, "rename.os already owns"),
        ({"rename": {"os": "x"}, "custom": {"x": OWN}}, "rename.os already owns"),
        ({"rename": {"os": "a;b"}}, "a name is a letter"),
        ({"rename": {"discovery_errors": "x"}}, "keeps its name"),
        ({"rename": {"discovery_facts": "x"}}, "keeps its name"),
        ({"rename": {"ngpus": "x"}}, "unknown key"),
    ],
)
def test_a_name_that_cannot_be(keys, cause):
    with pytest.raises(ConfigError, match=cause):
        config(**keys)


@pytest.mark.parametrize(
    ("keys", "kept", "probe"),
    [
        ({}, [], "os"),
        ({"custom": {"novelty": OWN}}, [], "custom.novelty"),
        ({"custom": {"Novelty": OWN}}, [], None),
        ({"rename": {"spec": "novelty"}}, [], "spec"),
        ({}, ["novelty"], None),
        ({"rename": {"novelty": "novelty"}}, ["novelty"], "os"),
    ],
)
def test_who_gets_a_new_name(novelty, keys, kept, probe):
    resource = Config(json.dumps(keys).encode(), kept).published().get("novelty")
    assert (resource and resource.probe) == probe


def test_a_site_that_keeps_a_new_name_can_have_ours_too(novelty):
    resources = config(custom={"novelty": OWN}, rename={"novelty": "fresh"}).published()
    assert (resources["novelty"].id, resources["fresh"].id) == ("custom.novelty", "novelty")


def test_the_hook_leaves_a_kept_name_alone(novelty, mom):
    mom.define()
    mom.site = {"kept": ["novelty"]}
    assert "novelty" not in mom.run().values
    mom.site = {}
    assert list(mom.run().values) == ["novelty"]


def test_the_submit_hook_follows():
    rules = Rules(config(rename=RENAME))
    assert rules.check({"gpu_model": "V100"}) == [{"gpu_model": "V100"}]
    assert rules.check({"gpu_name": "V100"}) == [{"gpu_name": "v100"}]
    with pytest.raises(JobError, match="gpu_name=sm_70 can never match"):
        rules.check({"gpu_name": "sm_70"})
    asked = {"select": "1+ngpus=1", "gpu_name": "t4", "gpu_model": "V100"}
    assert tuple(rules.rewrite(asked)) == ({"select": "1+1:ngpus=1:gpu_name=t4"}, ["gpu_name"])


@pytest.mark.parametrize("source", ["--config", "installed"])
def test_inventory_and_match_follow(tmp_path, capsys, monkeypatch, source):
    values = {RENAME.get(name, name): text for name, text in with_gpus().items()}
    write_tree(tmp_path, {"nodes": vnode("g1", {**values, "gpu_model": "Mine"})})
    write_tree(tmp_path, {"server_priv/hooks": {}})
    path = write_config(tmp_path / "server_priv/hooks/res_discovery.CF", rename=RENAME)
    monkeypatch.setenv("PBS_HOME", str(tmp_path if source == "installed" else tmp_path / "x"))

    def run(*arguments):
        given = ["--config", path] if source == "--config" else []
        main([*arguments, "--from", str(tmp_path / "nodes"), *given])
        return capsys.readouterr().out

    assert "4 GPUs, a100_sxm4_40gb, 40gb" in run("inventory")
    found = json.loads(run("inventory", "--json"))["kinds"][0]["resources"]
    assert (found["vram"], found["gpu_model"]) == ("40960mb", "Mine")
    row = dict(zip(*(line[1:-1].split('","') for line in run("inventory", "--csv").splitlines())))
    assert (row["gpu_model"], row["gpu_name"]) == ("Mine", "a100_sxm4_40gb,a100")
    assert "gpu_name=a100" in run("match", "gpu_name=A100")
    assert "can run" in run("match", "select=3:vram=30gb")
    assert "vram=30gb:ngpus=1" in run("match", "vram=30G")
    assert "can run" in run("match", "gpu_model=Mine")
    assert "select=1:ngpus=1:gpu_model=Mine\n" in run("offers")
