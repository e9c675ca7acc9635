"""Runs the tests of `make test-gpu` over stand-ins, since CI has no GPU."""

import os
import re
import subprocess
import sys

import pytest

from .probes.gpu.test_gpu_sysfs import CPU, NODES, node
from .standins.gpus import A100, address, sliced, uuid
from .support import BARE_MACHINE, PROJECT, write_program, write_tree

SLICE = "MIG-00000000-0000-0000-0010-000000000001"
MEMORY = "<fb_memory_usage><total>{} MiB</total><used>{} MiB</used></fb_memory_usage>"
LOG = f"""<log><driver_version>550.54.15</driver_version><cuda_version>12.4</cuda_version>
<gpu id="0000{address(0)}"><product_name>{A100.name}</product_name><uuid>{uuid(0)}</uuid>
  <minor_number>3</minor_number>{MEMORY.format(40960, 10240)}
  <utilization><gpu_util>80 %</gpu_util></utilization>
  <gpu_power_readings><power_draw>250.00 W</power_draw></gpu_power_readings></gpu>
<gpu id="0000{address(1)}"><product_name>{A100.name}</product_name><uuid>{uuid(1)}</uuid>
  <minor_number>5</minor_number>{MEMORY.format(40960, 0)}
  <mig_mode><current_mig>Enabled</current_mig></mig_mode><mig_devices><mig_device>
    <index>0</index><gpu_instance_id>1</gpu_instance_id><compute_instance_id>0</compute_instance_id>
    {MEMORY.format(4864, 1216)}</mig_device></mig_devices></gpu></log>"""
SMI = f"""case $1 in
-q) echo '{LOG}';;
-L) echo 'GPU 1: A100 (UUID: {uuid(1)})\n  MIG 1g.5gb Device 0: (UUID: {SLICE})';;
--query-gpu=*) echo '{uuid(0)}, 8.0\n{uuid(1)}, 8.0';;
*) exit 2;;
esac"""


@pytest.fixture
def machine(tmp_path):
    """Its drivers have major 1, so links to /dev/null and /dev/zero do as minors 3 and 5."""
    majors = "Character devices:\n1 nvidia\n1 drm\n511 nvidia-caps\n"
    write_program(tmp_path / "bin/nvidia-smi", "echo No devices were found; exit 6")
    return write_tree(tmp_path / "machine", {"proc/devices": majors, "dev/dri": {}})


@pytest.fixture
def run(tmp_path, machine):
    def run(*options):
        env = {
            **os.environ,
            "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
            "RES_DISCOVERY_HARDWARE": "1",
            "STANDIN_MACHINE": str(machine),
            "CAPTURE": str(tmp_path / "capture.tar.gz"),
            "PY_COLORS": "0",
        }
        command = [sys.executable, BARE_MACHINE, "pytest", "-v", "-p", "no:cacheprovider"]
        command += ["tests/hardware", *options]
        done = subprocess.run(command, cwd=PROJECT, env=env, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        done.failed = set(re.findall(r"(?m)^(?:FAILED|ERROR) \S+::(\w+)", done.stdout))
        return done

    return run


@pytest.fixture
def nvidia(tmp_path, machine, driver, standins, monkeypatch):
    """A whole card and a sliced one."""
    driver.has(A100.having(minor=3), sliced("1g.5gb").having(minor=5))
    driver.reads(0, busy=80, mib=10240, joules=900, watts=250)
    driver.reads(1, mib=1216, instance=1)
    minors = {"gi1/access": 12, "gi1/ci0/access": 13}
    access = {name: f"DeviceFileMinor: {minor}" for name, minor in minors.items()}
    table = "config 1\n" + "".join(f"gpu5/{name} {minor}\n" for name, minor in minors.items())
    files = {"nvidia/capabilities/gpu5/mig": access, "nvidia-caps/mig-minors": table}
    write_tree(machine / "proc/driver", {**files, "nvidia/gpus": {}})
    (machine / "dev/nvidia3").symlink_to("/dev/null")
    (machine / "dev/nvidia5").symlink_to("/dev/zero")
    write_program(tmp_path / "bin/nvidia-smi", SMI)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(standins))
    return driver


def test_with_no_gpu_every_test_skips_and_says_why(run):
    done = run()
    assert done.returncode == 0
    assert "passed" not in done.stdout
    assert "no GPU here" in done.stdout


def test_sound_cards_pass_and_are_left_as_they_were(run, nvidia, tmp_path):
    before = set(os.listdir(nvidia.folder))
    done = run()
    assert done.returncode == 0
    assert "12 passed, 1 skipped" in done.stdout
    assert f"The capture is {tmp_path}/capture.tar.gz" in done.stdout
    assert set(os.listdir(nvidia.folder)) - before == {"inits"}  # A mode would be a file there.


def test_a_fault_a_difference_and_a_missing_file_each_fail(run, nvidia, machine):
    card = A100._replace(mib=40000).having(minor=3, volatile_uncorrectable=1)
    nvidia.has(card, sliced("1g.5gb").having(minor=5))
    (machine / "dev/nvidia5").unlink()
    assert run().failed == {
        "test_the_probe_works_and_finds_no_fault",
        "test_readings_are_possible_and_have_no_fault",
        "test_each_card",
        "test_each_device_file_is_there_and_is_kept_from_other_jobs",
    }


def test_amd_cards_get_the_checks_that_need_no_nvidia_smi(run, machine):
    write_tree(machine, {NODES: {"0": CPU, "1": node(minor=3, bank=2**36)}})
    (machine / "dev/dri/renderD3").symlink_to("/dev/null")
    done = run()
    assert done.returncode == 0
    assert "5 passed" in done.stdout
    assert "no NVIDIA GPU answers here" in done.stdout


def test_a_host_whose_only_card_is_faulty_does_not_pass_for_one_with_none(run, machine):
    errors = {"sys/class/drm/renderD3/device/ras/umc_err_count": "ue: 1\nce: 0"}
    write_tree(machine, {NODES: {"0": CPU, "1": node(minor=3, bank=2**36)}, **errors})
    assert run("-k", "finds_no_fault").failed == {"test_the_probe_works_and_finds_no_fault"}
