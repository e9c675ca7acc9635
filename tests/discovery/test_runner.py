"""A probe's mistake costs only its own values."""

import pytest

from res_discovery.discovery.catalogue import PROBES
from res_discovery.probes import Finding


@pytest.mark.parametrize(
    ("discover", "cause"),
    [
        (lambda *_: {}["oops"], "KeyError: 'oops'"),
        (lambda *_: None, "AttributeError"),
        (lambda *_: Finding({"gpu_cont": 1}), "it gave 'gpu_cont', which is not one of its"),
        (lambda *_: Finding({"os": ["other"]}), "it gave 'os', which is not"),
        (lambda *_: Finding({"cuda_min": ["1"]}), "it gave 'cuda_min', which is not"),
        (lambda *_: Finding({"gpu_model": "xfs"}), "'xfs' for gpu_model, which is a string_array"),
        (lambda *_: Finding({"gpu_model": [1]}), "[1] for gpu_model"),
        (lambda *_: Finding({"gpu_count": "4"}), "'4' for gpu_count, which is a long"),
        (lambda *_: Finding({"gpu_count": True}), "True for gpu_count"),
        (lambda *_: Finding({"gpu_mem": 1.5}), "1.5 for gpu_mem"),
        (lambda *_: Finding({"gpu_vendor": ["a"]}), "which is a string"),
        (lambda *_: Finding(devices=[{"a": object()}]), "not plain data"),
        (lambda host, _: Finding(remark=str(host.remember("a", 1, object))), "not plain data"),
    ],
)
def test_a_mistake_is_named(show, monkeypatch, discover, cause):
    monkeypatch.setitem(PROBES, "gpu", PROBES["gpu"]._replace(discover=discover))
    report = show({"etc/os-release": "ID=arch"})
    assert cause in report["probes"]["gpu"]["detail"]
    assert (report["resources"]["os"], report["resources"]["discovery_errors"]) == (
        ["arch"],
        ["gpu"],
    )
