"""`show` against nvidia-smi, and a capture against `show`."""

import json
import os
import re
from pathlib import Path

import pytest

from ..support import PROJECT, cli
from . import smi


def about(mib):
    """nvidia-smi may round up where the product rounds down."""
    return pytest.approx(mib, abs=1)


def test_the_probe_works_and_finds_no_fault(shown):
    probe, faults = shown["probes"]["gpu"], shown["resources"]["node_faults"]
    assert not faults, f"{faults} {probe['detail']}"
    # It is `absent` where every card is in MIG mode with no slices, which is no fault.
    assert probe["status"] in ("ok", "absent") and probe.get("devices"), probe["detail"]
    assert shown["resources"]["degraded"] is False


def test_each_card(cards, devices):
    assert sorted(devices) == sorted(card.address for card in cards)
    for card in cards:
        found = [devices[card.address][k] for k in ("name", "memory_mib", "driver", "cuda")]
        assert found == [card.name, about(card.mib), card.driver, card.cuda], card.address


def test_capabilities(cards, devices, shown):
    try:
        theirs = smi.capabilities()
    except smi.Failed as error:
        pytest.skip(f"an older driver has no compute_cap: {error}")
    assert {card.uuid: devices[card.address]["capability"] for card in cards} == theirs
    in_use = {theirs[card.uuid] for card in cards if card.slices != []}
    if len(in_use) == 1 and shown["resources"]["gpu_vendor"] == "nvidia":
        assert shown["resources"]["gpu_cap"][0] == "sm_" + in_use.pop().replace(".", "")


def test_slices(cards, devices):
    for card in cards:
        sizes = None if card.slices is None else [about(each.mib or 0) for each in card.slices]
        profiles = [each.profile for each in card.slices or ()]
        found = devices[card.address]
        assert found["slices_mib"] == sizes, card.address
        assert found["profiles"] == profiles, card.address


def test_the_resources(cards, devices, shown):
    if len(shown["probes"]["gpu"].get("devices", [])) > len(devices):
        pytest.skip("the resources also cover another vendor's GPUs")
    found, in_use = shown["resources"], [card for card in cards if card.slices != []]
    sizes = [part.mib or 0 for card in in_use for part in card.slices or [card]]
    assert found["gpu_count"] == len(sizes)
    assert found["gpu_sliced"] == any(card.slices for card in cards)
    if in_use:
        assert int((found["gpu_mem"] or "0mb").removesuffix("mb")) == about(min(sizes))
        assert found["gpu_vendor"] == "nvidia"
        assert found["gpu_driver"] == cards[0].driver
        assert found["cuda_version"] == cards[0].cuda
    if len({card.name for card in in_use}) == 1:
        words = re.findall(r"[a-z0-9]+", in_use[0].name.lower())
        assert set(found["gpu_model"][0].split("_")) <= set(words)


def test_a_capture_replays(shown, capsys):
    default = PROJECT / "build" / f"{os.uname().nodename.split('.')[0]}.tar.gz"
    path = Path(os.environ.get("CAPTURE") or default).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    done = cli("capture", "--output", path, "--json")
    assert done.returncode in (0, 1), done.stderr  # A faulty host's capture is the most useful.
    with capsys.disabled():
        print(f"\nThe capture is {path}")
    live, replayed = (
        json.loads(done.stdout),
        json.loads(cli("show", "--root", path, "--json").stdout),
    )
    assert replayed["resources"] == live["resources"] == shown["resources"]
    assert replayed["probes"]["gpu"].get("devices") == live["probes"]["gpu"].get("devices")
