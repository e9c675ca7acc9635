"""Plausible clusters, whose hand-set values come from rules that `learn` is not told."""

import json
import random

from res_discovery.config.file import Config
from res_discovery.discovery.catalogue import CATALOGUE
from res_discovery.model import minimums, packed, values
from res_discovery.probes.gpu.naming import answers
from res_discovery.requests.spelling import implied_by

from . import listings

CARDS = {
    "v100": ("v100_sxm2_32gb,v100", 70, 32768),
    "t4": ("t4", 75, 15360),
    "a100_40": ("a100_sxm4_40gb,a100", 80, 40960),
    "a100_80": ("a100_sxm4_80gb,a100", 80, 81920),
    "a40": ("a40", 86, 46068),
    "h100": ("h100_80gb_hbm3,h100", 90, 81559),
}
CPUS = {
    "zen2": ("amd", "amd_epyc_7742", 128),
    "zen3": ("amd", "amd_epyc_7763", 128),
    "zen4": ("amd", "amd_epyc_9654", 192),
    "broadwell": ("intel", "intel_xeon_e5_2680_v4", 28),
    "cascadelake": ("intel", "intel_xeon_gold_6230", 40),
    "icelake": ("intel", "intel_xeon_platinum_8358", 64),
}


def when(then, unless=None, **condition):
    return {"if": condition, **({"unless": unless} if unless else {}), "then": then}


def any_of(then, name, *choices):
    return {"if": [{name: each} for each in choices], "then": then}


HIDDEN = {
    "gpu_type": (
        "string",
        [when(k.upper(), gpu_model=k) for k in ("v100", "t4", "a100", "a40", "h100")],
    ),
    "gpu_tags": (
        "string_array",
        [
            when("a100", gpu_model="a100"),
            when("a100_80gb", gpu_model="a100", gpu_mem_min="80gb"),
            when("a100_40gb", {"gpu_mem_min": "80gb"}, gpu_model="a100"),
            when("cc80", {"gpu_cap": "sm_86"}, gpu_cap="sm_80"),
            any_of("A100_or_H100", "gpu_model", "a100", "h100"),
            when("not_V100", {"gpu_model": "v100"}, gpu_count=1),
        ],
    ),
    "cpu_type": (
        "string",
        [
            when(word, cpu_arch=target)
            for word, target in {
                **{"genoa": "zen4", "milan": "zen3", "rome": "zen2"},
                **{"ice": "icelake", "cas": "cascadelake", "bro": "broadwell"},
            }.items()
        ],
    ),
    "class": (
        "string",
        [
            when("accel", gpu_count=1),
            when("huge", mem="1024gb"),
            when("large", mem="512gb"),
            when("std"),
        ],
    ),
    "features": (
        "string_array",
        [
            any_of("cheap", "gpu_model", "t4", "v100"),
            when("wide", cpu_flag="avx512f", mem="512gb"),
            when("team_red", cpu_vendor="amd"),
            when("quad", gpu_count=4),
        ],
    ),
    "bigmem": ("boolean", [when(True, mem="512gb")]),
    "vram": ("long", [when(80, gpu_mem_min="80gb"), when(40, gpu_mem_min="40gb")]),
}


def hardware(cpu="zen3", card=None, gib=256, count=4):
    vendor, model, cpus = CPUS[cpu]
    targets = [cpu, *sorted(implied_by("cpu_arch", [cpu]) - {cpu})]
    flags = "avx,avx2" + ",avx512f" * ("x86_64_v4" in targets)
    found = {"cpu_vendor": vendor, "cpu_model": model, "cpu_arch": ",".join(targets)}
    found.update(ncpus=cpus, cpu_flag=flags, mem=f"{gib * 1030000}kb", os="rocky9,rocky9.4,el9")
    found.update(gpu_model="None", gpu_cap="None", gpu_mem_min="None", gpu_vendor="None")
    found.update(gpu_count=0, discovery_errors="None")
    if card:
        name, target, mib = CARDS[card]
        found.update(gpu_model=name, gpu_cap=",".join(answers([target])), gpu_vendor="nvidia")
        found.update(gpu_count=count, gpu_mem_min=",".join(minimums.gpu_memories(mib * values.MIB)))
    return found


def labeller(custom):
    """Gives a function from a host's values to the texts that these rules give it."""
    sources = Config(json.dumps({"custom": custom}).encode()).shared.custom

    def label(host):
        inputs = {name: str(value) for name, value in host.items()}
        found = {k: source.rules.apply(inputs).value for k, source in sources.items()}
        return {k: values.to_text(sources[k].kind, value) for k, value in found.items() if value}

    return label


def generate(seed, kinds=8, sizes=(5, 9)):
    """Gives each host's values, with those of `HIDDEN` among them."""
    chance, hosts = random.Random(seed), {}
    label = labeller({k: {"type": kind, "rules": rules} for k, (kind, rules) in HIDDEN.items()})
    for kind in range(kinds):
        card = chance.choice([*CARDS, None, None, None]) if kind else "a100_80"
        gib = chance.choice([192, 256, 512, 1024]) if kind else 512
        found = hardware(chance.choice(list(CPUS)), card, gib, chance.choice([2, 4]) if kind else 4)
        # As with hardware that is bought and installed at once, these go with the kind by chance.
        found.update(label(found), os_kernel=f"5.14.{kind}", gpu_driver=f"550.{kind}")
        for number in range(chance.randint(*sizes)):
            mem = f"{int(found['mem'][:-2]) - chance.randrange(9000)}kb"
            hosts[f"k{kind}n{number}"] = {**found, "mem": mem}
    return hosts


def listing(hosts):
    return "".join(listings.vnode(name, found) for name, found in hosts.items())


def trimmed(host, publish=("gpu_cap", "discovery_errors")):
    """Gives a host's values as `publish` leaves them, with the rest in `discovery_facts`."""
    facts = {k: str(value) for k, value in host.items() if k in CATALOGUE and k not in publish}
    kept = {name: value for name, value in host.items() if name not in facts}
    return {**kept, "discovery_facts": packed.join_facts(facts)}
