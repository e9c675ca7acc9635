"""A site's own words, from the config to what a host publishes."""

import gzip
import json

import pytest

from res_discovery.admin.local.config_warnings import warnings_of
from res_discovery.config.file import Config
from res_discovery.system.errors import ConfigError

from ..standins.gpus import A100, T4
from ..support import cli, write_config

BIG = A100._replace(name="NVIDIA A100-SXM4-80GB", mib=81920)
V100 = A100._replace(name="Tesla V100-SXM2-16GB", capability="7.0", mib=16384)
HANG = ["init_ms 100000000"]
WORDS = [
    {"if": {"gpu_model": "a100"}, "then": ["A100", "cc80"]},
    {"if": {"gpu_model": "a100", "gpu_mem_min": "80gb"}, "then": "a100_80gb"},
    {"if": [{"gpu_model": "a100"}, {"gpu_model": "h100"}], "then": "A100_or_H100"},
    {"if": {"gpu_count": 1}, "unless": {"gpu_model": "v100"}, "then": "not_V100"},
]
ONLY_OWN = {"publish": [], "disable": ["discovery_facts"]}
MACHINE = {"proc/meminfo": "MemTotal: 527000000 kB", "sys/devices/system/cpu/online": "0-63"}


def own(*rules, kind="string", name="word"):
    return {"custom": {name: {"type": kind, "rules": list(rules)}}}


def config(**keys):
    return Config(json.dumps(keys).encode())


@pytest.fixture
def host(mom, driver):
    def period(*cards, quirks=()):
        driver.has(*cards, quirks=quirks)
        period.last = mom.run()
        return mom.memory["node1"].get("word")

    def configure(*rules, kind="string_array", **keys):
        mom.define(word=kind)
        mom.configure(timeout=1, gpu=driver.config, **ONLY_OWN, **own(*rules, kind=kind), **keys)

    period.configure = configure
    return period


@pytest.mark.parametrize(
    ("cards", "words"),
    [
        ([A100], "A100,cc80,A100_or_H100,not_V100"),
        ([BIG, BIG], "A100,cc80,a100_80gb,A100_or_H100,not_V100"),
        ([T4], "not_V100"),
        ([V100], "None"),
        ([], "None"),
    ],
)
def test_an_array_gets_every_rule_in_the_first_run_and_only_it_is_published(host, cards, words):
    host.configure(*WORDS)
    host(*cards)
    assert host.last.values == {"word": words, "discovery_errors": "None"}


@pytest.mark.parametrize(
    ("cards", "words"),
    [([A100], "either,other"), ([T4], "either,other"), ([V100], "None"), ([V100, T4], "None")],
)
def test_a_condition_takes_a_choice_as_a_request_does(host, cards, words):
    host.configure(
        {"if": {"gpu_model": "a100|t4"}, "then": "either"},
        {"if": {"gpu_model": "^v100"}, "then": "other"},
    )
    assert [host(*cards), host()] == [words, "None"]


@pytest.mark.parametrize("text", ["a100|", "^", "a100|^t4"])
def test_a_choice_that_is_not_whole_is_refused(text):
    with pytest.raises(ConfigError, match="for any of them"):
        config(**own({"if": {"gpu_model": text}, "then": "x"}))


def test_a_swapped_card_changes_the_word_and_a_steady_run_sends_nothing(host):
    host.configure({"if": {"gpu_model": "t4"}, "then": "Small"}, {"then": "Other"}, kind="string")
    assert [host(T4), host(A100), host(A100), host.last.values] == ["Small", "Other", "Other", {}]


@pytest.mark.parametrize(
    ("rules", "kind", "first"),
    [
        ([{"unless": {"gpu_model": "v100"}, "then": "new"}], "string_array", "None"),
        ([{"if": {"gpu_model": "v100"}, "then": "old"}, {"then": "new"}], "string", "old"),
        ([{"if": {"gpu_sliced": False}, "then": "whole"}], "string", "whole"),
    ],
)
def test_the_last_value_stands_in_a_time_out_and_no_unknown_becomes_a_match(
    host, rules, kind, first
):
    host.configure(*rules, kind=kind)
    assert host(V100, quirks=HANG) is None
    assert [host(V100), host(V100, quirks=HANG), host(V100, quirks=HANG)] == [first] * 3
    assert host(V100, quirks=HANG) == "None"
    assert [host(V100), host(V100, quirks=["init_error 18"])] == [first, "None"]


