import json

import pytest

from res_discovery.config.file import Config
from res_discovery.system.errors import ConfigError

from ..support import PROJECT

HEALTH = {"node_faults", "degraded"}
OWN = {"type": "string", "file": "/etc/own"}


def published(**keys):
    config = Config(json.dumps(keys).encode())
    assert config.for_host("node1").published().keys() <= config.published().keys()
    return set(config.published()) - {"discovery_errors", "discovery_facts"}


@pytest.mark.parametrize(
    ("keys", "more"),
    [
        ({}, set()),
        ({"custom": {"rack": OWN}}, {"rack"}),
        ({"gpu": {"assign": True}}, {"ngpus"}),
        ({"gpu": {"set_ngpus": True}}, {"ngpus"}),
        ({"expect": {"^gpu": {"gpu_count": 4}}}, HEALTH),
        ({"expect": {"^gpu": {"gpu_count": 4}}, "disable": ["node_faults"]}, {"degraded"}),
        ({"health": {"block": {"gpu_ecc": True}}}, HEALTH),
        ({"health": {"block": {}, "clear_after": 3}, "expect": {}}, set()),
        ({"topology": {"infiniband": True}}, {"fabric_switch"}),
    ],
)
def test_what_comes_with_the_list(keys, more):
    assert published(publish=["gpu_cap"], **keys) == {"gpu_cap", *more}


@pytest.mark.parametrize("name", ["gpu_model", "gpu_name"])
def test_either_name_of_a_renamed_resource_will_do(name):
    keys = {"rename": {"gpu_model": "gpu_name"}, "custom": {"gpu_model": OWN}}
    assert published(publish=[name], **keys) == {"gpu_name", "gpu_model"}


def test_an_empty_list_publishes_nothing_and_a_slip_is_named():
    assert published(publish=[]) == set()
    with pytest.raises(ConfigError, match=r'publish\[0\]: .*did you mean "gpu_cap"'):
        published(publish=["gpucap"])


@pytest.mark.parametrize("preset", ["gpu_cap_only", "large_site"])
def test_a_later_release_adds_nothing_to_a_preset(novelty, preset):
    assert "novelty" not in Config((PROJECT / f"config/{preset}.json").read_bytes()).published()


@pytest.mark.parametrize("name", ["os", "spec", "gpu_mem"])
@pytest.mark.parametrize("key", ["publish", "disable"])
def test_the_sites_own_resource_can_have_a_name_that_is_not_published(show, name, key):
    keys = {key: [name] if key == "disable" else ["gpu_mem_min"], "custom": {name: OWN}}
    found = show({"etc/own": "mine", "etc/os-release": "ID=rocky"}, **keys)["resources"]
    assert (found[name], found["gpu_mem_min"]) == ("mine", None)
    assert [each for each in found if ":" in each] == []


def test_but_not_one_that_is():
    with pytest.raises(ConfigError, match='leave it out of "publish", or "rename"'):
        published(publish=["os"], custom={"os": OWN})


def test_a_probe_with_nothing_to_publish_or_pack_does_not_run(show):
    assert list(show(publish=["gpu_cap"], disable=["discovery_facts"])["probes"]) == ["gpu"]


def test_what_is_left_out_is_packed_unless_it_is_disabled():
    packed = Config({"publish": ["gpu_cap"], "disable": ["os"]}).shared.packed()
    assert {"gpu_model", "cpu_flag"} <= packed.keys()
    assert {"gpu_cap", "os", "discovery_facts"}.isdisjoint(packed)
    assert Config({}).shared.packed() == {}
    assert "discovery_facts" not in Config({}).published()
