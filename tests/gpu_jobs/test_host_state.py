"""A job's start goes by the last period's list of GPUs, and the host advertises that list."""

import pytest

from res_discovery.gpu_jobs import host_state

from ..job_double import EXITING, RUNNING, JobPbs, running_job
from ..standins.gpus import A100, uuid
from ..support import needs_root, write_tree
from .gpu_host import CUDA, fill_the_disk, is_requeued

HUNG = ["init_ms 100000000"]


def test_no_start_asks_the_driver_while_the_last_answer_holds(each_driver, host, period):
    assert period() == (2, "None")
    host.driver.has(A100, A100, quirks=HUNG)
    assert [host.start().env[CUDA] for _ in "12"] == [uuid(0), uuid(1)]
    assert host.driver.inits() == 1


@pytest.mark.parametrize("change", ["gi2/ci0/access", "gi1/ci1/access"])
def test_a_new_mig_layout_is_noticed_and_asked_for_once(host, period, change):
    mig = host.root / "proc/driver/nvidia/capabilities/gpu0/mig"
    write_tree(mig, {"gi1/ci0/access": ""})
    host.driver.has(A100._replace(slices=[(1, 19968)]))
    period()
    write_tree(mig, {change: ""})
    host.driver.has(A100._replace(slices=[(2, 4864), (3, 4864)]))
    assert [host.start().env[CUDA].split("-")[4] for _ in "12"] == ["0020", "0030"]
    assert host.driver.inits() == 2


def test_a_card_that_the_config_has_just_excluded_is_not_given(host, period):
    period()
    host.configure(exclude=["00:1a:00"])
    assert host.start().env[CUDA] == uuid(1)
    assert host.start().env is None


def test_a_process_that_has_ended_since_the_period_makes_no_card_busy(host, period):
    host.driver.has(A100.having(busy=2**22 + 1), A100)
    period()
    assert host.start().env[CUDA] == uuid(0)


@pytest.mark.parametrize("asked", [{}, {"gpu_cmode": "exclusive"}])
def test_a_hung_driver_is_waited_for_once_until_a_period_hears_from_it(host, period, asked):
    host.configure(timeout=0.5)
    if asked:
        period()
    host.driver.has(A100, A100, quirks=HUNG)
    before = host.driver.inits()
    assert [is_requeued(host.start(**asked)) for _ in range(4)] == [True] * 4
    assert host.driver.inits() - before == 1
    assert host.records() == []
    assert host.start(0).refusal == ""
    host.driver.has(A100, A100)
    period()
    assert host.start(**asked).env


def test_or_until_a_while_has_passed(host, period, monkeypatch):
    monkeypatch.setattr(host_state, "SILENCE_SECONDS", 0)
    host.driver.has(A100, A100, quirks=HUNG)
    assert is_requeued(host.start())
    host.driver.has(A100, A100)
    assert host.start().env


@pytest.mark.parametrize("quirks", [HUNG, ["init_error 9"], ["crash"]])
def test_a_host_whose_driver_fails_offers_no_gpus_from_that_period_on(host, period, quirks):
    host.configure(timeout=1)
    period()
    host.driver.has(A100, A100, quirks=quirks)
    assert period() == (0, "gpu")
    assert "gpu: " in period.log
    assert is_requeued(host.start())
    assert host.driver.inits() == 2
    host.driver.has(A100, A100)
    assert period() == (2, "None")
    assert host.start().env


def test_nor_does_one_that_has_only_nvidia_smi(host, period, standins, monkeypatch):
    monkeypatch.setenv("PATH", str(standins))
    host.driver.config["nvml_library"] = "no-such.so"
    host.configure()
    assert period() == (0, "gpu")
    assert "no job can be given the GPU at 0000:1a:00.0: that needs its UUID" in period.log


