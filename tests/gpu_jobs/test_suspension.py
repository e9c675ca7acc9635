"""A suspended job keeps its GPUs."""

import pytest

from res_discovery.system.files import load, save

from ..job_double import SUSPEND
from ..standins.gpus import A100, uuid
from ..support import write_tree
from .gpu_host import is_requeued


@pytest.mark.parametrize("primary", [True, False])
def test_no_other_job_gets_them_and_the_resume_asks_no_driver(host, primary):
    job = host.start(2, primary=primary, gpu_cmode="exclusive")
    asked = host.driver.inits()
    host.event("EXECJOB_POSTSUSPEND", job)
    assert is_requeued(host.start())
    job.substate = SUSPEND  # Its hosts resume one by one, so a task can arrive first.
    assert host.event("EXECJOB_LAUNCH", job).accepted
    assert host.event("EXECJOB_PRERESUME", job).accepted
    assert host.driver.mode(0) == 3
    assert host.driver.inits() == asked


def rewrite(host, job, **fields):
    path = f"{host.folder}/{job.id}.job"
    save(path, {**load(path), **fields})


@pytest.fixture
def lent(host):
    """As release 1.2.0 leaves them: a suspended job, and another that has its card."""
    host.driver.has(A100, A100, A100)
    lender, borrower = host.start(), host.start()
    rewrite(host, lender, is_suspended=True, waits_for="", ngpus_limit=0, runs_on=False)
    rewrite(host, borrower, gpus=[uuid(0)])
    return lender, borrower


def test_a_job_whose_card_release_1_has_lent_resumes_when_that_is_back(host, period, lent):
    lender, borrower = lent
    assert period()[0] == 1
    assert borrower.id in host.event("EXECJOB_PRERESUME", lender).refusal
    host.event("EXECJOB_END", borrower)
    assert period()[0] == 3
    assert host.event("EXECJOB_PRERESUME", lender).accepted


def test_of_two_such_jobs_that_are_both_suspended_one_resumes(host, period, lent):
    rewrite(host, lent[1], is_suspended=True)
    assert period()[0] == 3
    assert [host.event("EXECJOB_PRERESUME", job).accepted for job in lent] == [True, False]


@pytest.fixture
def of_a_cgroups_hook(host):
    host.configure(gpu={"assign": False})
    write_tree(host.home, {"aux/1.head.env": f"CUDA_VISIBLE_DEVICES={uuid(0)}\n"})
    return host.start(gpu_cmode="exclusive")


def test_a_mode_that_is_not_put_back_at_a_suspension_is_at_the_next_period(host, of_a_cgroups_hook):
    job = of_a_cgroups_hook
    host.driver.has(A100, A100, quirks=["init_error 9"])
    host.event("EXECJOB_POSTSUSPEND", job)
    host.driver.has(A100, A100)
    assert host.driver.mode(0) == 3
    host.event("EXECHOST_PERIODIC", job_list={job.id: job})
    assert host.driver.mode(0) == 0


@pytest.mark.parametrize(
    ("card", "quirks"), [(A100, ["init_error 9"]), (A100._replace(set_mode_error=999), [])]
)
def test_a_mode_that_is_not_set_at_a_resume_is_set_later(host, of_a_cgroups_hook, card, quirks):
    job = of_a_cgroups_hook
    host.event("EXECJOB_POSTSUSPEND", job)
    host.driver.has(card, A100, quirks=quirks)
    assert host.event("EXECJOB_PRERESUME", job).accepted
    assert host.driver.mode(0) == 0
    host.driver.has(A100, A100)
    host.event("EXECHOST_PERIODIC", job_list={job.id: job})
    assert host.driver.mode(0) == 3
    inits = host.driver.inits()
    host.event("EXECHOST_PERIODIC", job_list={job.id: job})
    assert host.driver.inits() == inits
    host.event("EXECJOB_END", job)
    assert host.driver.mode(0) == 0
