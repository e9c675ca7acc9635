"""What a job's GPUs did, as `resources_used` has it, under the double of PBS."""

import json

import pytest

from res_discovery.gpu_jobs.steps import usage
from res_discovery.gpu_jobs.steps.usage import Tally
from res_discovery.model.gpus import Reading
from res_discovery.model.resources import USAGE_RESOURCES
from res_discovery.system.files import save

from ..job_double import RUNNING, SUSPEND, running_job
from ..probes.gpu.test_gpu_sysfs import NODES, node
from ..standins.gpus import A100, H100, sliced, uuid
from ..support import write_tree
from .test_allocate import amd
from .test_host_state import HUNG

WATT_HOUR = 3600


@pytest.fixture
def host(host, monkeypatch):
    monkeypatch.setattr(usage, "BRIEF_SECONDS", 60)  # No test may depend on the machine's load.
    host.site["usage"] = list(USAGE_RESOURCES)
    host.configure(gpu={"usage": True})
    return host


def sample(host, *jobs, **more):
    done = host.event("EXECHOST_PERIODIC", job_list={job.id: job for job in jobs}, **more)
    assert "not recorded" not in str(done.log)


def used(job):
    return {k: json.loads(v) if isinstance(v, str) else v for k, v in job.resources_used.items()}


def numbers(job):
    return [used(job).get(k) for k in ("gpupercent", "gpumemmaxpercent", "gpupowerusage")]


def test_the_figures_are_added_over_the_cards(each_driver, host):
    host.driver.has(A100, A100, A100)
    for card in range(3):
        host.driver.reads(card, busy=100, mib=40000, joules=5 * WATT_HOUR)
    job, other = host.start(2), host.start()
    assert used(job) == {"gpu_ids": {"node1": [uuid(0), uuid(1)]}}
    before = host.driver.inits()
    for busy, mib in ((90, 20480), (30, 4096)):
        host.driver.reads(0, busy, mib, 7 * WATT_HOUR)
        host.driver.reads(1, 10, 10240, 6 * WATT_HOUR)
        sample(host, job, other)
    peak = 78 if each_driver.release == "R470" else 75  # It cannot tell what is reserved.
    assert numbers(job) == [70, peak, 3.0]
    assert numbers(other)[::2] == [100, 0.0]
    assert host.driver.inits() == before + 2
    host.driver.reads(0, 0, 40960, 8 * WATT_HOUR)
    host.event("EXECJOB_EPILOGUE", job)
    assert numbers(job) == [70, peak, 4.0]
    assert "gpu_faults" not in used(job)
    host.event("EXECJOB_END", other)
    assert list(host.folder.glob("*.usage")) == []


def test_what_a_driver_does_not_measure_is_left_unset(host):
    host.driver.has(A100._replace(mib=-1))
    job = host.start()
    sample(host, job)
    assert list(used(job)) == ["gpu_ids"]


def test_a_slice_is_not_charged_for_its_card(host):
    host.driver.has(sliced("1g.5gb", "1g.5gb"))
    host.driver.reads(0, 80, 30000, 100, 300)
    job = host.start()
    host.driver.reads(0, 80, 30000, 9000, 300)
    host.driver.reads(0, mib=2432, instance=1)
    sample(host, job)
    assert numbers(job) == [None, 50, None]
    assert used(job)["gpu_ids"]["node1"][0][:4] == "MIG-"


def test_energy_goes_by_the_power_where_the_counter_is_missing_or_has_started_again():
    tally = Tally("boot", 1, ["a", "b"], 0)
    for now, joules, watts in ((0, 500, 100), (36, 4100, 300), (72, 10, 100)):
        readings = {"a": Reading(joules=joules, watts=watts), "b": Reading(watts=watts)}
        tally = tally.metered({**readings, "another job's": Reading(watts=999)}, now)
    assert tally.figures("n")["gpupowerusage"] == (1 + 2) + (2 + 2)


@pytest.mark.parametrize(("has_its_hooks", "is_told"), [(True, True), (False, True), (True, False)])
def test_time_that_is_spent_suspended_is_left_out(host, has_its_hooks, is_told):
    def become(substate, event):
        job.substate = substate if is_told else 0
        return host.event(event, job) if has_its_hooks else sample(host, job)

    host.driver.reads(0, 50, 0, 0)
    job = host.start()
    host.driver.reads(0, 50, 4096, WATT_HOUR)
    sample(host, job)
    become(SUSPEND, "EXECJOB_POSTSUSPEND")
    host.driver.reads(0, 100, 40960, 50 * WATT_HOUR)
    sample(host, job)
    host.driver.reads(0, 50, 4096, 60 * WATT_HOUR)
    become(RUNNING, "EXECJOB_PRERESUME")
    host.driver.reads(0, 50, 4096, 61 * WATT_HOUR)
    sample(host, job)
    assert numbers(job) == [50, 10, 2.0]


