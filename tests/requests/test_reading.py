"""How one value is read, and where a term goes."""

import json
import re
import subprocess
import sys

import archspec.cpu
import pytest
from hypothesis import given
from hypothesis import strategies as st

from res_discovery.config.file import Config
from res_discovery.config.outline import outline_of
from res_discovery.discovery.catalogue import CATALOGUE
from res_discovery.model import minimums
from res_discovery.model.values import GIB
from res_discovery.probes.gpu import naming
from res_discovery.probes.gpu.naming import model_names
from res_discovery.requests import spelling
from res_discovery.requests.reading import Reader
from res_discovery.system.errors import JobError

from ..probes.gpu.test_gpu_names import MODELS
from ..submit_rules import Rules
from ..support import PROJECT


def rules(**config):
    return Rules(Config(json.dumps(config).encode()))


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        *(("gpu_cap", wrong, "sm_70") for wrong in ("sm70", "SM_70", "sm_7", "sm_70a")),
        ("gpu_cap", "compute-8.6", "compute_86"),
        ("gpu_cap", "GFX90A", "gfx90a"),
        ("gpu_mem_min", "40GB", "40gb"),
        ("gpu_mem_min", "16000mb", "16gb"),
        ("gpu_mem_min", "40", "40gb"),
        ("gpu_model", "RTX-4090", "rtx_4090"),
        ("cuda_min", "12", "12.0"),
        ("cuda_min", "9.2", "10.0"),
        ("spec_min", "7.4", "8"),
        ("cpu_flag", "SSE4.1", "sse4_1"),
        ("cpu_vendor", "GenuineIntel", "intel"),
        ("cpu_arch", "x86-64-v3", "x86_64_v3"),
        ("interconnect", "InfiniBand", "infiniband"),
    ],
)
def test_a_value_becomes_the_one_that_it_can_mean(name, wrong, right):
    assert rules().check({name: wrong}) == [{name: right}]
    assert rules().check({name: f"^{wrong}"}) == [{name: f"^{right}"}]
    assert spelling.check(name, right) is None


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("gpu_cap", "7.0", "sm_70"),
        ("gpu_cap", "100", "compute_100"),
        ("interconnect", "infinband", "infiniband"),
        ("cuda_version", "12", "12.0"),
        ("gpu_model", "RTX 4090", "rtx_4090"),
    ],
)
def test_a_guess_is_only_suggested(name, wrong, right):
    with pytest.raises(JobError, match=f"can never match: .*{right}"):
        rules().check({name: wrong})
    assert rules().check({name: right}) == [{name: right}]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("cpu_arch", value) for value in ("milan", "Genoa", "zen_3")),
        *(("gpu_model", value) for value in ("cc80", "sm_80", "compute_80", "8.0", "gfx90a")),
    ],
)
def test_a_value_that_the_hook_never_publishes_unless_a_site_overrides_it(name, value):
    assert spelling.check(name, value).fix is None
    with pytest.raises(JobError, match="can never match"):
        rules().check({name: value})
    rules(overrides={"a": {name: [value]}}).check({name: value})


def test_archspec_is_loaded_only_for_a_cpu_arch():
    code = """if True:
        import sys
        from res_discovery.config.file import Config
        from tests.submit_rules import Rules
        rules = Rules(Config())
        rules.check({"gpu_cap": "sm_70", "gpu_model": "a100"})
        assert "archspec" not in sys.modules
        rules.check({"cpu_arch": "zen3"})
        assert "archspec" in sys.modules and "archspec.cpu" not in sys.modules
    """
    assert subprocess.run([sys.executable, "-c", code], cwd=PROJECT).returncode == 0


def test_nothing_that_a_host_can_publish_is_refused():
    published = {
        "gpu_cap": [t for card in (*naming.KNOWN_TARGETS, 135) for t in naming.answers([card])],
        "gpu_model": [name for model in MODELS for name in model_names(model)],
        "gpu_mem_min": minimums.gpu_memories(2000 * GIB),
        "cuda_min": minimums.cuda_versions("13.12"),
        "glibc_min": minimums.glibc_versions("2.45"),
        "spec_min": minimums.ratings(1000),
        "cpu_arch": [*archspec.cpu.TARGETS, "s390x", "loongarch64", "armv7l"],
        "os": ["openEuler24.03", "None"],
    }
    assert [(k, v) for k, values in published.items() for v in values if spelling.check(k, v)] == []


@pytest.mark.parametrize(
    "config",
    [
        {"disable": "gpu_cap"},
        {"log_only": True},
        {"only_hosts": "gpu"},
        {"overrides": {"a": {"gpu_cap": ["Volta"]}}},
        {"overrides": {"a": {"gpu_cap": None}}},
    ],
)
def test_what_a_site_sets_itself_is_not_judged(config):
    with pytest.raises(JobError):
        rules().check({"gpu_cap": "Volta"})
    rules(**config).check({"gpu_cap": "Volta"})


