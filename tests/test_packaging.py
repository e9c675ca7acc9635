"""The ways that people get the command: pip, and the .deb and .rpm."""

import json
import shutil
import subprocess
import sys

import pytest

from res_discovery.admin.cli import COMMANDS
from res_discovery.bundle import builder, header

from . import pbs_double
from .support import BARE_MACHINE, PROJECT, find_python


def output(*argv, **options):
    return subprocess.check_output(argv, text=True, **options)


def work_tree(folder):
    """A copy, because pip builds in place."""
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "tests")
    return shutil.copytree(PROJECT, folder / "checkout", symlinks=True, ignore=leftovers)


def test_pip_on_the_oldest_python_and_the_bare_entry_point(tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([find_python("3.6"), "-m", "venv", venv], check=True)
    output(venv / "bin/pip", "install", "--quiet", work_tree(tmp_path))
    output(venv / "bin/res-discovery", "bundle", "-o", "hook.PY", cwd=tmp_path)
    assert header.read_stamp((tmp_path / "hook.PY").read_bytes()).build == builder.build_name()
    newest = find_python("3.13")
    assert json.loads(output(newest, "-IS", BARE_MACHINE, tmp_path / "hook.PY", "show", "--json"))[
        "probes"
    ]

    # As under PBS, site-packages is not on the path. The prefix says whose Python it is.
    base = output(venv / "bin/python", "-c", "import sys; print(sys.base_prefix, end='')")
    pbs_double.write_definitions(tmp_path)
    argv = [pbs_double.__file__, tmp_path, "EXECHOST_STARTUP", PROJECT / "hook/res_discovery.py"]

    def bare(prefix):
        start = (
            f"import runpy, sys; sys.prefix = sys.exec_prefix = {str(prefix)!r}; del sys.argv[0]"
        )
        code = start + "; runpy.run_path(sys.argv[0], run_name='__main__')"
        return json.loads(output(venv / "bin/python", "-ISc", code, *argv))

    (advice,) = bare(base)["log"]
    assert "`res-discovery install`" in advice
    if venv.stat().st_uid == 0:
        assert bare(venv)["values"]["discovery_errors"] == "None"
        (venv / "lib").chmod(0o777)
        assert bare(venv)["values"] == {}


@pytest.mark.skipif(not shutil.which("rpmbuild") or not shutil.which("dpkg-deb"), reason="no tools")
def test_the_packages(tmp_path):
    output(sys.executable, "-m", "tools.build_packages", tmp_path, cwd=PROJECT)
    deb, rpm = next(tmp_path.glob("*_all.deb")), next(tmp_path.glob("*.noarch.rpm"))
    assert output("dpkg-deb", "--field", deb, "Depends") == "python3 (>= 3.6)\n"
    needs = output("rpm", "--query", "--package", "--requires", rpm).splitlines()
    assert [need for need in needs if not need.startswith("rpmlib")] == ["python3 >= 3.6"]

    output("dpkg-deb", "--extract", deb, tmp_path / "tree")
    share = tmp_path / "tree/usr/share"
    assert header.read_stamp((share / "../bin/res-discovery").read_bytes())
    licensed = {path.name for path in (share / "doc/res-discovery/licenses").iterdir()}
    assert licensed == {"archspec", "nvidia_ml_py", "py_cpuinfo"}
    page = output("zcat", share / "man/man1/res-discovery.1.gz")
    assert all(f".SS {name}\n" in page for name in COMMANDS)
    complete = (
        f". {share}/bash-completion/completions/res-discovery; COMP_WORDS=(x $*); COMP_CWORD=$#; "
        "_res_discovery; echo ${COMPREPLY[@]}"
    )
    assert output("bash", "-c", complete, "-", "in") == "install inventory\n"
    assert output("bash", "-c", complete, "-", "uninstall", "--re") == "--restore\n"
