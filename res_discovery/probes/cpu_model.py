"""Finds the CPU's model. It is a probe of its own because on Arm it needs the slow py-cpuinfo."""

from ..model.values import STRING
from ..system.hints import Optional
from . import Finding, Host, Probe, Resource, Settings, cpuinfo
from .cpuinfo import first

_NOISE = r"""
    \((r|tm|c|raw|architected)\) | @.* | ,\ altivec.* | \ (with|w/)\ .*
    | \b(cpu|processor|\d+th\ gen|(\d+|dual|quad|six|eight|twelve)-cores?)\b
"""


def discover(host: Host, settings: Settings) -> Finding:
    fields = cpuinfo.read(host)
    brand = first(fields, "model name") or first(fields, "cpu")
    # Arm kernels give 32-bit programs this in place of a model.
    if not brand or brand.startswith("ARMv"):
        brand = first(fields, "uarch") or first(cpuinfo.from_library(host), "model name")
    return Finding({"cpu_model": host.remember("cpu_model", brand, lambda: model_name(brand))})


def model_name(brand: Optional[str]) -> Optional[str]:
    import re

    plain = re.sub(_NOISE, " ", (brand or "")[:200].lower(), flags=re.VERBOSE)
    return "_".join(re.findall(r"[a-z0-9.]+", plain)) or None


PROBE = Probe("cpu_model", discover, [Resource("cpu_model", STRING, meaning="the CPU's model")])
