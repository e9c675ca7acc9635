import io
import json
import tarfile

import pytest

from res_discovery.admin.local.recording import RecordingHost
from res_discovery.base.text import system_path
from res_discovery.discovery import runner
from res_discovery.discovery.settings import Settings

from ...standins.gpus import A100, T4
from ...support import cli, write_config, write_tree


def essence(done):
    report = json.loads(done.stdout)
    probes = {name: dict(probe, seconds=0) for name, probe in report["probes"].items()}
    return done.returncode, report["resources"], probes


@pytest.mark.parametrize("quirks", [[], ["init_error 18"], ["crash"], ["init_ms 100000000"]])
def test_a_capture_replays_to_the_same_result(tmp_path, driver, quirks):
    driver.has(A100._replace(slices=[(1, 4864)]), T4._replace(error=15), T4, quirks=quirks)
    (tmp_path / "rack").write_text("r12")
    config = write_config(
        tmp_path / "config",
        timeout=2,
        gpu={**driver.config, "exclude": "T4"},
        spec={"^gpu07$": 7.5, "secret-host": 1},
        cgroup={"memory": {"exclude_hosts": ["gpu07"]}},
        overrides={"gpu": {"os": "a,b", "cpu_model": None, "singularity": True}},
        custom={
            "rack": {"type": "string", "file": str(tmp_path / "rack")},
            "three": {"type": "long", "command": ["sh", "-c", "echo 3", "secret-token"]},
        },
    )
    options = ["--config", config, "--hostname", "gpu07", "--json"]
    live = essence(cli("show", *options))
    assert essence(cli("capture", "-o", tmp_path / "c.tar.gz", *options)) == live
    driver.has()
    (tmp_path / "rack").unlink()
    with tarfile.open(tmp_path / "c.tar.gz") as archive:
        contents = {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}
    assert b"secret" not in b"".join(contents.values())
    assert (tmp_path / "c.tar.gz").stat().st_size < 100_000
    assert essence(cli("show", "--root", tmp_path / "c.tar.gz", "--json")) == live


def test_serial_numbers_and_addresses_stay_behind(tmp_path, show):
    kfd = "simd_count 4\nunique_id 777000777\ngfx_target_version 90010\n"
    machine = {
        "proc/cpuinfo": "Features : fp\nmodel name : X\nSerial : 777000777\n",
        "proc/mounts": "10.777.0.1:/home /home nfs rw 0 0\nx /c cgroup rw,pids 0 0\n",
        "sys/class/kfd/kfd/topology/nodes/1/properties": kfd,
        "sys/class/net/enx777000777000": {
            "device": {},
            "type": 1,
            "operstate": "up",
            "speed": 1000,
        },
    }
    root = write_tree(tmp_path / "machine", machine)

    class Elsewhere(RecordingHost):
        def locate(self, path):
            return system_path(str(root) + path)

    recorded = runner.discover(Elsewhere(str(tmp_path / "copy"), {}), Settings()).to_json()
    assert recorded["resources"]["ethernet_speed"] == 1000
    for path in (tmp_path / "copy").rglob("*"):
        assert "777" not in path.name + (path.read_text() if path.is_file() else "")
    assert (
        show(root=tmp_path / "copy", spec={})["resources"].items() <= recorded["resources"].items()
    )


def test_an_archive_cannot_write_or_read_outside_itself(tmp_path):
    with tarfile.open(tmp_path / "c.tar", "w") as archive:
        link, escape = tarfile.TarInfo("etc"), tarfile.TarInfo(f"../../..{tmp_path}/escaped")
        link.type, link.linkname = tarfile.SYMTYPE, "/etc"
        archive.addfile(link)
        archive.addfile(escape, io.BytesIO())
    assert essence(cli("show", "--root", tmp_path / "c.tar", "--json"))[1]["os"] is None
    assert not (tmp_path / "escaped").exists()


def test_what_is_not_a_capture(tmp_path):
    write_tree(tmp_path, {"text": "hello", "newer/res-discovery/format": "2"})
    assert "neither a folder nor a whole capture" in cli("show", "--root", tmp_path / "text").stderr
    assert "a newer res-discovery" in cli("show", "--root", tmp_path / "newer").stderr
