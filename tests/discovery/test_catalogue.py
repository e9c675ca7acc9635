"""A probe, or a GPU vendor, is one piece."""

import json
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from ..support import BARE_MACHINE, PROJECT, write_config, write_tree


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "copy/res_discovery"
    return shutil.copytree(
        PROJECT / "res_discovery", folder, ignore=shutil.ignore_patterns("__pyc*")
    )


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def resources(package, *arguments):
    argv = [sys.executable, "-B", BARE_MACHINE, "res_discovery", *arguments, "--json"]
    output = subprocess.check_output(argv, env={"PYTHONPATH": str(package.parent)})
    return json.loads(output)["resources"]


# As the manual of release 1.2.0 has it.
WITH_ITS_OWN_KEY = """
from ..host import Host
from ..model.key import Key, Options
from ..model.resources import Resource
from ..model.values import STRING
from . import Finding, Probe

NOTE = Key("scratch_note", lambda field: field.absolute_path(), default="/etc/scratch-type")


def discover(host: Host, settings: Options) -> Finding:
    return Finding({"scratch_fs": host.read(settings[NOTE])})


RESOURCE = Resource("scratch_fs", STRING, meaning="the scratch file system", is_new=True)
PROBE = Probe("scratch", discover, [RESOURCE], keys=[NOTE])
"""


@pytest.mark.parametrize("has_its_own_key", [False, True])
def test_the_manuals_probe_and_key(package, tmp_path, has_its_own_key):
    manual = (PROJECT / "docs/architecture.md").read_text()
    source, key = map(textwrap.dedent, re.findall(r"```python\n(.*?) *```", manual, re.S)[:2])
    if has_its_own_key:
        source = WITH_ITS_OWN_KEY
    else:
        source = source.replace('"/etc/scratch-type"', "settings.scratch_note")
        edit(package / "config/schema.py", "    log_only =", f"    {key}    log_only =")
    (package / "probes/scratch.py").write_text(source)
    edit(
        package / "discovery/catalogue.py",
        "_QUICK = (",
        "from ..probes import scratch\n_QUICK = (scratch, ",
    )
    note = write_tree(tmp_path, {"note": "xfs"}) / "note"
    config = write_config(tmp_path / "config", scratch_note=str(note))
    live = resources(package, "capture", "--config", config, "-o", tmp_path / "c")
    note.unlink()
    assert live["scratch_fs"] == "xfs"
    assert resources(package, "show", "--root", tmp_path / "c") == live


def test_a_vendor_needs_one_record_and_one_module(package, tmp_path):
    record = 'Vendor("acme", "0xac3e", [ACCELERATOR], brands=["turbo"], target_prefix="ax"),'
    edit(package / "probes/gpu/vendors.py", "VENDORS = (", "VENDORS = (" + record)
    (package / "probes/gpu/acme.py").write_text(
        "from ...model.gpus import Gpu, Survey\n"
        "def survey(host, settings, devices):\n"
        "    return Survey([Gpu('acme', d.address, 'Acme Turbo Z9', 'ax100') for d in devices])\n"
    )
    card = {"sys/bus/pci/devices/0000:01:00.0": {"vendor": "0xac3e", "class": "0x120000"}}
    found = resources(package, "show", "--root", write_tree(tmp_path / "root", card))
    assert found["gpu_vendor"] == "acme"
    assert found["gpu_model"] == ["z9"]
    assert found["gpu_cap"] == ["ax100"]
