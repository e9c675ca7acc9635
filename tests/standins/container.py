"""The smallest image that a real Apptainer runs."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from ..support import require


def folder():
    return os.path.dirname(require(shutil.which("apptainer"), "Apptainer"))


def require_user_namespaces():
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    command = [*(nobody if os.geteuid() == 0 else []), "unshare", "-Urm", "true"]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("this kernel gives users no namespaces")


@contextmanager
def public_folder():
    """Unlike pytest's own, any user can reach it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def make_image(image):
    for name in ("bin", "dev", "etc", "proc", "sys", "tmp", "var/tmp"):
        (image / name).mkdir(parents=True)
    compiler = ["cc", "-static", "-xc", "-", "-o", image / "bin/true"]
    subprocess.run(compiler, input=b"int main(void) { return 0; }", check=True)
    return image
