"""The UUIDs and device files that a job would be given."""

import os
import re
import stat

import pytest

from res_discovery.gpu_jobs.steps import fence
from res_discovery.host.live import Host


def number_of(path):
    status = os.stat(os.fsencode(path))
    assert stat.S_ISCHR(status.st_mode), f"{path} is not a character device"
    return os.major(status.st_rdev), os.minor(status.st_rdev)


def majors_of(driver):
    listed = (Host().read("/proc/devices") or "").partition("Block devices")[0]
    return [int(n) for n in re.findall(rf"(?m)^ *(\d+) {driver}(?:-frontend)?$", listed)]


def is_fenced(number):
    major, minor = number
    return any(n == major and first <= minor <= last for n, first, last in fence.all_gpu_devices())


def files_of(card, part):
    """The product reads each slice's own file under /proc, so this takes the driver's table."""
    table = dict(map(str.split, Host().read("/proc/driver/nvidia-caps/mig-minors").splitlines()))
    instance = f"gpu{card.minor:.0f}/gi{part.instance}"
    names = [instance, *(f"{instance}/ci{inner}" for inner in part.uuids)]
    return {f"/dev/nvidia-caps/nvidia-cap{table[name + '/access']}" for name in names}


def test_uuids_and_minor_numbers(cards, units):
    for card in cards:
        own = {f"/dev/nvidia{card.minor:.0f}"}
        slices = [(",".join(k.uuids.values()), own | files_of(card, k)) for k in card.slices or ()]
        found = [(unit.uuid, {file[0] for file in unit.files}) for unit in units[card.address]]
        assert found == ([(card.uuid, own)] if card.slices is None else slices), card.address


def test_no_two_units_have_one_name(units):
    names = [unit.name() for card in units.values() for unit in card]
    assert sorted(names) == sorted(set(names))


def test_each_device_file_is_there_and_is_kept_from_other_jobs(units):
    files = {file for card in units.values() for unit in card for file in unit.files}
    assert files
    for path, driver, minor in sorted(files):
        majors = majors_of(driver)
        # The driver has made a card's file by now, but makes a slice's only on its first use.
        is_unmade = driver == "nvidia-caps" and not Host().exists(path)
        number = (majors[0], minor) if is_unmade else number_of(path)
        # A container may hide /proc/devices.
        assert number[1] == minor and (number[0] in majors or not majors), path
        assert fence.device_numbers([(path, driver, minor)]) == [number], path
        assert is_fenced(number), path


def test_the_files_that_every_job_needs_stay_open():
    shared = ("/dev/nvidiactl", "/dev/nvidia-modeset", "/dev/nvidia-uvm", "/dev/kfd")
    present = [path for path in shared if Host().exists(path)]
    if not present:
        pytest.skip("this driver has no file that all jobs share")
    assert [path for path in present if is_fenced(number_of(path))] == []
