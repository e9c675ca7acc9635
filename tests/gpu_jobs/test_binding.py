"""With gpu.bind, on a host with 16 CPUs in two halves. Affinity masks are only noted."""

import os

import pytest

from res_discovery.config.file import Config
from res_discovery.system.errors import ConfigError

from ..job_double import running_job
from ..pbs_double import Pbs
from ..standins.gpus import A100, address, pci_device, sliced
from ..support import write_tree

ALL, FIRST, SECOND = set(range(16)), {0, 1, 2, 3, 8, 9, 10, 11}, {4, 5, 6, 7, 12, 13, 14, 15}


@pytest.fixture
def start(host, monkeypatch):
    """Gives the mask of a new job's task, and what the hook logged."""
    cards = {address(n): pci_device(local_cpulist=k) for n, k in enumerate(["0-3,8-11"] * 2)}
    cards[address(2)] = pci_device(local_cpulist="4-7,12-15")
    write_tree(host.root, {"sys/bus/pci/devices": cards, "sys/devices/system/cpu/online": "0-15"})
    host.driver.has(A100, A100, sliced("1g.5gb", "1g.5gb", "1g.5gb"))
    host.configure(gpu={"bind": True, "pools": {"mig": {"gpu_sliced": True}}})
    masks = {}
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: masks[pid])
    monkeypatch.setattr(os, "sched_setaffinity", lambda pid, cpus: masks.update({pid: set(cpus)}))

    def run(terms, mask=ALL, **asked):
        job = running_job("1.head", "root", exec_vnode=f"(node1:{terms})", **asked)
        log = host.event("EXECJOB_BEGIN", job).log
        for _ in ("the script", "a later task"):
            masks[os.getppid()] = mask
            done = host.event("EXECJOB_LAUNCH", job)
            assert done.accepted
        return masks[os.getppid()], "\n".join(log + done.log)

    return run


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("ngpus=1:ncpus=4", FIRST),
        ("ngpus=2:ncpus=8", FIRST),
        ("mig=1:ncpus=2", SECOND),
        ("mig=3:ncpus=8", SECOND),
    ],
)
def test_a_job_within_its_share_starts_on_the_local_cpus(start, terms, expected):
    mask, log = start(terms)
    assert mask == expected
    assert "not bound" not in log


@pytest.mark.parametrize(
    ("terms", "more", "reason"),
    [
        (
            "ngpus=1:ncpus=5",
            {},
            "its ncpus here is 5, and its GPUs' share of their local ones is 4",
        ),
        ("mig=1:ncpus=3", {}, "share of their local ones is 2.67"),
        ("mig=1:ngpus=1:ncpus=1", {}, "every CPU is local"),
        ("ngpus=1:ncpus=1", {"place": "scatter:exclhost"}, "whole vnodes or hosts"),
        ("ngpus=1:ncpus=1", {"mask": {0, 5}}, "something else has confined it"),
    ],
)
def test_any_other_is_left_as_it_is_and_the_log_says_why(start, terms, more, reason):
    mask, log = start(terms, **more)
    assert mask == more.get("mask", ALL)
    assert reason in log


def test_a_card_with_no_local_cpus(start, host):
    (host.root / f"sys/bus/pci/devices/{address(2)}/local_cpulist").unlink()
    assert "names no CPUs as local to the GPU at 0000:1c:00.0" in start("mig=1")[1]


def test_a_mask_that_the_kernel_refuses_costs_no_job(start, monkeypatch):
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: os.close(-1))
    assert "a task is not bound" in start("ngpus=1")[1]


def test_it_is_off_by_default_and_needs_assign(start, host):
    assert start("ncpus=1") == (ALL, "")
    host.configure()
    assert start("ngpus=1")[0] == ALL
    with pytest.raises(ConfigError, match='gpu.bind: it needs "assign"'):
        Config(b'{"gpu": {"bind": true}}')


@pytest.mark.parametrize(
    ("sharing", "place", "expected"),
    [
        ("FORCE_EXCLHOST", "shared", ALL),
        ("DEFAULT_EXCL", "free", ALL),
        ("DEFAULT_EXCL", "shared", FIRST),
    ],
)
def test_a_vnodes_sharing_counts_as_place_does(start, period, mom, sharing, place, expected):
    mom.server.sharing = getattr(Pbs, "ND_" + sharing)
    period()
    assert start("ngpus=1:ncpus=1", place=place)[0] == expected


def test_so_does_one_that_the_mom_reports_just_after_its_start(start, period, mom):
    period()
    mom.run("EXECHOST_STARTUP")
    mom.server.sharing = Pbs.ND_FORCE_EXCLHOST
    mom.run()
    assert start("ngpus=1:ncpus=1")[0] == ALL
