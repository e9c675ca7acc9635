"""What nvidia-smi says. It shares no code with the product's parser, and only ever queries."""

import re
import subprocess
from typing import NamedTuple, Optional
from xml.etree import ElementTree


class Failed(Exception):
    pass


class Slice(NamedTuple):
    """A GPU instance. Its compute instances share its memory."""

    instance: int
    uuids: dict  # by compute instance
    profile: str
    mib: Optional[float]
    used_mib: Optional[float]


class Card(NamedTuple):
    address: str
    name: str
    uuid: str
    minor: Optional[float]
    driver: str
    cuda: str
    mib: Optional[float]
    used_mib: Optional[float]
    busy: Optional[float]
    watts: list  # Newer drivers give both an instant and an average.
    slices: Optional[list]  # None if MIG is off


def run(*arguments):
    try:
        done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failed(f"cannot run nvidia-smi: {error}") from None
    if done.returncode:
        said = " ".join((done.stdout + done.stderr).decode(errors="replace").split())[-200:]
        raise Failed(f"nvidia-smi {' '.join(arguments)} exits with {done.returncode}: {said}")
    return done.stdout.decode(errors="replace")


def capabilities():
    """By UUID. The XML does not have them."""
    table = run("--query-gpu=uuid,compute_cap", "--format=csv,noheader")
    return dict(line.split(", ") for line in table.splitlines())


def cards():
    log, listing = ElementTree.fromstring(run("-q", "-x")), run("-L")
    return [_card(log, gpu, listing) for gpu in log.findall("gpu")]


def _number(element, path):
    """None for N/A, or for what only root may read."""
    found = re.match(r"[0-9.]+", element.findtext(path, ""))
    return float(found.group()) if found else None


def _memory(element):
    return [_number(element, f"fb_memory_usage/{each}") for each in ("total", "used")]


def _card(log, gpu, listing):
    domain, rest = gpu.get("id").lower().split(":", 1)
    power = [*gpu.findall("power_readings/*"), *gpu.findall("gpu_power_readings/*")]
    watts = [_number(each, ".") for each in power if each.tag.endswith("power_draw")]
    return Card(
        f"{int(domain, 16):04x}:{rest}",
        gpu.findtext("product_name"),
        gpu.findtext("uuid"),
        _number(gpu, "minor_number"),
        # From R610 a remark can follow each version.
        *(log.findtext(each).split()[0] for each in ("driver_version", "cuda_version")),
        *_memory(gpu),
        _number(gpu, "utilization/gpu_util"),
        [each for each in watts if each is not None],
        _slices(gpu, listing) if gpu.findtext("mig_mode/current_mig") == "Enabled" else None,
    )


def _slices(gpu, listing):
    """Only `-L` has their UUIDs and profiles."""
    own = listing.partition(gpu.findtext("uuid") + ")")[2].partition("\nGPU ")[0]
    lines = re.findall(r"(\d+g\.\d+gb)\S* +Device +(\d+): \(UUID: (\S+)\)", own)
    listed, slices = {index: (profile, uuid) for profile, index, uuid in lines}, {}
    for device in gpu.findall("mig_devices/mig_device"):
        profile, uuid = listed[device.findtext("index")]
        outer, inner = (int(device.findtext(f"{k}_instance_id")) for k in ("gpu", "compute"))
        slices.setdefault(outer, Slice(outer, {}, profile, *_memory(device))).uuids[inner] = uuid
    return list(slices.values())