def test_a_period_whose_list_is_older_than_a_suspension_takes_no_sample(host):
    job = host.start()
    host.event("EXECJOB_POSTSUSPEND", job, started=10**9 + 1)
    host.driver.reads(0, 100)
    sample(host, job, started=10**9)
    assert numbers(job) == [None] * 3


def test_a_rerun_starts_again_and_the_end_of_the_earlier_run_leaves_it(host):
    host.driver.reads(0, 100, 40960, 0)
    job = host.start()
    host.driver.reads(0, 100, 40960, WATT_HOUR)
    sample(host, job)
    again = running_job(job.id, "root")
    again.run_version = 2
    host.event("EXECJOB_BEGIN", again)
    host.event("EXECJOB_END", job)
    host.driver.reads(0, 20, 4096, 3 * WATT_HOUR)
    sample(host, again)
    assert numbers(again) == [20, 10, 2.0]


def test_the_figures_outlast_a_restart_of_the_mom_and_go_with_a_job_that_it_has_lost(host):
    job = host.start()
    for busy in (100, 0):
        host.driver.reads(0, busy)
        sample(host, job)
        host.event("EXECHOST_STARTUP")
        sample(host)
    assert numbers(job)[0] == 50
    host.forget(job)
    sample(host)
    assert list(host.folder.glob("*.usage")) == []


@pytest.mark.parametrize(
    ("cards", "quirks", "faults"),
    [
        ([A100.having(remap_failed=1), A100], [], ["gpu_memory.0000_1a_00.0"]),
        ([A100._replace(error=15), A100], [], ["gpu_missing"]),
        ([A100, A100], ["init_error 18"], ["gpu_driver.nvml_error_18"]),
        ([A100, A100.having(remap_failed=1)], [], None),
        ([H100.having(fabric_state=2), A100], [], None),
    ],
)
def test_a_fault_of_the_jobs_own_gpu_stays_on_its_record(host, cards, quirks, faults):
    job = host.start()
    host.driver.has(*cards, quirks=quirks)
    sample(host, job)
    host.driver.has(A100, A100)
    sample(host, job)
    assert used(job).get("gpu_faults") == (faults and {"node1": faults})


def test_the_first_host_sets_what_pbs_needs_to_add_the_others(host):
    job = host.start(exec_vnode="(node1:ncpus=1)+(node2:ngpus=1)")
    sample(host, job)
    assert used(job) == {"gpu_ids": {}, "gpu_faults": {}, "gpu_use": {}}
    assert host.driver.inits() == 0
    assert used(host.start(exec_vnode="(node2:ngpus=1)+(node1:ncpus=1)", primary=False)) == {}
    assert used(host.start(0)) == {}


@pytest.mark.parametrize("primary", [True, False])
def test_each_host_of_several_also_gives_its_own_numbers(host, primary):
    host.driver.reads(0, 60)
    job = host.start(exec_vnode="(node1:ngpus=1)+(node2:ngpus=1)", primary=primary)
    sample(host, job)
    assert used(job)["gpu_use"]["node1"]["gpupercent"] == 60


def test_a_query_that_fails_costs_only_its_own_reading(host):
    host.driver.reads(0, 60, 4096, 0)
    job = host.start()
    host.driver.has(A100.having(power_error=999), A100)
    host.driver.reads(0, 60, 4096, WATT_HOUR)
    sample(host, job)
    assert numbers(job) == [60, 10, 1.0]
    assert "gpu_faults" not in used(job)


@pytest.mark.parametrize(("facts", "percent"), [({}, 0), ({"busy": 1}, 90)])
def test_without_persistence_mode_a_card_with_no_process_is_idle(host, facts, percent):
    host.driver.has(A100.having(**facts))
    (host.driver.folder / "persistence.0").write_text("0")
    host.driver.reads(0, 90)
    job = host.start()
    sample(host, job)
    assert numbers(job)[0] == percent


@pytest.mark.parametrize(("dies", "energy"), [(1, None), (2, 2.0)])
def test_an_mi250s_energy_goes_only_to_a_job_with_both_dies(host, dies, energy):
    amd(host, 7, 8)
    bus = host.root / "sys/bus/pci/devices"
    write_tree(bus, {f"0000:0{n}:00.0/device": "0x740c" for n in (3, 4)})
    write_tree(bus, {"0000:03:00.0/hwmon/hwmon3/energy1_input": 0})
    job = host.start(dies)
    write_tree(bus, {"0000:03:00.0/hwmon/hwmon3/energy1_input": 2 * WATT_HOUR * 10**6})
    sample(host, job)
    assert numbers(job)[2] == energy


