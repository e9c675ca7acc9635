"""A request for a card brings a GPU, also while the hosts count none."""

import pytest

from ..small_site import A100, TRIMMED, SmallSite, found_on


@pytest.mark.parametrize("keys", [{}, TRIMMED])
@pytest.mark.parametrize(
    ("gpu", "cards", "ngpus"),
    [
        ({"assign": True}, [A100], "1"),  # The driver has timed out, and the model stands.
        ({"assign": True}, [], "1"),  # It has failed.
        ({"set_ngpus": True}, [], "1"),
        ({"assign": True}, [A100._replace(vendor="intel")], None),
        ({}, [A100], None),  # The site counts no GPUs there.
    ],
)
def test_with_ngpus_at_0(tmp_path, monkeypatch, keys, gpu, cards, ngpus):
    site = SmallSite(tmp_path, monkeypatch, gpu=gpu, **keys)
    site.add("n1", found_on(cards), ngpus=0)
    site.period()
    select = site.qsub("select=1:gpu_model=a100").schedselect
    terms = dict(term.split("=") for term in select.split(":")[1:])
    assert terms.get("ngpus") == ngpus
