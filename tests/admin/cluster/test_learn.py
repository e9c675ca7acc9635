"""`learn` drafts rules from hand-set values."""

import json
import random
import re

import pytest

from res_discovery.config.file import Config

from ... import generated_sites
from ...generated_sites import HIDDEN, hardware, labeller, when
from ...support import CASES, needs_cases


@pytest.fixture
def learn(admin, tmp_path):
    def run(hosts, *arguments):
        if isinstance(hosts, list):
            each_host = (found for count, found in hosts for _ in range(count))
            hosts = {f"n{number}": found for number, found in enumerate(each_host, 1)}
        (tmp_path / "nodes").write_text(generated_sites.listing(hosts))
        arguments = ["learn", *arguments, "--from", tmp_path / "nodes"]
        run.status, run.text = admin.run(*arguments)
        run.printed = admin.printed
        return admin.json(*arguments)

    return run


def some(count, word=None, name="word", **parts):
    return count, {**hardware(**parts), **({name: word} if word else {})}


def rules_of(found):
    (source,) = found["custom"].values()
    return source["rules"]


def as_sets(values):
    return {name: set(text.split(",")) for name, text in values.items() if name in HIDDEN}


@pytest.mark.parametrize("seed", range(12))
def test_the_rules_give_back_the_values_of_hidden_ones(learn, seed):
    hosts = generated_sites.generate(seed, kinds=4 + seed)
    found = learn(hosts, *(name for name in HIDDEN if any(name in k for k in hosts.values())))
    assert found["disagree"] == []
    assert found["unexplained"] == []
    assert found["warnings"] == []
    printed = json.loads(learn.printed)["custom"]
    assert learn.status == 0
    assert printed == found["custom"]
    assert "os_kernel" not in learn.text
    assert "gpu_driver" not in learn.text
    label = labeller(printed)
    for host in hosts.values():
        assert as_sets(label(host)) == as_sets({k: str(v) for k, v in host.items()})


@pytest.mark.parametrize("seed", range(6))
def test_one_mislabelled_host_is_named_and_changes_no_value_of_another(learn, seed):
    hosts = generated_sites.generate(seed)
    host = random.Random(seed).choice(sorted(hosts))
    right = hosts[host]["cpu_type"]
    hosts[host]["cpu_type"] = wrong = "rome" if right == "milan" else "milan"
    found = learn(hosts, "cpu_type")
    said = {"host": host, "resource": "cpu_type", "value": wrong, "usual": right}
    assert found["disagree"] == [said]
    assert found["unexplained"] == []
    assert learn.status == 1
    assert f"cpu_type is {wrong} on {host}, but the other hosts suggest {right}" in learn.text


def test_it_writes_what_a_person_would(learn):
    site = [
        some(4, "a100,a100_80gb,cc80", card="a100_80", gib=512),
        some(4, "a100,a100_40gb,cc80", card="a100_40"),
        some(3, "v100", card="v100", cpu="cascadelake"),
        some(9),
    ]
    assert rules_of(learn(site, "word")) == [
        when(["a100"], gpu_model="a100"),
        when(["a100_80gb"], gpu_model="a100", gpu_mem_min="80gb"),
        when(["cc80"], gpu_cap="sm_80"),
        when(["a100_40gb"], {"gpu_mem_min": "80gb"}, gpu_model="a100", gpu_mem_min="40gb"),
        when(["v100"], gpu_model="v100"),
    ]


@pytest.mark.parametrize(
    ("name", "site", "rules"),
    [
        (
            "cpu_type",
            [(5, "milan", {"cpu": "zen3"}), (1, "genoa", {"cpu": "zen4", "card": "h100"})],
            [when("genoa", cpu_arch="zen4"), when("milan", cpu_arch="zen3")],
        ),
        ("cpu_type", [(3, "milan", {})], [when("milan", cpu_arch="zen3")]),
        (
            "gpu_class",
            [
                (3, "fast", {"card": "h100", "cpu": "zen4"}),
                (1, "slow", {"card": "t4"}),
                (5, "", {}),
            ],
            [when("slow", gpu_model="t4"), when("fast", gpu_model="h100")],
        ),
        (
            "gpu_set",
            [(3, "A100_or_H100", {"card": k}) for k in ("a100_40", "h100")]
            + [(3, "", {"card": "t4"})],
            [generated_sites.any_of("A100_or_H100", "gpu_model", "a100", "h100")],
        ),
        (
            "gpu_set",
            [(3, "not_V100", {"card": "a40"}), (3, "", {"card": "v100"}), (3, "", {})],
            [when("not_V100", {"gpu_model": "v100"}, gpu_count=1)],
        ),
        (
            "tag",
            [(3, "cheap", {"card": k}) for k in ("t4", "v100")] + [(5, "", {"card": "a40"})],
            [generated_sites.any_of("cheap", "gpu_model", "t4", "v100")],
        ),
        (
            "tag",
            [(3, "red", {"cpu": k}) for k in ("zen2", "zen3")] + [(5, "", {"cpu": "icelake"})],
            [when("red", cpu_vendor="amd")],
        ),
        ("bigmem", [(1, "True", {"gib": 1024}), (4, "False", {})], [when(True, mem="1024gb")]),
    ],
)
def test_it_prefers_what_holds_for_the_next_host(learn, name, site, rules):
    found = learn([some(count, word, name, **parts) for count, word, parts in site], name)
    assert rules_of(found) == rules
    assert found["disagree"] == []


