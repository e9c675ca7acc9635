"""Random requests run on just those hosts whose planted hardware satisfies them.

The oracle here knows only what was planted, and uses none of the product's code.
"""

import contextlib
import os
import random
import re
import time
from pathlib import Path
from typing import Callable, NamedTuple

import pytest

from ..standins import gpus
from .cluster import wait_for

SEED = int(os.environ.get("SEED", "1"))
# One user can have 32 expressions at once.
BATCHES, BATCH = 3, 30
CONFIGS = {"defaults": {}, "trimmed": {"publish": ["gpu_cap"]}}
CPUS = 4


class Gpu(NamedTuple):
    """What a job can be given: a card or a slice."""

    names: tuple
    capability: int
    mib: int


class Host(NamedTuple):
    name: str
    cards: tuple = ()  # As the stand-in driver takes them.
    gpus: tuple = ()
    cuda: tuple = ()
    flags: tuple = ()
    spec: float = 0
    has_infiniband: bool = False
    cluster: tuple = ()
    feature: tuple = ()
    is_split: bool = False

    def vnodes(self):
        """The number of GPUs on each vnode that has CPUs."""
        if self.is_split:
            return {f"{self.name}[{index}]": len(self.gpus) // 2 for index in (0, 1)}
        return {self.name: len(self.gpus)}


A100 = Gpu(("a100", "a100_sxm4_40gb"), 80, 40960)
V100 = Gpu(("v100", "v100_sxm2_16gb"), 70, 16384)
L40S = Gpu(("l40s",), 89, 46068)
SLICE = Gpu((*A100.names, "3g.20gb"), 80, 20096)
L40S_CARD = gpus.A100._replace(name="NVIDIA L40S", capability="8.9", mib=46068)
FLAGS = ("avx512f", "sha_ni", "amx_tile")
HOSTS = [
    Host(
        "node1",
        cards=(gpus.A100,),
        gpus=(A100,),
        cuda=(12, 4),
        flags=("avx512f", "sha_ni"),
        spec=4.5,
        has_infiniband=True,
        cluster=("halmir",),
        feature=("fast", "big"),
    ),
    Host(
        "node2",
        cards=(gpus.V100, gpus.A100),
        gpus=(V100, A100),
        cuda=(11, 8),
        flags=("avx512f",),
        spec=5,
        cluster=("halmir",),
        feature=("fast",),
    ),
    Host(
        "node3",
        cards=(gpus.sliced("3g.20gb", "3g.20gb"),),
        gpus=(SLICE, SLICE),
        cuda=(12, 2),
        flags=FLAGS,
        spec=4.8,
        cluster=("Zefron",),
        feature=("big", "ssd"),
    ),
    Host(
        "node4",
        cards=(L40S_CARD, L40S_CARD),
        gpus=(L40S, L40S),
        cuda=(12, 4),
        flags=("sha_ni", "amx_tile"),
        spec=10.25,
        has_infiniband=True,
        cluster=("konos",),
        feature=("fast", "big", "ssd"),
        is_split=True,
    ),
    Host("node5"),
]


class Term(NamedTuple):
    name: str
    text: str
    holds: Callable  # Of a host, and the name of one of its vnodes.


class Choice(NamedTuple):
    words: list
    is_negated: bool
    text: str

    def holds(self, offered):
        has_one = any(word in offered for word in self.words)
        return bool(offered) and has_one != self.is_negated


def choice_of(rng, spellings, least=1, takes_commas=True):
    """`spellings` has the ways to type each word."""
    words = rng.sample(sorted(spellings), max(least, rng.choice([1, 1, 2, 2, 3])))
    typed = [rng.choice(spellings[word]) for word in words]
    if rng.random() < 0.4:
        return Choice(words, True, "^" + "|".join(typed))
    if takes_commas and len(words) > 1 and rng.random() < 0.3:
        return Choice(words, False, '"' + ",".join(typed) + '"')
    return Choice(words, False, "|".join(typed))


def in_any_case(*words):
    return {word: [word, word.lower(), word.upper()] for word in words}


def gpu_model(rng):
    spellings = in_any_case("a100", "v100", "l40s", "h100", "a100_sxm4_40gb")
    choice = choice_of(rng, {**spellings, "3g.20gb": ["3g.20gb"]})

    def holds(host, _):
        return bool(host.gpus) and all(choice.holds(gpu.names) for gpu in host.gpus)

    return Term("gpu_model", choice.text, holds)


def can_run(gpu, target):
    kind, number = target.split("_")
    is_same_major = gpu.capability // 10 == int(number) // 10
    return gpu.capability >= int(number) and (kind == "compute" or is_same_major)


def gpu_cap(rng):
    spellings = {f"sm_{n}": [f"sm_{n}", f"SM{n}"] for n in (70, 80, 86, 90)}
    spellings.update({f"compute_{n}": [f"compute_{n}", f"cuda{n}"] for n in (70, 80, 89)})
    choice = choice_of(rng, spellings)

    def holds(host, _):
        # A host publishes only the targets that all its cards share. So where they differ, it
        # meets an OR by one such target, and nothing shows that it meets a NOT.
        if choice.is_negated and len(set(host.gpus)) > 1:
            return False
        shared = [word for word in spellings if all(can_run(gpu, word) for gpu in host.gpus)]
        return bool(host.gpus) and choice.holds(shared)

    return Term("gpu_cap", choice.text, holds)


def gpu_mem(rng):
    if rng.random() < 0.5:
        mib = rng.choice([16000, 16385, 20096, 20097, 40961, 46068, 46069])
        text = f"{mib}mb"
    else:
        gib = rng.choice([8, 16, 17, 20, 21, 40, 41, 45, 46])
        text = str(gib) + rng.choice(["gb", "GB", "G"])
        mib = gib * 1024 - 512  # A card counts for its nearest whole size.

    def holds(host, _):
        return bool(host.gpus) and all(gpu.mib >= mib for gpu in host.gpus)

    return Term("gpu_mem", text, holds)


def spec(rng):
    rating = rng.choice([4, 4.5, 4.6, 4.8, 5, 5.01, 10, 10.25, 11])
    return Term("spec", str(rating), lambda host, _: host.spec >= rating)


def gpu_count(rng):
    count = rng.choice([1, 2, 3])
    return Term("gpu_count", str(count), lambda host, _: len(host.gpus) >= count)


def infiniband_speed(rng):
    speed = rng.choice([100000, 200000, 200001])
    return Term(
        "infiniband_speed", str(speed), lambda host, _: host.has_infiniband and speed <= 200000
    )


def cuda_min(rng):
    version = rng.choice([(11, 8), (12, 0), (12, 3), (12, 5)])
    return Term("cuda_min", "{}.{}".format(*version), lambda host, _: host.cuda >= version)


def cuda_version(rng):
    choice = choice_of(rng, {text: [text] for text in ("11.8", "12.0", "12.2", "12.4")})

    def holds(host, _):
        return choice.holds(["{}.{}".format(*host.cuda)] if host.cuda else [])

    return Term("cuda_version", choice.text, holds)


def cpu_flag(rng):
    choice = choice_of(rng, in_any_case(*FLAGS), takes_commas=False)
    return Term("cpu_flag", choice.text, lambda host, _: choice.holds(["sse2", *host.flags]))


def cluster(rng):
    spellings = {**in_any_case("halmir", "Zefron", "konos"), "nonesuch": ["nonesuch"]}
    choice = choice_of(rng, spellings)
    return Term("cluster", choice.text, lambda host, _: choice.holds(host.cluster))


def feature(rng):
    choice = choice_of(rng, {**in_any_case("fast", "big", "ssd"), "nonesuch": ["nonesuch"]})
    return Term("feature", choice.text, lambda host, _: choice.holds(host.feature))


def host_name(rng):
    if rng.random() < 0.5:
        choice = choice_of(rng, {host.name: [host.name] for host in HOSTS}, least=2)
    else:
        first, last = sorted(rng.sample(range(1, 6), 2))
        sign = rng.choice(["", "^"])
        names = [f"node{number}" for number in range(first, last + 1)]
        choice = Choice(names, bool(sign), f"{sign}node[{first}-{last}]")
    return Term("host", choice.text, lambda host, _: choice.holds([host.name]))


def vnode_name(rng):
    """In an expression, a host's name stands for each of its vnodes."""
    names = [*(host.name for host in HOSTS), "node4[0]", "node4[1]"]
    choice = choice_of(rng, {name: [name] for name in names}, least=2)
    return Term("vnode", choice.text, lambda host, vnode: choice.holds([host.name, vnode]))


OF_CARDS = [gpu_model, gpu_cap, gpu_mem]
OF_ARRAYS = [cpu_flag, feature]
OF_NUMBERS = [spec, gpu_count, infiniband_speed]
KINDS = [*OF_CARDS * 2, *OF_ARRAYS, *OF_NUMBERS, cuda_min, cuda_version, cluster]
KINDS += [host_name, vnode_name]


class Request(NamedTuple):
    terms: list
    chunks: int
    gpus_each: int
    typed_gpus: list  # The term for `ngpus`, if there is one.
    has_a_select: bool

    def text(self, host):
        """What `-l` takes to ask for this on one host."""
        terms = [f"host={host}", "ncpus=1", *self.typed_gpus]
        terms += [f"{term.name}={term.text}" for term in self.terms]
        if self.has_a_select:
            return f"select={self.chunks}:" + ":".join(terms)
        return ",".join(terms)

    def runs_on(self, host):
        counts = []
        for vnode, count in host.vnodes().items():
            if all(term.holds(host, vnode) for term in self.terms):
                counts.append(count)
        return bool(counts) and sum(counts) >= self.chunks * self.gpus_each


def random_request(rng, first_kind):
    kinds = [first_kind]
    if first_kind in OF_ARRAYS:
        kinds += [first_kind] * rng.choice([0, 1, 1])  # Each of them must hold.
    others = [kind for kind in dict.fromkeys(KINDS) if kind is not first_kind]
    kinds += rng.sample(others, rng.choice([0, 0, 0, 1, 1, 2]))
    terms = [kind(rng) for kind in kinds]
    typed_gpus = rng.choice([None] * 6 + [0, 1])
    gpus_each = int(any(kind in OF_CARDS for kind in kinds))
    if typed_gpus is not None:
        gpus_each = typed_gpus
    names = ["host", *(term.name for term in terms)]
    needs_a_select = len(set(names)) < len(names)
    has_a_select = needs_a_select or rng.random() < 0.7
    chunks = rng.choice([1, 1, 2]) if has_a_select else 1
    typed = [] if typed_gpus is None else [f"ngpus={typed_gpus}"]
    return Request(terms, chunks, gpus_each, typed, has_a_select)


def plant(site, mom, host):
    major, minor = host.cuda or (12, 4)
    site.plug(mom, *host.cards, cuda=major * 1000 + minor * 10)
    if host.has_infiniband:
        site.set_ports(mom, "4: ACTIVE")
    flags = " ".join(["flags\t\t: fpu sse sse2", *host.flags])
    cpuinfo = mom.folder / "cpuinfo"
    cpuinfo.write_text(
        re.sub(r"(?m)^(flags|Features)\s*:.*", flags, Path("/proc/cpuinfo").read_text())
    )
    mom.run("mount", "--bind", cpuinfo, "/proc/cpuinfo")
    if host.is_split:
        site.split_into_vnodes(mom, cpus=CPUS)
    for vnode, count in host.vnodes().items():
        values = {"ncpus": CPUS, "ngpus": count}
        values.update(cluster=",".join(host.cluster), feature=",".join(host.feature))
        for name, value in values.items():
            if value:
                site.qmgr(f'set node {vnode} resources_available.{name}="{value}"')


@pytest.fixture(params=CONFIGS)
def config(request):
    return request.param


@pytest.fixture
def varied(site, config):
    site.grow(len(HOSTS))
    site.qmgr(
        "create resource ngpus type=long,flag=nh",
        "create resource cluster type=string,flag=h",
        "create resource feature type=string_array,flag=h",
    )
    site.set_sched_config(
        site.stock_sched_config.replace(' eoe"', ' eoe, ngpus, cluster, feature"')
    )
    try:
        for mom, host in zip(site.moms, HOSTS):
            plant(site, mom, host)
        ratings = {host.name: host.spec for host in HOSTS if host.spec}
        site.command("install", "--wait", "--config", site.config(spec=ratings, **CONFIGS[config]))
        yield site
    finally:
        for mom in site.moms:
            mom.run("umount", "--lazy", "/proc/cpuinfo", check=False)


def submit(site, text):
    def accepted():
        done = site.qsub("-l", text, script="hostname", check=False)
        if "different expressions at once" in done.stderr:  # The last batch's are still counted.
            time.sleep(1)
            return None
        assert done.returncode == 0, f"{text}: {done.stderr}"
        return done.stdout.strip()

    return wait_for(accepted, "room for an expression", 90)


def unfinished(site):
    return set(site.head.run("qselect", "-s", "QRE").stdout.split())


def is_quiet(site):
    """Say whether the words are set, no job runs, and a whole cycle then starts none."""
    attributes = site.head.home / "server_priv/hooks/res_discovery_server.HK"
    before = unfinished(site)
    if "freq=1\n" in attributes.read_text():
        return False
    begun = site.head.log("sched").count("Starting Scheduling")
    site.qmgr("set server scheduling=true")
    wait_for(lambda: site.head.log("sched").count("Leaving Scheduling") > begun, "a cycle")
    return set(site.head.run("qselect", "-s", "Q").stdout.split()) == before


def mistakes(site, requests):
    """Submit each request for each host, and compare what the jobs wrote with the oracle."""
    site.qmgr("set server scheduling=false")
    jobs, expected = {}, {}
    for request in requests:
        for host in HOSTS:
            job = submit(site, request.text(host.name))
            jobs[job] = request.text(host.name)
            if request.runs_on(host):
                expected[job] = host.name
    site.qmgr("set server scheduling=true")
    with contextlib.suppress(AssertionError):  # The comparison says more.
        wait_for(lambda: unfinished(site).isdisjoint(expected), "the expected jobs")
    wait_for(lambda: is_quiet(site), "the other jobs")
    waiting, found = unfinished(site), []
    for job, text in jobs.items():
        ran_on = None if job in waiting else (site.work / f"{job}.OU").read_text().strip()
        if ran_on != expected.get(job):
            select = site.job(job)["schedselect"]
            found.append(f"{text} became {select}, and ran on {ran_on}")
    site.head.run("qdel", *waiting)
    return found


def test_jobs_run_on_just_the_hosts_that_satisfy_them(varied, config):
    rng = random.Random(f"{SEED} {config}")
    requests = [random_request(rng, KINDS[n % len(KINDS)]) for n in range(BATCHES * BATCH)]
    counts = [sum(map(request.runs_on, HOSTS)) for request in requests]
    assert sum(0 < count < len(HOSTS) for count in counts) > len(requests) / 2
    found = []
    for start in range(0, len(requests), BATCH):
        found += mistakes(varied, requests[start : start + BATCH])
    assert not found, f"with SEED={SEED}:\n" + "\n".join(found)