@pytest.mark.parametrize("key", ["only_hosts", "exclude_hosts"])
def test_both_hooks_apply_the_config_to_the_same_name(host, period, mom, key):
    mom.memory = {"node1.gpu.example.org": {}}
    host.configure(**{key: r"\.gpu\.example\.org$"})
    ngpus = mom.run().written["node1.gpu.example.org"].get("ngpus")
    expected = (2, uuid(0)) if key == "only_hosts" else (None, "theirs")
    assert (ngpus, host.start().env[CUDA]) == expected


def test_nor_one_that_cannot_keep_its_jobs_records(host, period, monkeypatch):
    fill_the_disk(monkeypatch, "/gpus")
    assert period() == (0, "assign")
    assert "not writable" in period.log


def test_a_gpu_that_a_job_has_not_given_back_is_not_advertised(host, period, mom):
    job = host.start()
    host.populated.add(job.id)
    host.can_kill = False
    assert period() == (2, "None")
    host.event("EXECJOB_END", job)
    host.forget(job)
    assert period() == (1, "assign")
    assert mom.memory["node1"]["node_faults"] == "None"
    assert f"{uuid(0)} is withheld after job {job.id}: cannot remove its fence" in period.log
    host.can_kill = True
    host.event("EXECHOST_PERIODIC", job_list={})
    assert period() == (2, "None")


def test_an_override_cannot_offer_more_than_the_host_can_give(host, period):
    for override, offered in ((1, 1), (4, 2)):
        host.configure(overrides={".": {"ngpus": override}})
        assert period() == (offered, "None")


def test_with_a_slow_driver_the_mom_waits_once_and_each_launch_sets_its_own_mode(host, period):
    period()
    host.driver.has(A100, A100, quirks=["init_ms 1500"])
    jobs = [running_job(f"{n}.head", "root", gpu_cmode="exclusive") for n in "12"]
    assert all(host.event("EXECJOB_BEGIN", job).accepted for job in jobs)
    assert host.driver.inits() == 2
    assert host.driver.mode(0) == 0
    host.driver.has(A100, A100)
    assert all(host.event("EXECJOB_LAUNCH", job).accepted for job in jobs * 2)
    assert host.driver.inits() == 4
    assert host.driver.mode(0) == 3
    assert host.driver.mode(1) == 3


def test_and_if_it_turns_out_to_be_hung_only_one_job_loses_a_try(host, period):
    host.configure(timeout=1)
    period()
    host.driver.has(A100, A100, quirks=HUNG)
    first, second = (host.start(gpu_cmode="exclusive") for _ in "12")
    assert first.reruns
    assert is_requeued(second)
    assert host.driver.inits() == 3


def test_a_card_that_is_lost_between_periods_costs_a_job_with_a_mode_one_try(host, period):
    period()
    host.driver.has(A100._replace(error=15), A100)
    assert is_requeued(host.start(gpu_cmode="exclusive"))
    assert host.start(gpu_cmode="exclusive").env == {CUDA: uuid(1)}


@pytest.mark.parametrize("primary", [True, False])
def test_a_full_disk_deletes_no_job(host, monkeypatch, primary):
    host.start()
    fill_the_disk(monkeypatch, ".job")
    with_gpus, without = (host.start(count, primary=primary) for count in (1, 0))
    assert with_gpus.refusal
    assert not with_gpus.deleted
    assert without.refusal == ""


@pytest.mark.parametrize("primary", [True, False])
def test_a_job_gets_the_gpus_of_a_vnode_that_is_not_named_after_its_host(host, primary):
    job = running_job("1.head", "root", primary)
    chunks = [("(card0:ngpus=1)", "node1.example.org:15002/0"), ("(b:ngpus=2)", "node2:15002/0")]
    job.exec_vnode, job.exec_host2 = map("+".join, zip(*chunks[:: 1 if primary else -1]))
    host.event("EXECJOB_BEGIN", job)
    assert host.event("EXECJOB_LAUNCH", job).env == {CUDA: uuid(0)}


