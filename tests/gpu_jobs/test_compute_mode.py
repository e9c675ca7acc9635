"""Setting and restoring modes, and knowing a job's GPUs. tests/pbs has them with real jobs."""

import pytest

from res_discovery.config import Config
from res_discovery.gpu_jobs.cgroups_hook import job_gpus
from res_discovery.gpu_jobs.records import Record, Records
from res_discovery.gpu_jobs.steps import compute_mode
from res_discovery.system.errors import JobError, NotNow

from ..standins.gpus import A100
from ..support import write_tree

UUIDS = [f"GPU-00000000-0000-0000-0000-{n:012}" for n in range(2)]


@pytest.fixture
def host(tmp_path, driver, each_driver):
    class Host:
        records = Records(str(tmp_path), "node1")
        settings = Config({"timeout": 2, "gpu": driver.config}).shared

        def apply(self, job, mode, started=1, gpus=UUIDS):
            compute_mode.apply(
                mode, Record(job, "boot", started, gpus), self.records, self.settings
            )

        def restore(self, job):
            compute_mode.restore(self.records.get(job), self.records, self.settings)
            self.records.remove(job)

        def modes(self):
            return [driver.mode(0), driver.mode(1)]

    driver.has(A100, A100)
    return Host()


def test_a_partial_change_is_on_record_and_is_undone(host, driver):
    driver.has(A100, A100._replace(set_mode_error=3))
    with pytest.raises(JobError, match=f"{UUIDS[1]}.*NVML error 3"):
        host.apply("1", "exclusive")
    assert host.modes() == [3, 0]
    host.restore("1")
    assert host.modes() == [0, 0]


@pytest.mark.parametrize(("order", "between"), [("12", [0, 2]), ("21", [3, 3])])
def test_a_job_that_gets_a_gpu_before_the_last_one_is_cleaned_up(host, order, between):
    host.apply("1", "exclusive")
    host.apply("2", "prohibited", started=2, gpus=UUIDS[1:])
    for job, expected in zip(order, (between, [0, 0])):
        host.restore(job)
        assert host.modes() == expected


@pytest.mark.parametrize(
    ("quirk", "reason"),
    [("crash", "crashed"), ("init_ms 100000000", "in time"), ("init_error 9", "error 9")],
)
def test_a_broken_driver_makes_the_job_wait(host, driver, quirk, reason):
    driver.has(A100, A100, quirks=[quirk])
    with pytest.raises(NotNow, match=reason):
        host.apply("1", "exclusive")


def test_a_mig_slice_and_an_unknown_mode_start_no_nvml(host, driver):
    for mode, gpus, reason in (("shared", ["MIG-1"], "MIG slice"), ("fast", UUIDS, "one of")):
        with pytest.raises(JobError, match=reason):
            host.apply("1", mode, gpus=gpus)
    assert driver.inits() == 0


def test_a_jobs_gpus_come_only_from_a_sound_record(tmp_path):
    def gpus(record, exec_vnode="(node1[0]:ngpus=2)", count=2):
        write_tree(tmp_path, {"aux/1.head.env": record})
        return job_gpus(str(tmp_path), "1.head", exec_vnode, count)

    assert gpus(f"CUDA_VISIBLE_DEVICES={','.join(UUIDS)}\nCUDA_DEVICE_ORDER=PCI_BUS_ID") == UUIDS
    assert gpus("", "(node1:ncpus=1)+(node2:ngpus=1)", count=0) == []
    for record in ("", "CUDA_VISIBLE_DEVICES=0,1"):
        with pytest.raises(JobError, match="not known"):
            gpus(record)
    (tmp_path / "aux/1.head.env").chmod(0o666)
    with pytest.raises(JobError, match="other than root"):
        gpus(f"CUDA_VISIBLE_DEVICES={UUIDS[0]}")


def persistence(driver):
    return (driver.folder / "persistence.0").read_text()


@pytest.mark.parametrize("later_job", [False, True])
def test_a_mode_is_made_to_hold_without_persistence_mode(host, driver, later_job):
    write_tree(driver.folder, {"persistence.0": "0"})
    host.apply("1", "exclusive")
    if later_job:
        host.apply("2", "exclusive", started=2)
        host.restore("1")
    assert host.modes() == [3, 3]
    assert persistence(driver) == "1"
    host.restore("2" if later_job else "1")
    assert host.modes() == [0, 0]
    assert persistence(driver) == "0"


def test_or_is_refused_with_the_reason(host, driver):
    write_tree(driver.folder, {"persistence.0": "0"})
    driver.has(A100.having(never_persistent=1), A100)
    host.apply("0", "shared")
    with pytest.raises(JobError, match="would not hold: persistence mode is off"):
        host.apply("1", "exclusive")


def test_a_lost_card_blocks_no_other(host, driver):
    host.apply("1", "exclusive")
    driver.has(A100._replace(error=15), A100)
    with pytest.raises(JobError, match=f"{UUIDS[0]} does not answer"):
        host.restore("1")
    assert host.modes() == [3, 0]
    assert host.records.get("1").changed_gpus() == UUIDS[:1]
    host.apply("2", "prohibited", started=2, gpus=UUIDS[1:])
    assert host.modes() == [3, 2]
