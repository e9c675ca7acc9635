"""What a release has stored opens whole in every later one. The samples never change."""

import json
import shutil
from pathlib import Path

import pytest

from res_discovery.admin.deploy.backup import Backup
from res_discovery.gpu_jobs.records import Records
from res_discovery.hook.state import Store
from res_discovery.system.errors import CommandError

from .support import cli, write_tree

SAMPLES = Path(__file__).parent / "formats"


def put(sample, path):
    shutil.copyfile(SAMPLES / sample, path)
    Path(path).chmod(0o600)


def test_state(tmp_path):
    store = Store(str(tmp_path), "node1")
    put("state-1", store.folder + "/state")
    state = store.load()
    assert state.delivery.assigned == {"node1": {"gpu_mem": "15360mb"}}
    assert state.probing.timeouts_in_a_row == {"gpu": 2}


def test_a_jobs_record(tmp_path):
    records = Records(str(tmp_path), "node1")
    put("job-1", records.folder + "/7.head.job")
    (record,) = records.all()
    assert record.earlier_modes == {"GPU-1": 3}
    assert record.user == "ann"
    assert record.mps_folder == "/tmp/pbs-mps-0"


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
