import json
import subprocess
import sys

import pytest

from res_discovery import __version__
from res_discovery.admin.cli import COMMANDS, main, make_parser, module_of

from ..support import cli, write_config, write_tree


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse(name, capsys):
    import shlex

    with pytest.raises(SystemExit):
        main([name, "--help"])
    printed = capsys.readouterr().out
    for example in module_of(name).EXAMPLES:
        assert example in printed
        assert make_parser().parse_args(shlex.split(example.split(" > ")[0])).command == name


def test_version_and_a_wrong_call():
    assert cli("--version").stdout == f"res-discovery {__version__}\n"
    assert cli().returncode == cli("show", "--root", "/no/such").returncode == 2


def test_show_gives_the_documented_json(tmp_path):
    root = write_tree(tmp_path / "root", {"etc/os-release": "ID=debian\nVERSION_ID=12"})
    config = write_config(tmp_path / "c", spec={"^gpu": 2.5}, overrides={"07": {"gpu_mem": "16gb"}})
    done = cli("show", "--root", root, "--config", config, "--hostname", "gpu07", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, set(report)) == (0, {"resources", "probes"})
    assert set(report["probes"]["os"]) == {"status", "detail", "seconds"}
    expected = {"os": ["debian12"], "gpu_mem": "16384mb", "spec": 2.5, "spec_min": ["1", "2"]}
    expected.update(gpu_cap=None, gpu_vendor=None, gpu_count=0, singularity=False)
    assert expected.items() <= report["resources"].items()


def test_show_exits_1_for_a_failed_probe(tmp_path):
    config = write_config(tmp_path / "c", custom={"x": {"type": "long", "command": ["false"]}})
    done = cli("show", "--config", config)
    assert (done.returncode, "false exited with status 1" in done.stdout) == (1, True)


def test_check_config(tmp_path):
    assert cli("check-config", write_config(tmp_path / "c")).returncode == 0
    done = cli("check-config", write_config(tmp_path / "c", refesh=1), "--json")
    assert done.returncode == 2
    assert json.loads(done.stdout)["error"] in done.stderr
    assert 'did you mean "refresh"' in done.stderr


def test_install_without_qmgr(tmp_path):
    done = cli("install", env={"PATH": str(tmp_path), "PBS_EXEC": str(tmp_path)})
    assert (done.returncode, "qmgr is neither on PATH nor in" in done.stderr) == (2, True)


def test_check_config_says_what_would_be_published(tmp_path):
    config = write_config(tmp_path / "c", overrides={"a": {"cpu_model": "Эльбрус", "os": "el9"}})
    done = cli("check-config", config, "--json")
    assert json.loads(done.stdout)["warnings"] == [
        "overrides.a.cpu_model: Эльбрус is published as _"
    ]
    assert (done.returncode, "published as _" in cli("check-config", config).stdout) == (0, True)


def test_a_python_without_ctypes_runs_the_commands(tmp_path):
    script = "import sys; sys.modules['_ctypes'] = None; from res_discovery.admin import cli"
    for arguments in (["show", "--root", str(tmp_path)], ["bundle", "-o", str(tmp_path / "hook")]):
        done = subprocess.run([sys.executable, "-c", f"{script}; sys.exit(cli.main({arguments}))"])
        assert done.returncode == 0