@pytest.mark.parametrize(
    ("odd", "value", "usual"),
    [
        (some(1, "A100", card="v100"), "A100", None),
        (some(1, "a100", card="a100_40"), "a100", "A100"),
        (some(1, card="a100_40"), None, "A100"),
        (some(1, "V100", card="a100_40", gib=192), "V100", "A100"),
    ],
)
def test_a_wrong_a_misspelt_and_a_forgotten_value(learn, odd, value, usual):
    found = learn([odd, some(3, "A100", card="a100_40"), some(4)], "word")
    assert rules_of(found) == [when("A100", gpu_model="a100")]
    assert found["unexplained"] == []
    assert found["disagree"] == [{"host": "n1", "resource": "word", "value": value, "usual": usual}]


def test_of_two_like_hosts_the_one_whose_word_fits_is_right(learn):
    found = learn([some(1, "V100", card="a100_40"), some(1, "A100", card="a100_40")], "word")
    assert [(each["host"], each["usual"]) for each in found["disagree"]] == [("n1", "A100")]


@pytest.mark.parametrize("name", ["owner", "paid_by"])
def test_an_owner_is_not_explained_and_can_be_kept_by_host_name(learn, name):
    site = [some(4, "bio", name), some(5, "geo", name), some(3, "geo", name, card="t4")]
    found = learn([*site, some(5, "bio", name, card="t4")], name)
    assert found["custom"] == {}
    assert found["disagree"] == []
    assert learn.status == 1
    bio, geo = found["unexplained"]
    assert bio["value"] == "bio"
    assert len(bio["hosts"]) == 9
    assert geo["hosts"][0] == "n5"
    config = Config(learn.printed.replace("#" + name, name).encode())
    applies = [bool(rule.when) for rule in config.for_host("n13").custom[name].rules.rules]
    assert applies == [True, False]


def test_an_owner_of_one_purchase_is_no_hardware_either(learn):
    site = [some(9, "bio", "owner", card="t4"), some(9, "geo", "owner")]
    assert learn(site, "owner")["custom"] == {}


def test_an_array_can_mix_hardware_with_other_words(learn):
    site = [some(3, "T4,bio", card="t4"), some(4, "T4", card="t4"), some(4, "bio"), some(5)]
    found = learn(site, "word")
    assert rules_of(found) == [when(["T4"], gpu_model="t4")]
    assert found["disagree"] == []
    assert [each["value"] for each in found["unexplained"]] == ["bio"]


def test_a_kernel_that_goes_with_a_value_does_not_explain_it(learn):
    old, new = (
        {**hardware(), "os_kernel": k, "word": w} for k, w in (("4.18", "a"), ("5.14", "b"))
    )
    assert learn([(6, old), (6, new)], "word")["custom"] == {}


def test_hosts_whose_hardware_is_not_known_are_left_out(learn):
    broken = {**hardware(), "word": "T4", "discovery_errors": "gpu"}
    found = learn([(1, {"word": "T4"}), (1, broken), some(3, "T4", card="t4"), some(3)], "word")
    assert found["no_values"] == ["n1", "n2"]
    assert found["disagree"] == []


def test_it_speaks_the_sites_names_and_reads_its_disks(learn, admin):
    site = []
    for card, disk, word in (("t4", "hdd", "T4"), (None, "nvme", "ssd"), (None, "hdd", "None")):
        found = hardware(card=card)
        site.append((3, {**found, "card": found["gpu_model"], "gpu_model": word, "scratch": disk}))
    custom = {"scratch": {"disk_type": "/scratch"}}
    found = learn(site, "gpu_model", *admin.config(rename={"gpu_model": "card"}, custom=custom))
    assert {"card", "gpu_model", "scratch"} <= Config(learn.printed.encode()).published().keys()
    assert rules_of(found) == [when("T4", card="t4"), when("ssd", scratch="nvme")]
    assert found["warnings"] == []


