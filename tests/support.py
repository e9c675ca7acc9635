"""Places and small helpers that many tests share."""

import glob
import io
import json
import os
import select
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

PROJECT = Path(__file__).parent.parent
SHARED = PROJECT.parent / "shared"
CORPUS = SHARED / "corpus"
INCUMBENT = SHARED / "incumbent"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="../shared/corpus is missing")
needs_incumbent = pytest.mark.skipif(
    not INCUMBENT.is_dir(), reason="../shared/incumbent is missing"
)
CASES = SHARED / "cases"
needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="../shared/cases is missing")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

# Before a script, as an argument of Python: it then runs on a machine with no hardware.
BARE_MACHINE = PROJECT / "tests/machine.py"
COMMAND = [sys.executable, "-m", "res_discovery"]


def write_tree(root, files):
    """A dict as a value is a folder."""
    for name, content in files.items():
        path = root / name.lstrip("/")
        if isinstance(content, dict):
            path.mkdir(parents=True, exist_ok=True)
            write_tree(path, content)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else str(content).encode())
    return root


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/bin/sh\n" + body + "\n")
    path.chmod(0o755)
    return str(path)


def write_config(path, **keys):
    path.write_text(json.dumps(keys))
    return str(path)


def cli(*arguments, env=None, cwd=None):
    """The command in this process, with a result like that of `subprocess.run`."""
    from res_discovery.admin.cli import main

    out, err = io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.chdir(cwd or ".")
        for name, value in (env or {}).items():
            patch.setenv(name, value)
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as leaving:
            status = leaving.code
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def find_python(version):
    pyenv = os.environ.get("PYENV_ROOT", os.path.expanduser("~/.pyenv"))
    found = glob.glob(f"{pyenv}/versions/{version}.*/bin/python3")
    for python in filter(None, [*found, shutil.which("python" + version)]):
        if subprocess.run([python, "-c", ""], capture_output=True).returncode == 0:
            return python
    return require(None, f"Python {version}")


def require(found, name):
    """A program that CI installs, and that others can do without."""
    if not found and os.environ.get("CI"):
        pytest.fail(f"CI must test with {name}, and it is not installed")
    return found or pytest.skip(f"{name} is not installed")


def processes_with(word):
    """Live processes that have `word` in their command line."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if str(word).encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


def read_line(process, seconds=60):
    """For a process that prints one line and then waits."""
    assert select.select([process.stdout], [], [], seconds)[0], "it printed nothing"
    return process.stdout.readline()


def top_level_keys():
    from res_discovery.config.schema import KEYS

    return list(dict.fromkeys(key.path.partition(".")[0] for key in KEYS))
