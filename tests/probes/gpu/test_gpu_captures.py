"""A capture of a real H200, cut down to the card, against what `nvidia-smi` said of that card."""

import json

import pytest

from tests.support import PROJECT, cli


@pytest.fixture
def h200():
    shown = cli("show", "--root", PROJECT / "tests/captures/h200", "--json")
    return json.loads(shown.stdout)["resources"]


def test_a_real_card_is_published_as_nvidia_smi_describes_it(h200):
    expected = {
        "gpu_vendor": "nvidia",
        "gpu_model": ["h200"],
        "gpu_count": 1,
        "gpu_mem": "143771mb",
        "gpu_sliced": False,
        "gpu_driver": "580.178.04",
        "cuda_version": "13.0",
    }
    assert {name: h200[name] for name in expected} == expected
    assert h200["gpu_cap"][:3] == ["sm_90", "sm_90a", "compute_90"]
    assert h200["gpu_mem_min"][-1] == "140gb"


def test_an_idle_card_on_no_fabric_is_healthy(h200):
    # The driver gives idleness as a reason for slow clocks, and a fabric state of 0.
    assert h200["node_faults"] is None
    assert h200["degraded"] is False
    assert h200["nvlink_domain"] is None
    assert h200["discovery_errors"] is None
