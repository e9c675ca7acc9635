"""`match`, `offers` and `inventory` speak in the site's words."""

import pytest

from ... import generated_sites
from ...generated_sites import HIDDEN, hardware, labeller

CUSTOM = {name: {"type": kind, "rules": rules} for name, (kind, rules) in HIDDEN.items()}
KINDS = {
    "a": {"card": "a100_80"},
    "b": {"card": "a100_40"},
    "h": {"card": "h100", "cpu": "zen4"},
    "t": {"card": "t4"},
    "v": {"card": "v100"},
    "c": {},
    "m": {"gib": 1024},
}


@pytest.fixture
def ask(admin, tmp_path):
    def run(*arguments, trimmed=False):
        hosts, label = {}, labeller(CUSTOM)
        for name, parts in KINDS.items():
            found = hardware(**parts)
            kept = ("ncpus", "mem", "gpu_cap", "discovery_errors") if trimmed else found
            hosts[name] = {**{k: found[k] for k in kept}, **label(found), "rack": f"r_{name}"}
            hosts[name]["ngpus"] = found["gpu_count"]
        (tmp_path / "nodes").write_text(generated_sites.listing(hosts))
        run.text = admin.run(*arguments, "--from", tmp_path / "nodes")[1]
        return admin.json(*arguments, "--from", tmp_path / "nodes")

    return run


@pytest.mark.parametrize(
    ("asked", "hosts"),
    [("gpu_type=A100|H100", "abh"), ("gpu_type=^V100", "abht"), ("gpu_type=a100", "ab")],
)
def test_match_takes_an_expression_of_the_sites_words(ask, asked, hosts):
    assert ask("match", asked)["chunks"][0]["hosts"] == list(hosts)


def test_match_gives_the_sites_word_for_a_resource_that_is_not_published(ask):
    (obstacle,) = ask("match", "gpu_model=h100", trimmed=True)["chunks"][0]["obstacles"]
    assert obstacle["fix"] == "gpu_type=H100"
    assert "does not publish gpu_model" in ask.text


@pytest.mark.parametrize("trimmed", [True, False])
def test_offers_gives_each_kind_its_narrowest_word(ask, trimmed):
    found = ask("offers", trimmed=trimmed)
    selects = {kind["hosts"][0]: kind["select"] for kind in found["kinds"]}
    assert [selects[k] for k in "abhv"] == [
        "1:ngpus=1:gpu_tags=a100_80gb",
        "1:ngpus=1:gpu_tags=a100_40gb",
        "1:ngpus=1:gpu_type=H100",
        "1:ngpus=1:gpu_type=V100",
    ]
    assert found["values"][0]["resource"] == "cpu_type"


def test_with_the_config_every_name_that_rules_make_counts(ask, admin):
    def of_m(found):
        return next(kind for kind in found["kinds"] if kind["hosts"] == ["m"])

    config = admin.config(custom=CUSTOM)
    assert "class=huge" in of_m(ask("offers", *config))["select"]
    resources = of_m(ask("inventory", *config, trimmed=True))["resources"]
    assert resources["class"] == "huge"
    assert resources["cpu_type"] == "milan"
    assert "rack" not in resources
    assert "called bigmem=True class=huge cpu_type=milan" in ask.text


def test_a_name_that_the_site_has_kept_is_not_read_as_the_hooks(admin, server):
    server.qmgr("create resource degraded type=boolean,flag=h")
    server.report("node1", degraded="True")
    server.reserve("1:ncpus=1")
    server.reservations["R0.head"]["resv_nodes"] = "(node1:ncpus=1)"
    assert admin.json("install")["kept"] == ["degraded"]
    assert "reservations" not in admin.findings()