def test_a_value_that_the_unknown_input_cannot_change_is_published(host):
    rules = [{"if": {"hostname": "^node1$"}, "then": "mine"}, {"if": {"gpu_count": 1}, "then": "x"}]
    host.configure(*rules, kind="string")
    assert host(V100, quirks=HANG) == "mine"


def test_a_failed_probe_costs_an_array_only_the_words_that_need_it(host):
    host.configure(*WORDS, {"then": "any"})
    assert host(A100, quirks=["init_error 18"]) == "any"


def test_a_fault_on_a_word_neither_shows_nor_clears_while_the_word_is_unknown(host, mom):
    host.configure(*WORDS, expect={".": {"word": "A100"}}, health={"clear_after": 1})
    held = []
    for card, quirks in ((T4, ()), (A100, HANG), (A100, ()), (T4, HANG)):
        host(card, quirks=quirks)
        held.append(mom.memory["node1"]["degraded"])
    assert held == [True, True, False, False]


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ({}, True),
        ({"mem": "512gb", "cpus": 64}, True),
        ({"mem": "540gb"}, False),
        ({"cpus": "65"}, False),
        ({"hostname": "^node[0-9]$"}, True),
        ({"hostname": "^gpu", "cpus": 1}, False),
        ([{"hostname": "^gpu"}, {"cpus": 1}], True),
        ({"os": ["rocky9", "el9"]}, True),
        ({"os": ["rocky9", "el8"]}, False),
        ({"ssd": True, "#": "a comment"}, True),
        ({"ssd": False}, False),
        ({"gpu_mem_min": "2gb", "spec_min": "3"}, True),
        ({"gpu_vendor": "None"}, True),
    ],
)
@pytest.mark.parametrize("side", ["if", "unless"])
def test_conditions(show, side, condition, holds):
    custom = own({side: condition, "then": True}, kind="boolean")["custom"]
    custom["ssd"] = {"exists": "/ssd"}
    files = {**MACHINE, "ssd": {}, "etc/os-release": 'ID=rocky\nVERSION_ID=9.4\nID_LIKE="rhel"'}
    keys = {"overrides": {".": {"gpu_mem": "2gb"}}, "spec": {".": 3}, "single_value": ["os"]}
    found = show(files, hostname="node1.example.org", custom=custom, disable=["ssd"], **keys)
    assert found["resources"]["word"] == (holds == (side == "if"))


@pytest.mark.parametrize(
    ("kind", "then", "value", "neutral"),
    [("long", 4, 4, 0), ("float", 2.5, 2.5, 0), ("size", "2gb", "2048mb", None)],
)
def test_any_type(show, kind, then, value, neutral):
    keys = own({"if": {"hostname": "^a"}, "then": then}, kind=kind)
    assert [show(hostname=k, **keys)["resources"]["word"] for k in "ab"] == [value, neutral]


def test_an_override_wins_over_the_rules(show):
    found = show(overrides={".": {"word": "fixed"}}, **own({"then": "ruled"}))
    assert (found["resources"]["word"], "rules" in found) == ("fixed", False)


