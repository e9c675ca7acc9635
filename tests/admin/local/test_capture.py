import io
import json
import tarfile

import pytest

from res_discovery.admin.local.capture import RecordingHost
from res_discovery.config.schema import Settings
from res_discovery.discovery import runner
from res_discovery.system.text import system_path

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
        "sys/class/infiniband/rocex7770007770007770/ports/1": {
            "state": "4: ACTIVE",
            "link_layer": "Ethernet",
            "rate": "100 Gb/sec",
            "gids/0": "0000:0000:0000:0000:0000:0000:0000:0000",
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
        archive.addfile(tarfile.TarInfo("proc/cpuinfo"))
        archive.addfile(link)
        archive.addfile(escape, io.BytesIO())
    assert essence(cli("show", "--root", tmp_path / "c.tar", "--json"))[1]["os"] is None
    assert not (tmp_path / "escaped").exists()


def test_what_is_not_a_capture(tmp_path):
    write_tree(tmp_path, {"text": "hello", "newer/res-discovery/format": "2"})
    assert "neither a folder nor a whole capture" in cli("show", "--root", tmp_path / "text").stderr
    assert "a newer res-discovery" in cli("show", "--root", tmp_path / "newer").stderr


@pytest.mark.parametrize("folder", ["gpu07", "./tmp/gpu07"])
def test_a_capture_that_was_packed_again_inside_a_folder(tmp_path, folder):
    tree = write_tree(tmp_path / "outer/gpu07", {"etc/os-release": "ID=arch"})
    with tarfile.open(tmp_path / "c.tar.gz", "w:gz") as archive:
        archive.add(tree, folder)
        archive.addfile(tarfile.TarInfo("._gpu07"))
    for root in (tmp_path / "c.tar.gz", tree.parent):
        assert essence(cli("show", "--root", root, "--json"))[1]["os"] == ["arch"]


def header(name, kind=tarfile.REGTYPE, size=0):
    member = tarfile.TarInfo(name)
    member.type, member.size = kind, size
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (header("a/" * 1500 + "b"), "100 folders deep at most"),
        (header("x", tarfile.GNUTYPE_LONGNAME, 600_000_000), "no tar header over 64 KiB"),
        (header("x", tarfile.XHDTYPE, 600_000_000), "no tar header over 64 KiB"),
        (header("x", tarfile.GNUTYPE_LONGNAME) * 2000, "nor a whole capture"),
        (header("x", size=600_000_000), "128 MiB"),
        (header("notes.txt"), "holds no capture"),
    ],
    ids=range(6),
)
def test_an_archive_that_is_refused(tmp_path, data, cause):
    done = cli("show", "--root", write_tree(tmp_path, {"c": data + bytes(1024)}) / "c")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_a_capture_cannot_choose_a_library(tmp_path, driver):
    driver.has(T4)
    files = {"res-discovery/config.json": json.dumps({"gpu": driver.config}), "dev/nvidiactl": ""}
    found = essence(cli("show", "--root", write_tree(tmp_path / "c", files), "--json"))[1]
    assert (found["gpu_count"], driver.inits()) == (0, 0)


def test_a_capture_keeps_each_form_of_a_value(tmp_path):
    overrides = {"7": {"gpu_model": ["Tesla T4"], "os": "a,b"}, "^gpu": {"os": "c", "spec": 2}}
    config = write_config(tmp_path / "config", overrides=overrides, single_value="os")
    options = ["--config", config, "--hostname", "gpu07", "--json"]
    live = essence(cli("capture", "-o", tmp_path / "c", *options))
    assert [live[1][name] for name in ("gpu_model", "os", "spec")] == [["Tesla T4"], ["a"], 2]
    assert essence(cli("show", "--root", tmp_path / "c", "--json")) == live


@pytest.mark.parametrize("command", ["show", "capture"])
def test_a_host_is_seen_as_its_hook_sees_it(tmp_path, standins, driver, command):
    driver.has(T4)
    home = {"pbs_environment": f"# a\nTZ\nLD_LIBRARY_PATH=/no/such:{standins}\n"}
    home["mom_priv/hooks"] = {"res_discovery.CF": "{}", "resourcedef": "gpu_cap type=string\n"}
    write_tree(tmp_path, {"mom": home, "machine/dev/nvidiactl": ""})
    variables = {"PBS_HOME": "/no/such", "PBS_MOM_HOME": str(tmp_path / "mom")}
    variables["STANDIN_MACHINE"] = str(tmp_path / "machine")
    done = cli(command, "--json", env=variables, cwd=tmp_path)
    assert essence(done)[1]["gpu_cap"] == ["sm_75"]
    (tmp_path / "mom/pbs_environment").chmod(0o666)  # Anyone could then choose root's libraries.
    assert essence(cli("show", "--json", env=variables))[1]["gpu_cap"] is None


@pytest.mark.parametrize("command", ["show", "capture"])
def test_a_pattern_that_takes_for_ever(tmp_path, command):
    config = write_config(tmp_path / "config", only_hosts="^(a+)+b", timeout=0.2)
    done = cli(command, "--config", config, "--hostname", "a" * 60, cwd=tmp_path)
    assert (done.returncode, "took too long" in done.stderr) == (2, True)


@pytest.mark.parametrize(("start", "cause"), [(b"", "nor a whole capture"), (b"x", "at most")])
def test_a_huge_file_is_refused_unread(tmp_path, start, cause):
    with open(tmp_path / "huge", "wb") as file:
        file.write(start)
        file.truncate(4 * 2**30)
    done = cli("show", "--root", tmp_path / "huge")
    assert done.returncode == 2
    assert cause in done.stderr
