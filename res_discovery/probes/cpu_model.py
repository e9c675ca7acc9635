"""Finds the CPU's model. It is a probe of its own because on Arm it needs the slow py-cpuinfo."""

from ..model.values import STRING
from ..system.hints import Optional
from . import Finding, Host, Probe, Resource, Settings, cpu

_NOISE = r"""
    \((r|tm|c|raw|architected)\) | @.* | ,\ altivec.* | \ (with|w/)\ .*
    | \b(cpu|processor|\d+th\ gen|(\d+|dual|quad|six|eight|twelve)-cores?)\b
"""


def discover(host: Host, settings: Settings) -> Finding:
    ids = cpu.first_values(cpu.read_cpuinfo(host))
    brand = ids.get("model name") or ids.get("cpu")
    # Arm kernels give 32-bit programs this in place of a model.
    if not brand or brand.startswith("ARMv"):
        brand = ids.get("uarch") or cpu.first_values(cpu.ask_py_cpuinfo(host)).get("model name")
    return Finding({"cpu_model": host.remember("cpu_model", brand, lambda: model_name(brand))})


def model_name(brand: Optional[str]) -> Optional[str]:
    """Return `amd_epyc_7543` for `AMD EPYC 7543 32-Core Processor`."""
    import re

    plain = re.sub(_NOISE, " ", (brand or "")[:200].lower(), flags=re.VERBOSE)
    return "_".join(re.findall(r"[a-z0-9.]+", plain)) or None


PROBE = Probe("cpu_model", discover, [Resource("cpu_model", STRING, meaning="the CPU's model")])
