"""What a host packs into `discovery_facts`, and when it takes its words away."""

import pytest

from res_discovery.model import packed

from ..standins.gpus import A100, T4

WORD = "gpu_model~a100|t4"


@pytest.fixture
def host(mom, driver):
    driver.has(T4)
    mom.define(discovery_match="string_array", discovery_unsaved="boolean")
    mom.install()
    mom.configure(gpu=driver.config, publish=["gpu_cap"])
    mom.first = mom.run("EXECHOST_STARTUP").values
    mom.server.values["node1"]["discovery_match"] = WORD
    return mom


def facts(host):
    return packed.split_facts(host.server.values["node1"]["discovery_facts"])


def test_what_is_not_published_is_packed(host):
    assert set(host.first) == {"gpu_cap", "discovery_errors", "discovery_facts"}
    assert (facts(host)["gpu_model"], facts(host)["gpu_mem"]) == ("t4", "15360mb")
    assert "gpu_cap" not in facts(host)


def test_a_packed_value_stands_while_its_probe_is_slow(host, driver):
    driver.has(A100, quirks=["init_ms 100000000"])
    host.configure(gpu=driver.config, timeout=1.5, publish=["gpu_cap"])
    assert "gpu" in host.run().values["discovery_errors"].split(",")
    assert facts(host)["gpu_model"] == "t4"


def test_a_change_takes_the_words_away_with_the_same_update(host, driver):
    assert host.run().values == {}
    driver.has(A100)
    sent = host.run().values
    assert sent["discovery_match"] == "None"
    assert "a100" in packed.split_facts(sent["discovery_facts"])["gpu_model"]


@pytest.mark.parametrize("cards", [[A100], [T4, T4], []], ids=["swapped", "added", "lost"])
def test_other_cards_are_sent_with_the_mark_that_has_them_saved(host, driver, cards):
    driver.has(*cards)
    assert host.run().values["discovery_unsaved"] is True


def test_another_change_has_no_mark(host, driver):
    host.configure(gpu=driver.config, publish=["gpu_cap"], spec={".": 5})
    sent = host.run().values
    assert "spec~5" in sent["discovery_facts"]
    assert "discovery_unsaved" not in sent


def test_sending_the_same_values_again_leaves_the_words(host):
    sent = host.run("EXECHOST_STARTUP").values
    assert set(sent) == set(host.first)


@pytest.mark.parametrize("text", ["a/b~c", "100%", "%2F", "x:y=z+1, 'q' @\""])
def test_any_text_survives_packing(text):
    word = packed.join([("name", text), ("next", "1")])
    assert packed.split(word) == [("name", text), ("next", "1")]
    assert not set(word) & set(",:+=@ '\"")
