"""A suggested request matches some host, and means what was asked for."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from res_discovery.admin.cluster import explanation, match
from res_discovery.admin.cluster.model import Cluster
from res_discovery.admin.cluster.request import Submission
from res_discovery.config.file import Config
from res_discovery.pbs import listing
from res_discovery.pbs.policy import Policy
from res_discovery.pbs.qsub_options import Options
from res_discovery.pbs.select_spec import term
from res_discovery.requests import spelling
from res_discovery.system.errors import JobError

from ...listings import CPU, vnode, with_gpus
from ...submit_rules import Rules

ZEN, SKYLAKE = "zen3,x86_64_v3,x86_64", "skylake_avx512,x86_64_v4,x86_64_v3,x86_64"
HOSTS = {
    "v": with_gpus(70, 16384, gpu_model="V100", cpu_arch=SKYLAKE, cpu_flag="avx2,fma,avx512f"),
    "a": with_gpus(80, 40960, gpu_model="A100", cpu_arch=ZEN, cpu_flag="avx2,fma,sha_ni"),
    "h": with_gpus(90, 81559, gpu_model="H100", cpu_arch=ZEN, cpu_flag="avx2,fma,sha_ni"),
    "l": with_gpus(89, 46068, gpu_model="l40s", cpu_vendor="amd", os="rocky9,rocky9.4,el9"),
    "c": {**CPU, "cpu_arch": "x86_64", "cpu_flag": "avx2,sha_ni", "os": "ubuntu22,ubuntu22.04"},
    "d": {**CPU, "cpu_arch": "x86_64", "cpu_flag": "fma", "cpu_vendor": "intel", "rack": "r12"},
    **{
        k: {**CPU, "features": k.replace("_", ","), "bigmem": True} for k in ("ib", "ssd", "ib_ssd")
    },
}


def explain(select, hosts=HOSTS):
    text = "".join(vnode(name, HOSTS[name]) for name in hosts)
    cluster = Cluster(listing.read_stream(io.BytesIO(text.encode()), "text", ""), Config().shared)
    return explanation.explain_request(Options({"select": select}), Submission(cluster, Policy()))


def ask(select, hosts=HOSTS):
    return explain(select, hosts).to_json()


def fixes(select, hosts=HOSTS):
    return [each["fix"] for each in ask(select, hosts)["chunks"][0]["obstacles"]]


def printed(select):
    return " ".join(" ".join(match.describe(explain(select))).split())


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("gpu_model=h100", ["gpu_model=H100"]),
        ("gpu_model=b100", [None]),
        ("gpu_model=a100|h100", [None]),
        ("gpu_model=b100|h100", ["gpu_model=H100"]),
        ("gpu_model=1g.10gb", [None]),
        ("gpu_model=l40", [None]),
        ("gpu_cap=cuda60", ["gpu_cap=compute_60"]),
        ('gpu_cap="sm_65,compute_70"', ["gpu_cap=compute_70"]),
        ("gpu_cap=sm_100a", [None]),
        ("cpu_vendor=^amd", [None]),
        ('cpu_flag="avx2,fma"', ["cpu_arch=x86_64_v3"]),
        ('cpu_flag="avx512f,sha_ni"', [None]),
        ("os=rocky94", [None]),
        ("rack=r21", [None]),
        ("vmem=4gb", [None]),
        ("nobigmem=True", [None]),
        ('features="ib,ssd"', [None]),
        ("gpu_model=h100:gpu_cap=sm90", ["gpu_model=H100", "gpu_cap=sm_90"]),
        ("gpu_model=v100:gpu_cap=sm90", [None, None]),
    ],
)
def test_advice(select, expected):
    assert fixes(select) == expected


def test_it_says_what_pbs_cannot_do_and_what_no_one_host_has():
    assert "PBS has no NOT" in printed("cpu_vendor=^amd")
    said = printed("gpu_model=A100:gpu_mem_min=80gb:ncpus=2")
    assert "no host has both gpu_model=A100 and gpu_mem_min=80gb" in said
    assert "gpu_mem_min is 40gb" in said


def has(name, *words):
    return lambda host: set(words) <= set(str(host.get(name, "")).split(","))


def either(*tests):
    return lambda host: any(test(host) for test in tests)


# What people write, and which hosts they mean by it.
MEANINGS = {
    **{
        ("gpu_model", form(model)): has("gpu_model", model)
        for model in ("V100", "A100", "H100", "B100", "l40s", "l40", "A10")
        for form in (str.lower, str.upper, "NVIDIA {}".format)
    },
    **{
        ("gpu_cap", form.format(target)): has("gpu_cap", f"compute_{target}")
        for target in (60, 70, 75, 80, 90, 100)
        for form in ("cuda{}", "compute{}", "sm_{}", "SM{}", "sm_99,compute_{}")
    },
    **{
        ("cpu_flag", f"{one},{other}"): has("cpu_flag", one.lower(), other)
        for one in ("avx2", "AVX512F")
        for other in ("fma", "sha_ni")
    },
    **{
        (name, text): has("gpu_mem_min", "40gb")
        for name, text in [("gpu_mem_min", "40GB"), ("gpu_mem_min", "40"), ("gpu_mem", "40gb")]
    },
    ("gpu_model", "a100|h100"): either(has("gpu_model", "A100"), has("gpu_model", "H100")),
    ("gpu_modle", "h100"): has("gpu_model", "H100"),
    ("cuda_version", "12.0"): has("cuda_min", "12.0"),
    ("cpu_vendor", "^amd"): has("cpu_vendor", "intel"),
    ("cpu_vendor", "!intel"): has("cpu_vendor", "amd"),
    ("cpu_arch", "x86-64-v4"): has("cpu_arch", "x86_64_v4"),
    ("cpu_arch", "zen4"): has("cpu_arch", "zen4"),
    ("os", "Rokcy9"): has("os", "rocky9"),
    ("os", "ubuntu24"): has("os", "ubuntu24"),
    ("rack", "R12"): has("rack", "r12"),
    ("rack", "r1"): has("rack", "r1"),
}


@settings(max_examples=400)
@given(
    st.sets(st.sampled_from(sorted(HOSTS)), min_size=1),
    st.lists(st.sampled_from(sorted(MEANINGS)), min_size=1, max_size=3, unique_by=lambda p: p[0]),
    st.sampled_from("112"),
)
def test_whatever_is_suggested_matches_and_keeps_the_meaning(hosts, pairs, copies):
    terms = [term(*pair) for pair in pairs]
    obstacles = ask(":".join([copies, *terms]), hosts)["chunks"][0]["obstacles"]
    suggested = {each["term"]: each["fix"] for each in obstacles if each["fix"]}
    if not suggested:
        return
    again = ask(":".join([copies, *(suggested.get(each, each) for each in terms)]), hosts)
    assert again["matches"]
    for host in again["chunks"][0]["hosts"]:
        assert all(MEANINGS[pair](HOSTS[host]) for pair in pairs)


@pytest.mark.parametrize(
    "pair", [pair for pair in MEANINGS if pair[0] in ("cpu_flag", "cpu_vendor")]
)
def test_with_no_hosts_at_hand_nothing_is_suggested_that_drops_a_wish(pair):
    assert spelling.check(*pair).fix is None


@pytest.mark.parametrize(
    ("name", "value", "strings", "said"),
    [
        ("gpu_cap", "cuda60", (), "did you mean compute_60?"),
        ("gpu_cap", "sm_65,compute_70", (), "did you mean compute_70?"),
        ("gpu_cap", "sm_60,compute_70", (), "match: PBS matches one value"),
        ("gpu_cap", "gfx90a,compute_70", (), "match: PBS matches one value"),
        ("gpu_model", "a100|h100", (), "match: PBS matches one value"),
        ("gpu_model", "1g_10gb", (), "did you mean 1g.10gb?"),
        ("cpu_vendor", "^amd", (), "match: PBS has no NOT"),
        ("gpu_model", "V100", (), "did you mean v100?"),
        ("gpu_model", "V100", ["gpu_model"], "match: Here it takes a host's most exact value"),
        ("gpu_cap", "cuda60", ["gpu_cap"], "match: Here it takes"),
        ("gpu_cap", "sm70", ["gpu_cap"], "did you mean sm_70?"),
    ],
)
def test_the_submit_hook(name, value, strings, said):
    with pytest.raises(JobError) as refusal:
        Rules(Config(), strings=strings).check({name: value})
    assert said in str(refusal.value)