@pytest.mark.parametrize("name", ["gpu_model", "gpu_sliced"])
@pytest.mark.parametrize("way", ["publish", "rename"])
def test_rules_under_a_name_of_the_hooks_read_the_hooks_value(show, driver, name, way):
    driver.has(A100)
    keys = {"publish": ["gpu_cap"]} if way == "publish" else {"rename": {name: "found"}}
    rule = {"if": {"gpu_model": "a100", "gpu_sliced": False}, "then": "A100"}
    found = show(gpu=driver.config, **keys, **own(rule, name=name))["resources"]
    assert (found[name], "found" in found) == ("A100", way == "rename")


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ([], "a list of 1 to 1000 rules"),
        ([{"then": "x"}] * 1001, "a list of 1 to 1000 rules"),
        (["x"], r"rules\[0\]: expected an object"),
        ([{"if": {"gpu_count": 1}}], 'needs a "then"'),
        ([{"iff": {}, "then": "x"}], 'a rule has "if"'),
        ([{"if": [], "then": "x"}], "a list of at least one"),
        ([{"if": [None], "then": "x"}], "expected an object"),
        ([{"if": "a100", "then": "x"}], "expected an object"),
        ([{"then": ["a", "b"]}], "then: expected text"),
        ([{"then": "a,b"}], "with no comma"),
        ([{"if": {"gpu_modle": "a100"}, "then": "x"}], 'if.gpu_modle: .*mean "gpu_model"'),
        ([{"if": {"gpu_count": "many"}, "then": "x"}], "gpu_count: expected a whole number"),
        ([{"if": {"gpu_mem": 80}, "then": "x"}], "with its unit"),
        ([{"unless": {"gpu_count": None}, "then": "x"}], "expected a value"),
        ([{"if": {"hostname": "("}, "then": "x"}], "hostname: bad pattern"),
        ([{"if": {"word": "x"}, "then": "x"}], "cannot read what other rules give"),
        ([{"if": {"degraded": False}, "then": "x"}], "no condition reads it"),
        ([{"if": {"node_faults": "None"}, "then": "x"}], "no condition reads it"),
    ],
)
def test_mistakes(rules, cause):
    with pytest.raises(ConfigError, match=cause):
        config(**own(*rules))


def test_a_value_of_the_wrong_type_is_refused():
    with pytest.raises(ConfigError, match="then: expected a whole number"):
        config(**own({"then": "A100"}, kind="long"))


@pytest.mark.parametrize(
    ("condition", "warning"),
    [
        ({"gpu_model": "A100"}, "no host can have A100; did you mean a100?"),
        ({"cpu_arch": "milan"}, "no host can have milan; It takes one of archspec's"),
        ({"gpu_model": ["a100", "h100"]}, "a list means all of them"),
        ({"cpu_arch": ["zen3", "icelake"]}, "a list means all of them"),
        ({"gpu_cap": ["sm_70", "sm_80"]}, "a list means all of them"),
        ({"gpu_count": 0}, 'for none, use "unless"'),
        ({"hostname": "gpu*"}, "did you mean ^gpu?"),
        ({"gpu_model": ["a100_sxm4_80gb", "a100"], "cpu_arch": ["zen3", "x86_64_v4"]}, ""),
        ({"gpu_cap": ["sm_80", "compute_70"], "cpu_flag": ["avx2", "fma"]}, ""),
        ({"gpu_cap": ["sm_130", "compute_70"], "gpu_model": "None"}, ""),
    ],
)
def test_a_condition_that_can_never_hold_is_pointed_out(condition, warning):
    found = warnings_of(config(**own({"if": condition, "then": "x"})))
    assert [warning in each for each in found] == [True] * bool(warning), found


def test_that_goes_for_expect_too_but_not_for_what_an_override_gives():
    keys = own({"then": "A100"})
    (found,) = warnings_of(config(expect={".": {"word": "a100"}}, **keys))
    assert "did you mean A100?" in found
    keys = {"expect": {".": {"gpu_model": "A100"}}}
    assert len(warnings_of(config(**keys))) == 1
    assert warnings_of(config(overrides={"^a": {"gpu_model": "A100"}}, **keys)) == []


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ({}, {"gpu_count": 1}),
        ({"cpu_arch": "zen3"}, {"cpu_arch": "zen4"}),
        ({"cpu_arch": "x86_64_v3"}, {"cpu_arch": "icelake"}),
        ({"gpu_model": "a100"}, {"gpu_model": "a100", "gpu_mem_min": "80gb"}),
        ({"gpu_model": "a100"}, {"gpu_model": "a100_sxm4_80gb"}),
        ({"gpu_mem_min": "40gb"}, {"gpu_mem_min": "80gb"}),
        ({"gpu_cap": "compute_70"}, {"gpu_cap": "sm_80"}),
        ({"cuda_min": "11.8"}, {"cuda_min": "12.2"}),
        ({"mem": "256gb"}, {"mem": "260gb"}),
        ({"hostname": "^gpu"}, {"hostname": "^gpu07$"}),
        ([{"gpu_model": "a100"}, {"gpu_model": "h100"}], {"gpu_model": "h100"}),
    ],
)
def test_a_rule_that_an_earlier_one_hides(wide, narrow):
    rules = [{"if": wide, "then": "a"}, {"if": narrow, "then": "b"}]
    (found,) = warnings_of(config(**own(*rules)))
    assert found.startswith("custom.word.rules[1]: rules[0] hides it")
    assert warnings_of(config(**own(*rules[::-1]))) == []
    assert warnings_of(config(**own(*rules, kind="string_array"))) == []
    assert warnings_of(config(**own({**rules[0], "unless": {"cpus": 8}}, rules[1]))) == []
    (found,) = warnings_of(config(**own({"if": narrow, "unless": wide, "then": "a"})))
    assert "it never applies" in found


