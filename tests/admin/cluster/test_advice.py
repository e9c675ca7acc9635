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

from ...listings import CPU, vnode, with_gpus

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
        ("gpu_modle=h100", ["gpu_model=H100"]),
        ("gpu_model=b100", [None]),
        ("gpu_model=b100|b200", [None]),
        ("gpu_model=1g.10gb", [None]),
        ("gpu_model=l40", [None]),
        ("gpu_cap=sm_100a", [None]),
        ("cpu_vendor=^amd|intel", [None]),
        ("os=rocky94", [None]),
        ("rack=r21", [None]),
        ("vmem=4gb", [None]),
        ("nobigmem=True", [None]),
        ("os=rokcy9:gpu_modle=h100", ["os=rocky9", "gpu_model=H100"]),
        ("gpu_model=v100:gpu_cap=sm90", [None, None]),
    ],
)
def test_advice(select, expected):
    assert fixes(select) == expected


def test_it_says_what_no_one_host_has():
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


@settings(max_examples=150)
@given(
    st.sets(st.sampled_from(sorted(HOSTS)), min_size=1),
    st.lists(st.sampled_from(sorted(MEANINGS)), min_size=1, max_size=3, unique_by=lambda p: p[0]),
    st.sampled_from("112"),
)
def test_whatever_is_taken_or_suggested_matches_and_keeps_the_meaning(hosts, pairs, copies):
    terms = [term(*pair) for pair in pairs]
    found = ask(":".join([copies, *terms]), hosts)
    obstacles = [each for chunk in found["chunks"] for each in chunk["obstacles"]]
    suggested = {each["term"]: each["fix"] for each in obstacles if each["fix"]}
    if not suggested and not found["matches"]:
        return
    terms = found["chunks"][0]["chunk"].split(":")[1:]  # As the submit hook spells them.
    again = ask(":".join([copies, *(suggested.get(each, each) for each in terms)]), hosts)
    assert again["matches"]
    for host in again["chunks"][0]["hosts"]:
        assert all(MEANINGS[pair](HOSTS[host]) for pair in pairs)


def test_a_host_with_the_card_among_others_is_named(monkeypatch):
    mixed = with_gpus(70, 16384, gpu_model="None", gpu_mix="v100_sxm2_16gb,b200")
    monkeypatch.setitem(HOSTS, "m", mixed)
    (hint,) = ask("gpu_model=b200")["chunks"][0]["hints"]
    assert hint.startswith("m has such a card among others")
    assert ask(hint.split()[-1])["chunks"][0]["hosts"] == ["m"]