@pytest.mark.parametrize(
    ("select", "beside", "expected"),
    [
        ("1:ngpus=0+ngpus=2", {"cuda_min": "12.0"}, "1:ngpus=0+1:ngpus=2:cuda_min=12.0"),
        ("2:ncpus=1", {"gpu_cap": "sm_70"}, "2:ncpus=1:gpu_cap=sm_70"),
        ("1:os=el8+1:x='a+b'", {"os": "el9"}, '1:os=el8+1:x="a+b":os=el9'),
        ("""x="it's":y='a"b'""", {"os": "el9"}, """1:x="it's":y='a"b':os=el9"""),
        ("2", {"rack": "r1"}, "2:rack=r1"),
    ],
)
def test_moving_into_chunks(select, beside, expected):
    site = rules(custom={"rack": {"type": "string", "file": "/x"}})
    rewrite = site.rewrite({"select": select, **beside})
    assert rewrite.added == {"select": expected}
    assert rewrite.removed == list(beside)


@pytest.mark.parametrize(
    "asked", [{"gpu_cap": "sm_70"}, {"select": "1", "gpu_mps": "True"}, {"select": ":", "os": "x"}]
)
def test_nothing_to_move(asked):
    assert rules().rewrite(asked) is None


@given(st.dictionaries(st.sampled_from(["select", "gpu_cmode", *CATALOGUE]), st.text(), max_size=3))
def test_any_text_passes_or_gets_a_refusal(asked):
    try:
        rules().check(asked)
        rewrite = rules().rewrite(asked)
    except JobError as error:
        assert re.search("can never match|cannot take|cannot hold", str(error))
    else:
        assert rewrite is None or set(rewrite.removed) < set(asked)


def test_no_guess_at_another_number():
    assert spelling.check("interconnect", "eth_20g").fix is None


def test_a_resource_that_the_site_has_made_job_wide_stays_put():
    assert Rules(Config(), os="").rewrite({"select": "1", "os": "x"}) is None


def with_words(name="gpu_type", kind="string", **keys):
    ruled = [{"if": {"gpu_model": word.lower()}, "then": word} for word in ("A100", "H100")]
    return rules(custom={name: {"type": kind, "rules": ruled}}, **keys)


@pytest.mark.parametrize("keys", [{}, {"kind": "string_array", "single_value": ["gpu_type"]}])
def test_a_word_that_no_rule_gives_is_refused(keys):
    with pytest.raises(JobError, match="match: It takes one of: A100, H100"):
        with_words(**keys).check({"select": "1:gpu_type=A100|A10"})
    assert with_words(**keys).check({"gpu_type": "h100,a100"}) == [{"gpu_type": "A100|H100"}]
    for right in ("A100", "None"):
        with_words(**keys).check({"gpu_type": right})


@pytest.mark.parametrize(
    "keys",
    [
        {"exclude_hosts": ["^cloud"]},
        {"only_hosts": ["^gpu"]},
        {"overrides": {"^old": {"gpu_type": "K80"}}},
        {"overrides": {"^old": {"gpu_type": None}}},
    ],
)
def test_but_not_where_some_host_may_have_it_by_other_means(keys):
    assert with_words(**keys).check({"gpu_type": "K80"}) == [{"gpu_type": "K80"}]


def test_a_word_for_gpus_goes_into_the_chunks_that_have_some():
    asked = {"select": "1:ncpus=4+1:ngpus=1", "card": "A100"}
    assert with_words("card").rewrite(asked).added["select"] == "1:ncpus=4+1:ngpus=1:card=A100"


def test_our_amounts_beside_nodes_are_shared_among_the_hosts():
    scratch = {"capacity": "/scratch", "consumable": True}
    gpu = {"assign": True, "pools": {"nt4": {"gpu_model": "t4"}}}
    site = rules(gpu=gpu, custom={"scratch": scratch})
    assert site.rewrite({"nodes": "2", "nt4": "4"}).added["select"] == "2:ncpus=1:nt4=2"
    assert site.rewrite({"nodes": "2", "scratch": "2gb"}).added["select"].endswith("=1024mb")


def test_a_not_excludes_what_was_meant_also_while_nothing_is_known_of_the_vnodes():
    config = Config({})
    gpu_cap = Rules(config).vocabulary.get("gpu_cap")
    reader = Reader(outline_of(config), words=lambda _: set(), fresh=lambda: None)
    assert reader.read(gpu_cap, "^cuda70") == ["^compute_70"]
    with pytest.raises(JobError, match="can never match"):
        reader.read(gpu_cap, "^volta")
