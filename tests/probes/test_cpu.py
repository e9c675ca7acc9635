import pytest

from res_discovery.discovery.runner import run_probe
from res_discovery.discovery.settings import Settings
from res_discovery.host.live import Host
from res_discovery.probes import cpuinfo, microarchitecture
from res_discovery.probes.cpu_model import model_name

from ..support import CASES, needs_cases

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


TARGETS = microarchitecture.schema.TARGETS_JSON["microarchitectures"]


@pytest.mark.parametrize("target", ["zen2", "zen3", "zen4", "icelake", "sapphirerapids"])
def test_a_masked_flag_that_no_compiler_emits_does_not_lower_the_target(show, target):
    flags = set(TARGETS[target]["features"]) | set(TARGETS["x86_64_v3"]["features"])
    text = X86.format(TARGETS[target]["vendor"], " ".join(flags - {"pku", "flush_l1d", "rdpid"}))
    assert show({"proc/cpuinfo": text})["resources"]["cpu_arch"][0] == target


def test_those_flags_alone_tell_no_two_targets_apart():
    ignored = set(microarchitecture.NEVER_EMITTED)
    for name, target in TARGETS.items():
        for parent in target["from"]:
            added = set(target["features"]) - set(TARGETS[parent]["features"])
            assert not added or added - ignored, name


@needs_cases
@pytest.mark.parametrize("target", ["zen3", "zen4"])
def test_cases_from_the_field(show, target):
    assert show(root=CASES / f"{target}-masked")["resources"]["cpu_arch"][0] == target
