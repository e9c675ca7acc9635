"""What a release has stored opens whole in every later one. The samples never change."""

import json
import shutil
from pathlib import Path

import pytest

from res_discovery.admin.deploy.backup import Backup
from res_discovery.gpu_jobs.records import (
    AT_PERIOD,
    ENDED,
    RUNNING,
    SUSPENDED,
    Assignment,
    Leftover,
    ModeChange,
    MpsDaemon,
    Record,
    Records,
)
from res_discovery.gpu_jobs.steps.variables import CUDA, ROCR
from res_discovery.hook.state import Store
from res_discovery.server import history
from res_discovery.system.errors import CommandError
from res_discovery.system.files import load

from .support import cli, write_tree

SAMPLES = Path(__file__).parent / "formats"
MPS = "/usr/bin/nvidia-cuda-mps-control"


def put(sample, path):
    shutil.copyfile(SAMPLES / sample, path)
    Path(path).chmod(0o600)


def test_state(tmp_path):
    store = Store(str(tmp_path), "node1")
    put("state-1", store.folder + "/state")
    state = store.load()
    assert state.delivery.assigned == {"node1": {"gpu_mem": "15360mb"}}
    assert state.probing.timeouts_in_a_row == {"gpu": 2}


def test_the_history(tmp_path):
    (tmp_path / "res_discovery").mkdir()
    put("history-1", tmp_path / "res_discovery/history")
    began, change = history.read(str(tmp_path))
    assert began.event == history.BEGAN
    assert change == (1798749824.5, history.CHANGED, ["n1", "n2"], "gpu_count", "4", "3")


@pytest.fixture
def records(tmp_path):
    return Records(str(tmp_path), "node1")


def opened(sample, records):
    put(sample, records.folder + "/7.head.job")
    (record,) = records.all()
    return record


def test_a_jobs_record_of_1_0_0(records):
    record = opened("job-1", records)
    assert record.user == "ann"
    assert record.phase == RUNNING
    assert record.assignment is None
    assert record.undo == [ModeChange("GPU-1", 3), MpsDaemon(MPS, "/tmp/pbs-mps-0", link=None)]


def test_a_jobs_record_of_1_1_0(records):
    record = opened("job-1-of-1.1.0", records)
    assert record.phase == SUSPENDED
    assert record.undo == []
    assert record.assignment == Assignment(
        devices=[(226, 130), (226, 131)],
        fenced_variables={CUDA: None, ROCR: "0,1"},
        unfenced_variables={CUDA: None, ROCR: "2,3"},
    )


def test_a_jobs_record_of_1_2_0(records):
    assert opened("job-1-of-1.2.0", records) == Record(
        "7.head",
        "boot",
        started=5,
        gpus=["GPU-1", "GPU-2"],
        run=3,
        user="ann",
        group="users",
        phase=ENDED,
        undo=[
            ModeChange("GPU-1", 0),
            ModeChange("GPU-2", 2, made_persistent=True),
            MpsDaemon(MPS, "/tmp/pbs-mps-0", link=None),
        ],
        assignment=Assignment(
            devices=[(195, 1), (195, 2)],
            fenced_variables={CUDA: "0,1"},
            unfenced_variables={CUDA: "GPU-1,GPU-2"},
            cards={"GPU-1": "0000:1a:00.0", "GPU-2": "0000:1b:00.0"},
            counters={"GPU-1": "ngpus", "GPU-2": "nt4"},
            cpus=[0, 1],
        ),
        mode="exclusive",
        set_mode_at=AT_PERIOD,
        leftover=Leftover("the driver has failed", ["GPU-1", "GPU-2"]),
    )


@pytest.mark.parametrize("sample", ["job-1", "job-1-of-1.2.0"])
def test_a_jobs_record_is_written_as_that_release_reads_it_after_a_roll_back(records, sample):
    record = opened(sample, records)
    theirs = load(records.folder + "/7.head.job")
    for about_lent_gpus in ("waits_for", "ngpus_limit", "limited", "runs_on"):
        theirs.pop(about_lent_gpus, None)  # It has a default for each.
    records.put(record)
    assert theirs.items() <= load(records.folder + "/7.head.job").items()
    assert records.all() == [record]


def test_a_backup(tmp_path, monkeypatch):
    monkeypatch.setenv("PBS_HOME", str(tmp_path))
    sample = (SAMPLES / "backup-1.json").read_text()
    path = (
        write_tree(tmp_path / "server_priv/res_discovery", {"backup.json": sample}) / "backup.json"
    )
    backup = Backup()
    assert backup.hooks["res_discovery"].script == b"import pbs\n"
    backup.save()
    assert json.loads(sample).items() <= json.loads(path.read_text()).items()
    for text, cause in ((sample[:50], "is damaged"), ('{"format": 99}', "a newer res-discovery")):
        path.write_text(text)
        with pytest.raises(CommandError, match=cause):
            Backup()


def test_a_capture():
    found = json.loads(cli("show", "--root", SAMPLES / "capture-1", "--json").stdout)["resources"]
    expected = {
        "gpu_model": ["t4"],
        "spec": 2,
        "glibc_min": ["2.17"],
        "discovery_errors": ["network"],
    }
    assert expected.items() <= found.items()
