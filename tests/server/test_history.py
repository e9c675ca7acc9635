"""The server's hook records each change, and `inventory --since` lists it."""

import json
import time

import pytest

from res_discovery.server import history
from tests.support import cli

from .small_site import A100, TRIMMED, V100, SmallSite, found_on

DAY = 86400


@pytest.fixture(params=[{}, TRIMMED], ids=["defaults", "trimmed"])
def site(tmp_path, monkeypatch, request):
    monkeypatch.setenv("PBS_HOME", str(tmp_path))
    site = SmallSite(tmp_path, monkeypatch, **request.param)
    site.put = lambda name, card=V100, mem="263739000kb", **more: site.add(
        name, found_on([card], **{"node_faults": None, **more}), mem=mem, ncpus="8"
    )
    for name in ("n1", "n2", "n3"):
        site.put(name)
    site.period()
    return site


def since(span):
    listed = json.loads(cli("inventory", "--since", span, "--json").stdout)["changes"]
    return [(each["event"], each["hosts"], each["resource"]) for each in listed]


def test_it_lists_hardware_software_and_health_with_their_times(site):
    assert cli("inventory", "--since", "30d").returncode == 0
    site.put("n1", A100)
    site.put("n2", A100)
    site.period(after=DAY)
    swapped = time.strftime(
        "%Y-%m-%d %H:%M", time.localtime(list(history.read(site.server_priv))[-1].time)
    )
    site.put("n3", node_faults=["gpu_missing.1_of_2"], mem="131869500kb")
    site.period(after=9 * DAY)
    site.put("n3", mem="131869500kb")
    site.put("n4")
    del site.vnodes["n1"]
    site.period(after=DAY)

    done = cli("inventory", "--since", "30d")
    assert done.returncode == 1
    assert f"{swapped}  n[1-2]" in done.stdout
    text = " ".join(done.stdout.split())
    assert "n[1-2] gpu_cap: sm_70 -> sm_80 gpu_mem: 16384mb -> 40960mb gpu_model: v100_sx" in text
    assert "n3 mem: 252gb -> 126gb fault: " in text
    assert "n3 cleared: " in text
    assert "n4 first reported" in text
    assert "n1 removed from PBS" in text
    assert "The history goes back only to" in text
    assert "gpu_mem_min" not in text
    assert since("12h") == [
        ("removed", ["n1"], None),
        ("changed", ["n3"], "node_faults"),
        ("added", ["n4"], None),
    ]
    assert since(swapped[:10]) == since("2w")


def test_a_boot_a_host_that_is_down_and_a_lost_record_are_no_changes(site):
    site.put("n1", mem="263701000kb")
    del site.vnodes["n2"]["mem"], site.vnodes["n2"]["ncpus"]
    site.period()
    site.put("n2")
    site.period()
    (site.home / "server_priv/res_discovery/seen").unlink()
    site.period()
    assert since("1d") == []


def test_the_history_is_bounded_and_outlives_a_cut_line(site, monkeypatch):
    monkeypatch.setattr(history, "FILE_LIMIT", 3000)
    folder = site.home / "server_priv/res_discovery"
    for _ in range(10):
        for card in (A100, V100):
            site.put("n1", card)
            site.period(after=DAY)
    assert sum(path.stat().st_size for path in folder.glob("history*")) < 12_000
    assert "goes back only" in cli("inventory", "--since", "15d").stdout
    with (folder / "history").open("a") as file:
        file.write('\n{"time": 1')
    site.put("n9")
    site.period(after=DAY)
    assert since("1h") == [("added", ["n9"], None)]


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["--since", "30"], "such as 30d"),
        (["--since", "2026-13-01"], "such as 30d"),
        (["--since", "1d", "--from", "x"], "--diff"),
        (["--since", "1d"], "no history here"),
    ],
)
def test_a_wrong_call_names_its_cause(server, arguments, cause):
    done = cli("inventory", *arguments)
    assert done.returncode == 2
    assert cause in done.stderr