@pytest.mark.parametrize("way", [{"publish": ["gpu_cap"]}, {"disable": ["gpu_model"]}])
def test_show_says_which_rules_applied_and_a_capture_replays_them(tmp_path, driver, way):
    driver.has(A100)
    more = [{"if": {"hostname": "^secret-host"}, "then": "no"}]
    more.append({"if": [{"hostname": "^gpu07$", "mem": "1mb"}], "then": "yes"})
    keys = own(*WORDS, *more, kind="string_array", name="gpu_model")
    path = write_config(tmp_path / "config", gpu=driver.config, **way, **keys)
    options = ["--config", path, "--hostname", "gpu07"]
    text = " ".join(cli("show", *options).stdout.split())
    assert f"Rules that applied gpu_model rules[0] {json.dumps(WORDS[0])}" in text
    live = json.loads(cli("capture", "-o", tmp_path / "c.tar.gz", "--json", *options).stdout)
    replay = json.loads(cli("show", "--root", tmp_path / "c.tar.gz", "--json").stdout)
    assert (replay["resources"], replay["rules"]) == (live["resources"], live["rules"])
    assert (live["rules"]["gpu_model"][:3], "no" in live["resources"]["gpu_model"]) == (
        [0, 2, 3],
        False,
    )
    assert b"secret-host" not in gzip.decompress((tmp_path / "c.tar.gz").read_bytes())


@pytest.mark.parametrize("text", ["!v100", "a*"])
def test_an_unknown_operator_in_a_condition_is_explained(text):
    warnings = warnings_of(config(**own({"if": {"gpu_model": text}, "then": "x"})))
    assert "write a|b for any of them, or ^a|b for none" in warnings[-1]
    assert "did you mean" not in "".join(warnings)


@pytest.mark.parametrize(
    ("rule", "hint"),
    [({"when": {}}, 'has "if", "unless" and "then"'), ({"if": {"host": "n"}}, '"hostname"')],
)
def test_a_wrong_key_of_a_rule_gets_the_right_hint(rule, hint):
    with pytest.raises(ConfigError, match=hint):
        config(**own({**rule, "then": "x"}))


@pytest.mark.parametrize("word", ["RTX 6000", "H100+", "gpu:a100", "dc1/row3"])
def test_a_value_in_the_config_keeps_its_spelling(show, word):
    keys = {
        "custom": {
            "one": {"type": "string", "rules": [{"then": word}]},
            "rack": {"type": "string", "file": "/none"},
        },
        "overrides": {".": {"rack": word}},
        "expect": {".": {"one": word, "rack": word}},
    }
    keys["custom"]["list"] = {
        "type": "string_array",
        "rules": [{"if": {"rack": word}, "then": [word]}],
    }
    found = show(**keys)["resources"]
    assert (found["one"], found["rack"], found["list"]) == (word, word, [word])
    assert found["node_faults"] is None
    assert warnings_of(Config(keys)) == []


@pytest.mark.parametrize(
    "wanted, mib, holds",
    [
        ("80gb", 81559, True),
        ("80gb", 81407, False),
        ("81919mb", 81559, False),
        ("16gb", 15360, False),
    ],
)
def test_a_rule_reads_a_cards_memory_as_a_request_does(wanted, mib, holds):
    rule = {"if": {"gpu_mem": wanted}, "then": True}
    config = Config({"custom": {"big": {"type": "boolean", "rules": [rule]}}})
    verdict = config.shared.custom["big"].rules.apply({"gpu_mem": f"{mib}mb"})
    assert bool(verdict.value) == holds