@pytest.mark.parametrize(
    ("name", "word", "warning"),
    [
        ("vntype", "t4", "PBS or one of its hooks already owns the name vntype"),
        ("gpu_driver", "t4", 'to take it over, leave it out of "publish"'),
        ("word", "T4(old)", "T4(old) is published as T4_old_"),
    ],
)
def test_it_says_what_the_hook_could_not_take_over(learn, name, word, warning):
    found = learn([some(3, word, name, card="t4"), some(3)], name)
    assert warning in found["warnings"][0]
    assert found["disagree"] == []
    assert learn.status == 1


def test_wrong_calls(learn):
    assert "did you mean word?" in learn([some(3, "x")], "wrod")["error"]
    assert "install it first" in learn([(3, {"word": "x"})], "word")["error"]


def test_live_it_goes_by_the_definition_and_by_any_vnode_and_changes_nothing(admin, server):
    server.qmgr("create resource Gpu_Type type=string_array,flag=h")
    server.add_vnodes("node1[0]")
    admin.install()
    server.report("node1[0]", Gpu_Type="V100")
    server.report("node2", Gpu_Type="V100")
    before = server.state()
    source = {"type": "string_array", "rules": [when(["V100"], gpu_model="v100")]}
    assert admin.json("learn", "gpu_type")["custom"] == {"Gpu_Type": source}
    assert server.state() == before


def test_a_capability_can_mean_that_or_newer(learn):
    site = [
        some(8, "cc80", card="a100_40"),
        some(1, "cc80,cc90", card="h100"),
        some(4, card="v100"),
    ]
    assert rules_of(learn(site, "word")) == [
        when(["cc80"], gpu_cap="compute_80"),
        when(["cc90"], gpu_cap="sm_90"),
    ]


@pytest.mark.parametrize("word", ["not_V100", "modern"])
def test_a_gpus_word_never_goes_to_a_host_without_one(learn, word):
    site = [some(5, word, card=card) for card in ("t4", "a40", "a100_40", "h100")]
    label = labeller(learn([*site, some(5, card="v100")], "word")["custom"])
    assert label(hardware(card="t4")) == {"word": word}
    assert label(hardware()) == {}


def test_a_word_that_names_its_card_outlasts_many_slips(learn):
    site = [
        some(count, word, card="a100_40") for count, word in ((6, "A100"), (2, "a100"), (2, ""))
    ]
    found = learn(site, "word")
    assert rules_of(found) == [when("A100", gpu_model="a100")]
    assert len(found["disagree"]) == 4


@pytest.mark.parametrize("model", ["A100", None])
def test_it_says_when_the_server_lacks_the_hooks_model(learn, model):
    host = {**hardware(card="a100_40"), "word": "A100", "gpu_model": model}
    found = learn([(3, {k: value for k, value in host.items() if value is not None})], "word")
    assert "no gpu_model from the hook" in found["warnings"][0]
    assert learn.status == 1
    assert "gpu_model" not in json.dumps(found["custom"])


@needs_cases
def test_a_value_that_is_part_of_the_cpus_model_is_learnt_from_that(admin):
    found = admin.json("learn", "chip_type", "--from", CASES / "learn-wrong-fact/nodes.txt")
    assert sorted(rules_of(found), key=str) == [
        when(number, cpu_model=f"intel_xeon_gold_{number}") for number in ("6238r", "6240", "6248")
    ]


@pytest.mark.parametrize("word", ["epyc7763", "E5-2680v4", "Gold_6230", "xeon8358"])
def test_however_that_part_is_spelt(learn, word):
    number = re.search("[0-9]{4}", word)[0]
    cpu = next(k for k, (_, model, _) in generated_sites.CPUS.items() if number in model)
    site = [some(3, word, "tag", cpu=cpu, card="t4", gib=512), some(3, cpu="zen2")]
    (rule,) = rules_of(learn(site, "tag"))
    assert rule["if"]["cpu_model"] == generated_sites.CPUS[cpu][1]


INSTALLED = [
    when("V100", gpu_model="v100"),
    {"#": "on loan", **when("LOAN", hostname="^n2$", cuda_version=12)},
    when("A100", gpu_model="a100", gpu_count=4),
]


