"""What must hold for any request and any hosts."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from res_discovery.model import packed
from res_discovery.pbs import node_sets, select_spec
from res_discovery.requests import matching
from res_discovery.requests.translation import Translator, Vnodes, each_term
from res_discovery.server.site import Site

from ..server.small_site import A100, L40S, TRIMMED, V100, SmallSite, found_on

WORDS = {
    "gpu_model": ["a100", "V100", "l40s", "h100", "1g.5gb"],
    "gpu_cap": ["sm_70", "SM80", "cuda75", "sm_89"],
    "cpu_flag": ["avx2", "fma", "SVE"],
    "cluster": ["halmir", "zefron"],
    "host": ["n1", "n[2-4]", "n7"],
}
NUMBERS = {"gpu_mem": ["16gb", "40G", "45000mb", "0b"], "spec": ["4", "4.8"], "gpu_count": ["2"]}
SLICED = A100._replace(slices_mib=[5000], profiles=["1g.5gb"])


@given(st.lists(st.tuples(st.sampled_from([*WORDS]), st.text("%2Fab|^/~,:+=@ '\"", min_size=1))))
def test_a_word_gives_back_its_terms(terms):
    word = packed.join(terms)
    assert packed.split(word) == terms
    assert select_spec.term("a", word) == f"a={word}"


@given(st.sets(st.from_regex(r"(r[12])?n0?[0-9]{1,2}", fullmatch=True), min_size=1))
def test_a_range_gives_back_its_names(names):
    ranges = node_sets.compact(names).replace(",n", " n").replace(",r", " r").split()
    assert {name for text in ranges for name in node_sets.expand(text)} == names
    assert node_sets.count(ranges) == len(names)


def random_term(rng):
    name = rng.choice([*WORDS, *NUMBERS])
    if name in NUMBERS:
        return f"{name}={rng.choice(NUMBERS[name])}"
    words = rng.sample(WORDS[name], rng.randint(1, 2))
    return f"{name}={rng.choice(['', '^'])}{'|'.join(words)}"


@pytest.mark.parametrize("keys", [{}, TRIMMED, {"disable": ["gpu_mem_min"]}])
def test_pbs_finds_just_the_hosts_that_satisfy_a_request(tmp_path, monkeypatch, keys):
    rng, site = random.Random(str(keys)), SmallSite(tmp_path, monkeypatch, **keys)
    for number in range(12):
        cards = rng.choices([A100, V100, L40S, SLICED], k=rng.randint(0, 2))
        flags = rng.sample(["avx2", "fma", "sve"], rng.randint(0, 3))
        found = found_on(cards, cpu_flag=flags, spec=rng.choice([3.9, 4, 4.8, 6]))
        site.add(f"n{number}", found, cluster=rng.choice(["halmir", "Zefron", "None"]))
    site.period()
    vocabulary = Site(site.server_priv, [], False).vocabulary
    texts = {name: {k: str(v) for k, v in vnode.items()} for name, vnode in site.vnodes.items()}
    views = matching.views(texts, vocabulary.our_names())
    translator = Translator(vocabulary, Vnodes(matching.survey(views.values(), vocabulary)))

    reached = 0
    for number in range(40):
        typed = ":".join(random_term(rng) for _ in range(rng.randint(1, 3)))
        (meant,) = translator.meaning([select_spec.parse(typed)[0].terms], "", True, list)
        terms = each_term(meant)
        expected = {name for name, view in views.items() if vocabulary.satisfies(view, terms)}
        job = site.qsub(f"select={typed}", user=f"user{number}")
        assert site.hosts_for(job) == expected, typed
        reached += bool(expected)
        again = site.qsub(f"select={job.select}", user=f"user{number}")
        assert select_spec.parse(again.select) == select_spec.parse(job.select), typed
    assert 10 < reached < 40
