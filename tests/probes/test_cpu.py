import pytest

from res_discovery.discovery.runner import run_probe
from res_discovery.discovery.settings import Settings
from res_discovery.host.live import Host
from res_discovery.probes import cpuinfo
from res_discovery.probes.cpu_model import model_name

X86 = "vendor_id\t: {}\nflags\t\t: {}\nvmx flags\t: vnmi ept\n\n"
ARM = "Features\t: {}\nCPU implementer\t: {}\nCPU part\t: 0x001\n\n"


@pytest.mark.parametrize(
    ("text", "vendor", "flags"),
    [
        (X86.format("GenuineIntel", "fpu sse2"), "intel", ["fpu", "sse2"]),
        (X86.format("HygonGenuine", "fpu"), "hygon", ["fpu"]),
        (
            X86.format("AuthenticAMD", "c b a") + X86.format("AuthenticAMD", "a c"),
            "amd",
            ["c", "a"],
        ),
        (ARM.format("fp sve", "0x46") + ARM.format("fp", "0x46"), "fujitsu", ["fp"]),
        ("cpu\t\t: POWER9, altivec supported\n", "ibm", None),
        ("vendor_id : IBM/S390\nfeatures : esan3 zarch\n", "ibm", ["esan3", "zarch"]),
        ("isa : rv64imafdc_zba\nmvendorid : 0x5b7\n", "thead", ["rv64imafdc", "zba"]),
    ],
)
def test_flags_and_vendor(show, text, vendor, flags):
    found = show({"proc/cpuinfo": text})["resources"]
    assert (found["cpu_vendor"], found["cpu_flag"], found["discovery_errors"]) == (
        vendor,
        flags,
        None,
    )


def test_the_filter_narrows_the_flags_and_not_the_microarchitecture(show):
    flags = "cx16 lahf_lm mmx sse sse2 ssse3 sse4_1 sse4_2 popcnt"
    found = show({"proc/cpuinfo": X86.format("Other", flags)}, cpu_flag_filter="^sse4")["resources"]
    assert found["cpu_flag"] == ["sse4_1", "sse4_2"]
    assert found["cpu_arch"] == ["x86_64_v2", "x86_64"]


@pytest.mark.parametrize(
    ("brand", "name"),
    [
        ("AMD EPYC 7543 32-Core Processor", "amd_epyc_7543"),
        ("Intel(R) Xeon(R) CPU E5-2680 v3 @ 2.50GHz", "intel_xeon_e5_2680_v3"),
        ("13th Gen Intel(R) Core(TM) i7-1370P", "intel_core_i7_1370p"),
        ("AMD Ryzen 7 5700G with Radeon Graphics", "amd_ryzen_7_5700g"),
        ("POWER8NVL (raw), altivec supported", "power8nvl"),
        ("Neoverse-N1", "neoverse_n1"),
    ],
)
def test_model_names(brand, name):
    assert model_name(brand) == name


class WithoutCpuinfo(Host):
    boot = "first"

    def read_once(self, path):
        return None

    def boot_id(self):
        return self.boot


def test_the_real_fallback_describes_this_cpu(show):
    found = show(host=WithoutCpuinfo(), disable="cpu_model")["resources"]
    assert set(found["cpu_flag"]) & set(show(host=Host())["resources"]["cpu_flag"])


def test_the_fallback_runs_once_a_boot(monkeypatch):
    calls = []
    monkeypatch.setattr(cpuinfo, "_run_library", lambda: calls.append(1) or {"model name": ["A 1"]})
    host = WithoutCpuinfo()
    for host.boot in ("first", "first", "second"):
        assert run_probe("cpu_model", host, Settings()).values == {"cpu_model": "a_1"}
    assert len(calls) == 2