@pytest.mark.parametrize("new_word", [None, "H100"])
def test_installed_rules_stay_and_a_new_model_is_named(learn, admin, new_word):
    config = admin.config(custom={"word": {"type": "string", "rules": INSTALLED}})
    site = [some(1, "odd", card="v100"), some(3, "A100", card="a100_40")]
    found = learn([*site, some(2, new_word, card="h100")], "word", *config)
    added = [when("H100", gpu_model="h100")] if new_word else []
    assert json.loads(learn.printed)["custom"]["word"]["rules"] == rules_of(found)
    assert rules_of(found) == INSTALLED + added
    assert [(each["host"], each["usual"]) for each in found["disagree"]] == [("n1", "V100")]
    gap = "no rule gives word a value for gpu_model=h100, on n[5-6]"
    assert found["warnings"] == ([] if new_word else [gap])


def test_the_draft_is_a_valid_config_that_keeps_the_rest_as_written(learn, tmp_path):
    text = '{"custom": null, "timeout": 30, "overrides": {"^x": {"cuda_version": 12.10}}}'
    (tmp_path / "site.json").write_text(text)
    site = [(3, {**hardware(card="t4"), "word": "T4", "ngpus": 4, "vntype": "t4"}), some(3)]
    found = learn(site, "word", "ngpus", "vntype", "--config", tmp_path / "site.json")
    assert list(Config(learn.printed).shared.custom) == list(found["custom"]) == ["word"]
    assert '"timeout": 30,' in learn.printed
    assert '"cuda_version": 12.10}' in learn.printed
    assert '"set_ngpus": true' in found["warnings"][0]


def test_doctor_and_inventory_name_a_gpu_host_with_no_word_until_their_rule_is_added(admin, server):
    rules = [when("A100", gpu_model="a100")]
    admin.install(custom={"gpu_type": {"type": "string", "rules": rules}})
    server.report("node1", gpu_model="a100", gpu_type="A100")
    server.report("node2", gpu_type="None")
    (suspect,) = admin.json("inventory", "--config", server.home / "site.json")["suspected"]
    assert suspect["hosts"] == ["node2"]
    assert suspect["fault"] == "no_word"
    check = admin.findings()["rules"]
    assert check["detail"] == "node2: no rule gives gpu_type a value for gpu_model=v100"
    rules.append(json.loads(re.search(r"\{.*\}", check["fix"][0])[0]))
    custom = {"gpu_type": {"type": "string", "rules": rules}}
    assert labeller(custom)(hardware(card="v100")) == {"gpu_type": "V100"}
    admin.install(custom=custom)
    assert "rules" not in admin.findings()


def test_installed_rules_whose_type_is_written_as_array(learn, admin):
    rules = [when(["V100"], gpu_model="v100")]
    config = admin.config(custom={"word": {"type": "array", "rules": rules}})
    site = [some(3, "V100", card="v100"), some(3, "T4", card="t4"), some(3)]
    found = learn(site, "word", *config)
    assert rules_of(found) == [*rules, when(["T4"], gpu_model="t4")]
    assert found["disagree"] == []


def test_a_value_that_is_only_on_mixed_hosts_is_said_to_be_lost(learn):
    mixed = {**hardware(card="a100_40"), "gpu_model": "None", "gpu_mix": "t4,a40", "word": "A40"}
    learn([some(4, "A100", card="a100_40"), some(4), (1, mixed)], "word")
    assert "word=A40 on n9, whose GPUs are of several models. The value is lost" in learn.text


def test_a_draft_keeps_every_comment_and_can_be_read(learn, admin, tmp_path):
    rules = [{"if": {"gpu_model": f"model{n}"}, "then": f"M{n}"} for n in range(9)]
    entry = json.dumps({"type": "string", "rules": rules})
    text = f'{{"#": "first", "custom": {{"#": "second", "#": "third", "kind": {entry}}}}}'
    (tmp_path / "site.json").write_text(text)
    hosts = [some(4, "A100", card="a100_40"), some(4)]
    learn(hosts, "word", "--config", tmp_path / "site.json")
    (tmp_path / "draft.json").write_text(learn.printed)
    admin.run("expect", "--config", tmp_path / "draft.json", "--from", tmp_path / "nodes")
    assert re.findall("first|second|third", admin.printed) == ["first", "second", "third"]
    assert json.loads(admin.printed)["custom"]["kind"]["rules"] == rules
    assert max(map(len, admin.printed.splitlines())) < 120
