import itertools

import pytest

from .small_site import A100, L40S, TRIMMED, V100, SmallSite, found_on


@pytest.fixture
def make_site(tmp_path, monkeypatch):
    """Makes a site of five hosts, which the periodic hook has seen, under a config."""
    numbers = itertools.count()

    def make(**keys):
        site = SmallSite(tmp_path / f"site{next(numbers)}", monkeypatch, **keys)
        old = {"cpu_flag": ["avx2"], "os": ["el8"], "cpu_arch": ["haswell", "x86_64_v3"]}
        new = {"cpu_flag": ["avx2", "fma"], "os": ["el9"], "cpu_arch": ["zen3", "x86_64_v3"]}
        site.add("n1", found_on([A100], spec=4.5, **new), ngpus=1, cluster="halmir", tags="a,b")
        site.add("n2", found_on([V100], spec=5, **old), ngpus=1, cluster="halmir", tags="a")
        site.add("n3", found_on([V100, A100], spec=4.8, **old), ngpus=2, cluster="Zefron")
        site.add("n4", found_on([L40S, L40S], spec=4.8, **new), ngpus=2)
        site.add("n5", found_on(spec=9, singularity=True, **new))
        site.period()
        site.period()
        return site

    return make


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture(params=[{}, TRIMMED], ids=["defaults", "trimmed"])
def each_site(make_site, request):
    return make_site(**request.param)
