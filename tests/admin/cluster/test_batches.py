"""Hosts that were bought differently are kinds, and a host that has lost something is drift."""

import json
import random

import pytest

from res_discovery.config import Config

from ...generated_sites import hardware, listing
from ...support import CASES, cli, needs_cases


def bought(card=None, count=4, gib=256, infiniband=200000):
    found = hardware(card=card, gib=gib, count=count)
    return {**found, "ngpus": found["gpu_count"], "infiniband_speed": infiniband}


def without_cards(host, left=0):
    blank = {} if left else {k: text for k, text in hardware().items() if k.startswith("gpu")}
    return {**host, **blank, "gpu_count": left}


def damaged(host, chance):
    losses = [("mem", {**host, "mem": f"{int(host['mem'][:-2]) * 7 // 8}kb"})]
    if host["infiniband_speed"]:
        losses.append(("infiniband_speed", {**host, "infiniband_speed": 25000}))
    if host["gpu_count"]:
        losses += [("gpu_count", without_cards(host, n)) for n in (0, host["gpu_count"] - 1)]
    return chance.choice(losses)


def generated(seed, is_shuffled=False):
    """Gives hosts of one name and CPU model, and what some of them have lost."""
    chance = random.Random(seed)
    choices = [
        bought(card, count, gib, infiniband)
        for card, count in [(None, 0), ("v100", 2), ("v100", 4), ("a100_40", 4), ("a100_80", 4)]
        for gib in (192, 256, 512)
        for infiniband in (0, 100000, 200000)
    ]
    hosts, lost = [], {}
    for kind in chance.sample(choices, chance.randint(2, 7)):
        batch = [kind] * chance.choice([6, 9, 14] if is_shuffled else [2, 3, 5, 12, 60])
        if len(batch) > 3 and not is_shuffled:
            position = chance.randrange(1, len(batch) - 1)
            resource, batch[position] = damaged(kind, chance)
            lost[f"node{len(hosts) + position}"] = resource
        hosts += batch
    if is_shuffled:
        chance.shuffle(hosts)
    return {f"node{number}": host for number, host in enumerate(hosts)}, lost


@pytest.fixture
def judge(tmp_path):
    """Gives the drift of each host, and the hosts that the draft of `expect` would hold."""

    def run(hosts):
        path = tmp_path / "nodes"
        path.write_text(hosts if isinstance(hosts, str) else listing(hosts))
        drifts = json.loads(cli("inventory", "--json", "--from", path).stdout)["drift"]
        failing = json.loads(cli("expect", "--json", "--from", path).stdout)["failing"]
        run.config = Config(cli("expect", "--from", path).stdout)
        drift = {host: each["resource"] for each in drifts for host in each["hosts"]}
        return drift, {host for each in failing for host in each["hosts"]}

    return run


@pytest.mark.parametrize("seed", range(25))
def test_just_the_hosts_that_have_lost_something_are_found(judge, seed):
    hosts, lost = generated(seed)
    assert judge(hosts) == (lost, set(lost))
    for name in hosts.keys() - lost.keys():
        expected = judge.config.for_host(name).expect
        assert expected.get("gpu_count", 0) == hosts[name]["gpu_count"]
        assert expected.get("infiniband_speed", 0) == hosts[name]["infiniband_speed"]


@pytest.mark.parametrize("seed", range(8))
def test_kinds_whose_names_are_mixed_are_no_drift(judge, seed):
    assert judge(generated(seed, is_shuffled=True)[0]) == ({}, set())


def numbered(*hosts):
    return {f"node{number}": host for number, host in enumerate(hosts)}


def test_a_single_host_with_more_or_with_another_card_is_a_kind(judge):
    usual = [bought("v100")] * 3
    hosts = numbered(*usual, bought("v100", gib=1024), *usual, bought("a100_40"), *usual)
    assert judge(hosts) == ({}, set())


def test_a_host_that_has_lost_its_cards_is_told_from_those_that_never_had_any(judge):
    gpu, cpu = bought("v100"), bought()
    assert judge(numbered(gpu, gpu, cpu, gpu, cpu, cpu, cpu))[0] == {"node2": "gpu_count"}
    found = judge(numbered(cpu, cpu, *[without_cards(gpu)] * 2, gpu))
    assert found == ({"node2": "gpu_count", "node3": "gpu_count"}, {"node2", "node3"})


def test_a_host_whose_driver_has_failed_stays_with_the_hosts_that_it_is_like(judge):
    small, large = bought("v100"), bought("a100_40", gib=512)
    failed = {**without_cards(small), "node_faults": "gpu_driver.failed"}
    hosts = numbered(small, small, failed, large, large, large)
    assert judge(hosts) == ({"node2": "gpu_count"}, {"node2"})
    assert judge.config.for_host("node2").expect == judge.config.for_host("node0").expect


@needs_cases
def test_a_family_from_the_field(judge):
    assert judge((CASES / "family-mixes-kinds/nodes.txt").read_text()) == ({}, set())
