"""A job gets the GPUs of the pools that it has asked for."""

import pytest

from res_discovery.system.files import load, save

from ..discovery.test_pools import MIXED, POOLS
from ..job_double import running_job
from ..standins.gpus import A100, T4, sliced, uuid
from ..support import write_tree
from .gpu_host import CUDA, is_requeued

MIG = "proc/driver/nvidia/capabilities/gpu0/mig/gi1/ci0/access"


@pytest.fixture
def offered(host, period, mom):
    """Runs a period, and gives the counters."""
    mom.define(**dict.fromkeys(["ngpus", *POOLS], "long"))
    host.driver.has(*MIXED)
    host.configure(gpu={"pools": POOLS})

    def run():
        period()
        return [mom.memory["node1"].get(name) for name in ("ngpus", *POOLS)]

    return run


def start(host, terms, **asked):
    return host.start(exec_vnode=f"(node1:{terms})", **asked)


def gpus(job):
    return job.env[CUDA].split("\\,")


def slice_of(card, instance):
    return f"MIG-00000000-0000-0000-{instance * 10:04}-{card:012}"


@pytest.mark.parametrize("after_a_period", [True, False])
def test_each_counter_gives_its_own_units(host, offered, after_a_period):
    assert not after_a_period or offered() == [2, 1, 2, 1]
    whole, several = start(host, "ngpus=2"), start(host, "NT4=1:mig_5gb=1")
    large, small = start(host, "mig_20gb=1:ngpus=0"), start(host, "mig_5gb=1")
    assert gpus(whole) == [uuid(0), uuid(3)]
    assert gpus(several) == [uuid(1), slice_of(2, 1)]
    assert gpus(large) == [slice_of(2, 3)]
    assert gpus(small) == [slice_of(2, 2)]
    assert host.fenced[several.id][1] == [(195, 1), (195, 2)]
    assert host.driver.inits() == 1


def test_a_full_pool_takes_nothing_from_another(host, offered):
    start(host, "nt4=1")
    late = start(host, "ngpus=1:nt4=1")
    assert is_requeued(late)
    assert "1 of nt4 here, and 0 of 1 are free" in late.refusal
    assert len(gpus(start(host, "ngpus=2"))) == 2


def test_a_pools_card_gets_its_compute_mode(host, offered):
    job = start(host, "nt4=1", gpu_cmode="exclusive")
    assert [host.driver.mode(card) for card in range(2)] == [0, 3]
    host.event("EXECJOB_END", job)
    assert host.driver.mode(1) == 0


def test_a_fault_of_the_hook_lets_no_job_of_a_pool_start(host, offered):
    host.break_the_hook()
    assert is_requeued(start(host, "nt4=1"))
    assert start(host, "nt4=0").refusal == ""


def test_a_gpu_that_changes_its_pool_under_a_job_is_not_offered_or_given_again(host, offered):
    assert offered() == [2, 1, 2, 1]
    job = start(host, "nt4=1")
    host.configure(gpu={"pools": {k: POOLS[k] for k in ("mig_5gb", "mig_20gb")}})
    assert offered() == [2, 0, 2, 1]
    assert is_requeued(start(host, "ngpus=3"))
    host.event("EXECJOB_END", job)
    assert offered() == [3, 0, 2, 1]


def list_job(mom, job_id, exec_vnode):
    """Have the MoM list a job that no hook of ours has seen."""
    mom.jobs[job_id] = running_job(job_id, "root", exec_vnode=exec_vnode)
    return mom.jobs[job_id]


@pytest.mark.parametrize("is_purged", [True, False])
def test_no_pool_is_offered_while_a_job_from_before_assign_may_use_it(
    offered, mom, period, is_purged
):
    first = list_job(mom, "90.head", "(node1:ngpus=2)+(node2:ngpus=4)")
    list_job(mom, "91.head", "(node1:ngpus=1)")
    assert offered() == [2, 0, 0, 0]
    assert "while job 90.head, from before gpu.assign, may use its GPUs" in period.log
    assert mom.run("EXECHOST_STARTUP").values["nt4"] == 0
    if is_purged:
        del mom.jobs[first.id]
    else:
        first.substate = 53
    assert offered() == [2, 1, 2, 1]


def test_a_later_job_that_the_mom_lists_after_its_end_closes_no_pool(offered, mom):
    assert offered() == [2, 1, 2, 1]
    list_job(mom, "90.head", "(node1:ngpus=3)")
    assert offered() == [2, 1, 2, 1]


def test_a_new_pool_stays_open_beside_a_job_whose_gpus_are_known(host, offered, mom):
    host.configure(gpu={"pools": {k: POOLS[k] for k in ("mig_5gb", "mig_20gb")}})
    job = start(host, "ngpus=3")
    mom.jobs[job.id] = job
    mom.jobs["90.head"] = running_job("90.head", "root", exec_vnode="(node1:ncpus=1)")
    host.configure(gpu={"pools": POOLS})
    assert offered() == [2, 0, 2, 1]


@pytest.mark.parametrize("state", ["running", "suspended", "begun by 1.1.0"])
@pytest.mark.parametrize(
    ("before", "asked", "after", "other"),
    [
        (A100, "ngpus=1", sliced("1g.5gb"), "mig_5gb=1"),
        (sliced("1g.5gb"), "mig_5gb=1", A100, "ngpus=1"),
    ],
)
def test_a_card_that_is_cut_anew_under_a_job_goes_to_no_other(
    host, offered, period, state, before, asked, after, other
):
    host.driver.has(before, T4)
    job = start(host, asked)
    path = f"{host.folder}/{job.id}.job"
    if state == "suspended":
        host.event("EXECJOB_POSTSUSPEND", job)
    elif state != "running":
        save(path, {k: v for k, v in load(path).items() if k not in ("cards", "counters")})
    write_tree(host.root, {MIG: ""})
    host.driver.has(after, T4)
    assert is_requeued(start(host, other))
    assert offered() == [0, int("1.1.0" not in state), 0, 0]
    assert f"job {job.id} got its card, whose slices have changed" in period.log
    host.event("EXECJOB_END", job)
    assert sum(offered()) == 2
    assert start(host, other).refusal == ""
