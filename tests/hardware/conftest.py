"""These tests read the real machine's GPUs, and must change nothing on them."""

import json
import os

import pytest

from ..support import cli
from . import driver, smi


def has_gpus(document):
    """The probe is also `absent` where every card is faulty or lost."""
    probe, faults = document["probes"]["gpu"], document["resources"]["node_faults"] or []
    return probe["status"] != "absent" or "devices" in probe or any("gpu_" in k for k in faults)


@pytest.fixture(scope="package", autouse=True)
def shown():
    """What `show --json` prints. Skips every test where neither it nor nvidia-smi sees a GPU."""
    if "RES_DISCOVERY_HARDWARE" not in os.environ:
        pytest.skip("the machine's GPUs are hidden; run `make test-gpu`")
    with pytest.MonkeyPatch.context() as patch:
        # An installed config could exclude cards, rename resources or ignore faults.
        patch.setenv("PBS_CONF_FILE", "/no/such/pbs.conf")
        done = cli("show", "--json")
        assert done.returncode in (0, 1), done.stderr
        document = json.loads(done.stdout)
        if not has_gpus(document):
            try:
                smi.run("--query-gpu=name", "--format=csv")
            except smi.Failed as error:
                pytest.skip(f"no GPU here: show finds none, and {error}")
        yield document


@pytest.fixture(scope="package")
def devices(shown):
    """The NVIDIA cards that `show` lists, by address."""
    listed = shown["probes"]["gpu"].get("devices", [])
    return {each["address"]: each for each in listed if each["vendor"] == "nvidia"}


@pytest.fixture(scope="package")
def cards(devices):
    """The cards that nvidia-smi lists."""
    try:
        return smi.cards()
    except smi.Failed as error:
        if devices:
            raise
        pytest.skip(f"no NVIDIA GPU answers here: {error}")


@pytest.fixture(scope="package")
def units():
    """What jobs would be given, of any vendor, by the card's address."""
    with driver.helper() as call:
        outcome = call(driver.find_gpus)
    assert outcome.devices, f"no card answers: {outcome.status} {outcome.detail}"
    cards = [card.gpu for card in outcome.devices if card.gpu.vendor != "intel"]
    if not cards:
        pytest.skip("Intel's GPUs are not given to jobs")
    assert [card.address for card in cards if not card.can_be_given] == []
    if not any(card.units for card in cards):
        pytest.skip("every card is in MIG mode with no slices")
    return {card.address: card.units for card in cards}