@pytest.mark.parametrize("primary", [True, False])
def test_a_job_that_restarts_from_a_checkpoint_is_never_refused(host, primary):
    host.start(2)
    job = running_job("9.head", "root", primary)
    assert not host.event("EXECJOB_BEGIN", job).accepted
    job.is_checkpointed = lambda: True
    assert host.event("EXECJOB_BEGIN", job).accepted


def test_a_checkpoint_that_fails_kills_nothing(host):
    job = host.start(primary=False)
    host.populated.add(job.id)
    job.substate = RUNNING
    assert host.event("EXECJOB_BEGIN", job).accepted
    assert host.killed == []


def test_a_job_is_not_deleted_while_its_owner_cannot_be_told_why(host):
    job = running_job("1.head", "root", file="1kb")
    job.Error_Path = "head:/no/such/folder/errors"
    job.refusal = host.event("EXECJOB_BEGIN", job).refusal
    assert is_requeued(job)
    assert "must be at least" in job.refusal


@pytest.mark.parametrize("ngpus", [0, 1])
def test_a_job_that_has_ended_starts_no_task_outside_its_fence(host, ngpus):
    job = host.start(ngpus)
    job.substate = EXITING
    host.event("EXECJOB_END", job)
    assert "has ended" in host.event("EXECJOB_LAUNCH", job).refusal
    assert not job.reruns


@pytest.mark.parametrize("primary", [True, False])
@pytest.mark.parametrize(("run", "kills"), [(1, False), (2, True)])
def test_on_openpbs_20_only_the_begin_of_a_new_try_kills(host, monkeypatch, primary, run, kills):
    monkeypatch.delattr(JobPbs, "JOB_SUBSTATE_RUNNING")
    job = host.start(primary=primary)
    job.substate, job.run_version, job.session_id = 0, run, 77 if primary else None
    host.populated.add(job.id)
    assert host.event("EXECJOB_BEGIN", job).accepted
    assert bool(host.killed) == kills
    assert host.records() == [job.id]


@pytest.mark.parametrize("ngpus", [0, 1])
def test_a_new_try_is_prepared_though_the_mom_has_kept_the_last_ones_session(host, ngpus):
    job = host.start(ngpus)
    host.event("EXECJOB_END", job)
    job.substate, job.run_version, job.session_id = 0, 2, 77  # PBS begins each job with 0.
    assert host.event("EXECJOB_BEGIN", job).accepted
    assert host.records() == [job.id]


def test_on_a_pbs_that_tells_no_substate(host):
    job = host.start()
    job.substate, job.session_id = 0, 77
    assert host.event("EXECJOB_LAUNCH", job).accepted
    host.event("EXECJOB_END", job)
    job.session_id = None
    assert "not prepared" in host.event("EXECJOB_LAUNCH", job).refusal
    assert job.reruns


def test_a_host_that_keeps_requeueing_jobs_offers_no_gpu_for_a_period(host, period, mom):
    def begin():
        done = host.event("EXECJOB_BEGIN", running_job("9.head", "root"))
        mom.memory["node1"].update(done.written["node1"])
        return mom.memory["node1"]["ngpus"]

    period()
    host.start(2)
    assert begin() == 2
    assert period() == (2, "None")
    mom.monkeypatch.setattr(host_state, "PATIENCE_SECONDS", 0)
    assert begin() == 0
    assert period() == (0, "assign")
    assert "has requeued job 9.head" in period.log
    assert period() == (2, "None")


@needs_root
def test_a_host_that_could_fence_gives_no_gpu_while_it_cannot(host, period):
    period()
    assert period() == (2, "None")
    host.can_fence = False
    first = host.start()
    assert first.reruns
    assert is_requeued(host.start())
    assert host.start(0).refusal == ""
    assert period() == (0, "fence")
    host.can_fence = True
    assert period() == (2, "None")