def test_amd_cards_are_read_from_sysfs(host):
    amd(host, 7)
    card = host.root / "sys/bus/pci/devices/0000:03:00.0"
    write_tree(card, {"mem_info_vram_total": 400, "hwmon/hwmon3/energy1_input": 0})
    job = host.start()
    write_tree(card, {"gpu_busy_percent": 80, "mem_info_vram_used": 100})
    write_tree(card, {"hwmon/hwmon3/energy1_input": 2 * WATT_HOUR * 10**6})
    sample(host, job)
    write_tree(card, {"power/runtime_status": "suspended"})
    sample(host, job)
    assert numbers(job) == [40, 25, 2.0]
    assert used(job)["gpu_ids"] == {"node1": [f"GPU-{7:016x}"]}


def test_but_not_for_a_partition(host):
    host.driver.has()
    write_tree(
        host.root, {NODES: {str(n): node(90402, 0x300 + n, 128 + n, 2**34) for n in range(2)}}
    )
    write_tree(host.root, {"sys/bus/pci/devices/0000:03:00.0/gpu_busy_percent": 80})
    job = host.start()
    sample(host, job)
    assert used(job) == {"gpu_ids": {"node1": ["/dev/dri/renderD128"]}}


def test_the_gpus_can_come_from_a_cgroups_hook(host):
    host.site["assigns_gpus"] = False
    host.configure(gpu={"usage": True, "assign": False})
    write_tree(host.home, {"aux/1.head.env": f"CUDA_VISIBLE_DEVICES={uuid(1)}\n"})
    host.driver.reads(1, 60)
    job, unrecorded = host.start(), host.start()
    sample(host, job, unrecorded)
    assert used(job)["gpu_ids"] == {"node1": [uuid(1)]}
    assert numbers(job)[0] == 60
    assert host.records() == []
    assert unrecorded.refusal == ""
    assert used(unrecorded) == {}


def test_a_hung_driver_is_waited_for_once_and_requeues_no_job(host, period, monkeypatch):
    period()
    monkeypatch.setattr(usage, "BRIEF_SECONDS", 0.5)
    host.driver.has(A100, A100, quirks=HUNG)
    before = host.driver.inits()
    first, second = host.start(), host.start()
    host.event("EXECJOB_EPILOGUE", first)
    assert host.driver.inits() - before == 1
    assert first.refusal == ""
    assert list(used(second)) == ["gpu_ids"]
    host.driver.has(A100, A100)
    assert host.start(gpu_cmode="exclusive").refusal == ""
    assert host.driver.mode(0) == 3


def test_a_fault_in_this_code_at_a_jobs_begin_does_not_stop_it(host):
    job = running_job("1.head", "root")
    job.resources_used = None
    done = host.event("EXECJOB_BEGIN", job)
    assert done.accepted
    assert "usage is not recorded" in done.log[-1]
    assert host.event("EXECJOB_LAUNCH", job).accepted


def test_nor_does_a_later_one_touch_the_job(host):
    job = host.start()
    save(f"{host.folder}/{job.id}.usage", {})
    for event in ("EXECJOB_POSTSUSPEND", "EXECJOB_PRERESUME", "EXECJOB_END"):
        done = host.event(event, job)
        assert done.accepted
        assert "usage is not recorded" in done.log[0]
    assert job.refusal == ""
    assert host.records() == []


def test_only_the_names_that_install_has_found_free_are_set(host):
    host.site["usage"] = ["gpu_ids", "gpumemmaxpercent"]
    host.driver.reads(0, 50, 4096)
    job = host.start()
    sample(host, job)
    assert list(used(job)) == host.site["usage"]


def test_the_figures_of_a_job_that_never_arrived_whole_are_dropped(host):
    job = running_job("9.head", "root")
    host.event("EXECJOB_BEGIN", job)
    host.has_file(job, "TK")
    path = host.home / "mom_priv/res_discovery/jobs/node1/9.head.usage"
    host.event("EXECHOST_PERIODIC", job_list={})
    assert path.exists()
    host.event("EXECHOST_PERIODIC", job_list={}, started=10**12)
    assert not path.exists()


def test_but_those_of_one_that_has_started_a_task_last_as_long_as_its_record(host):
    job = host.start()
    host.forget(job)
    host.has_file(job, "TK")
    host.event("EXECHOST_PERIODIC", job_list={}, started=10**12)
    assert host.records() == [job.id]
    assert (host.folder / f"{job.id}.usage").exists()
