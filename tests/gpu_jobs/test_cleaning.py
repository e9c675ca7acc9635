"""Nothing is killed, and no GPU is taken back, without proof that its job has ended."""

import copy
import fcntl
import os

import pytest

from res_discovery.gpu_jobs.job_run import ARRIVAL_SECONDS
from res_discovery.gpu_jobs.records import Records
from res_discovery.host import Host

from ..job_double import CLOCK, RUNNING, running_job
from .gpu_host import is_requeued

TOO_LONG = (ARRIVAL_SECONDS + 1) * os.sysconf("SC_CLK_TCK")


@pytest.fixture
def job(host):
    """It has both cards, and a process."""
    job = host.start(2)
    host.populated.add(job.id)
    return job


def period(host, *listed, started=None):
    host.event("EXECHOST_PERIODIC", job_list=dict.fromkeys(listed), started=started)


@pytest.mark.parametrize("suffix", ["JB", "TK"])
def test_a_job_that_the_moms_list_lacks_is_alive_while_it_has_a_file(host, job, suffix):
    host.forget(job)
    host.has_file(job, suffix)
    period(host, started=next(CLOCK) + TOO_LONG)
    assert host.killed == []
    assert host.records() == [job.id]


def test_a_job_that_has_gone_is_killed_only_by_a_period_whose_list_lacks_it(host, job):
    host.forget(job)
    host.event("EXECHOST_STARTUP")
    period(host, job.id)
    assert is_requeued(host.start())
    assert host.killed == []
    period(host)
    assert host.killed == [job.id]
    assert host.records() == []


def test_the_gpus_of_one_that_has_left_no_process_come_back_at_once(host):
    host.forget(host.start(2))
    assert host.start(2).env


def test_a_job_that_has_begun_since_the_list_was_made_is_left(host):
    listed_at, job = next(CLOCK), running_job("9.head", "root", primary=False)
    host.event("EXECJOB_BEGIN", job)
    period(host, started=listed_at)
    assert host.records() == [job.id]
    period(host)
    assert host.records() == []


def test_the_proof_is_checked_again_under_the_jobs_lock(host, job, monkeypatch):
    def flock_late(descriptor, operation):
        host.has_file(job, "TK")
        flock(descriptor, operation)

    flock = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", flock_late)
    host.forget(job)
    period(host)
    assert host.killed == []


def test_a_job_that_never_arrives_whole_gives_its_gpus_back_and_cannot_start_on_them(host):
    job = running_job("9.head", "root", exec_vnode="(node1:ngpus=2)")
    host.has_file(job, "TK")
    host.event("EXECJOB_BEGIN", job)
    host.event("EXECHOST_STARTUP")
    period(host)
    assert is_requeued(host.start())
    period(host, started=next(CLOCK) + TOO_LONG)
    assert host.start().env
    assert not host.event("EXECJOB_LAUNCH", job).accepted
    assert job.reruns


def test_a_job_that_was_running_before_gpus_were_assigned_goes_on(host):
    job = running_job("9.head", "root")
    job.substate = RUNNING
    assert host.event("EXECJOB_LAUNCH", job).accepted
    assert host.fenced == {}


def test_a_record_from_before_a_reboot_holds_nothing_and_kills_nothing(host, job, monkeypatch):
    monkeypatch.setattr(Host, "boot_id", lambda _: "another")
    later = host.start(2)
    period(host, job.id, later.id)
    assert later.env
    assert host.killed == []
    assert host.records() == [later.id]


def test_a_suspended_job_from_before_a_reboot_is_no_reason_to_avoid_a_card(host, monkeypatch):
    earlier = host.start()
    host.event("EXECJOB_POSTSUSPEND", earlier)
    monkeypatch.setattr(Host, "boot_id", lambda _: "another")
    assert host.start().env == earlier.env


def test_the_late_end_of_one_try_leaves_the_next_alone(host, job):
    again = copy.copy(job)
    again.run_version = 2
    host.event("EXECJOB_BEGIN", again)
    assert host.killed == [job.id]
    host.event("EXECJOB_LAUNCH", again)
    host.populated.add(job.id)
    host.event("EXECJOB_END", job)
    assert host.killed == [job.id]
    assert host.records() == [job.id]
    host.event("EXECJOB_END", again)
    assert host.killed == [job.id] * 2
    assert host.records() == []


def test_a_task_that_was_killed_as_it_started_does_not_bring_init_into_the_fence(host, job):
    del host.fenced[job.id]
    assert not host.event("EXECJOB_LAUNCH", job, parent_started=1).accepted
    assert host.fenced == {}


def test_what_cannot_be_killed_keeps_its_gpus_and_holds_up_no_other_job(host, job):
    host.can_kill = False
    host.event("EXECJOB_END", job)
    host.forget(job)
    assert is_requeued(host.start())
    assert host.start(0).refusal == ""
    assert "cannot be killed" in host.event("EXECJOB_BEGIN", job).refusal
    host.can_kill = True
    period(host)
    assert host.start(2).env


def test_no_job_waits_for_the_clean_up_of_another(host):
    job = host.start()
    with Records(f"{host.home}/mom_priv", "node1").lock(job.id, 0):
        assert host.start().env
        host.forget(job)
        period(host)
    assert job.id in host.records()
    assert list(host.folder.glob("*.lock")) == [host.folder / "gpu.lock"]
