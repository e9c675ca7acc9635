import pytest
from cpuinfo import cpuinfo

from res_discovery.config.schema import Settings
from res_discovery.discovery.catalogue import PROBES
from res_discovery.discovery.runner import run_probe
from res_discovery.host.live import Host
from res_discovery.probes import microarchitecture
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
    assert found["cpu_vendor"] == vendor
    assert found["cpu_flag"] == flags
    assert found["discovery_errors"] is None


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

    def describe():
        calls.append(1)
        return {"brand_raw": "A 1"}

    monkeypatch.setattr(cpuinfo, "_get_cpu_info_internal", describe)
    host = WithoutCpuinfo()
    for host.boot in ("first", "first", "second"):
        assert run_probe(PROBES["cpu_model"], host, Settings()).values == {"cpu_model": "a_1"}
    assert len(calls) == 2


TARGETS = microarchitecture.targets()
X86_CORES = [
    name
    for name, target in TARGETS.items()
    if target.vendor != "generic" and "x86_64_v2" in microarchitecture.ancestors(name)
]
# From Linux's intel-family.h and amd.c.
FAMILY_AND_MODEL = {
    "broadwell": (6, 79),
    "skylake": (6, 94),
    "steamroller": (21, 48),
    "zen": (23, 1),
    "zen2": (23, 49),
    "zen3": (25, 1),
}


def x86_lineage(target, masked=(), ids=(None, None)):
    flags = [flag for flag in TARGETS[target].flags if flag not in masked]
    family, model = map(str, ids)
    fields = {"vendor_id": TARGETS[target].vendor, "cpu family": family, "model": model}
    return microarchitecture.lineage(fields, flags, "x86_64")


@pytest.mark.parametrize("target", X86_CORES)
def test_a_cpu_with_just_a_targets_flags_has_its_name_and_no_newer_one(target):
    assert x86_lineage(target)[0] == target
    assert set(x86_lineage(target)[1:]) == set(microarchitecture.ancestors(target))


@pytest.mark.parametrize("target", X86_CORES)
def test_masked_flags_that_no_compiler_emits_never_cost_the_name(target):
    ids = FAMILY_AND_MODEL.get(target, (None, None))
    assert x86_lineage(target, microarchitecture.NEVER_EMITTED_ON_X86, ids)[0] == target


@pytest.mark.parametrize(
    ("target", "masked", "best"),
    [("zen4", "avx512f", "zen3"), ("icelake", "avx2", "ivybridge"), ("zen3", "fma", "x86_64_v2")],
)
def test_a_masked_flag_that_compilers_emit_costs_the_name(target, masked, best):
    assert x86_lineage(target, [masked], FAMILY_AND_MODEL.get(target, (0, 0)))[0] == best


def arm_cpu(show, implementer, part, flags):
    text = f"Features : {' '.join(flags)}\nCPU implementer : {implementer}\nCPU part : {part}\n"
    return show({"proc/cpuinfo": text})["resources"]


V8_2 = ["armv8.2a", "armv8.1a", "aarch64"]
V8_5 = ["armv8.5a", "armv8.4a", "armv8.3a", *V8_2]


@pytest.mark.parametrize(
    ("implementer", "part", "like", "masked", "expected"),
    [
        ("0x41", "0xd41", "neoverse_n1", [], V8_2),
        ("0x48", "0xd0c", "neoverse_n1", [], V8_2),
        ("0x41", "0xd0c", "neoverse_n1", ["aes", "sha2"], ["neoverse_n1", "cortex_a72", *V8_2]),
        ("0x41", "0xfff", "neoverse_v2", [], ["armv9.0a", *V8_5]),
        ("0x41", "0xd4f", "neoverse_v2", ["sve", "sve2"], V8_5),
    ],
)
def test_an_arm_core_is_named_by_its_ids_and_has_the_levels_of_its_flags(
    show, implementer, part, like, masked, expected
):
    flags = [flag for flag in TARGETS[like].flags if flag not in masked]
    assert arm_cpu(show, implementer, part, flags)["cpu_arch"] == expected


@needs_cases
@pytest.mark.parametrize(
    ("case", "vendor", "first", "among"),
    [
        ("cpu-masked-rdseed", "amd", "zen5", ["zen4", "zen3", "zen2", "zen", "x86_64_v4"]),
        ("arm-other-implementer", "microsoft", "neoverse_n2", ["armv9.0a"]),
        ("arm-newer-core", "arm", "neoverse_n3", ["armv9.2a", "armv9.0a", "armv8.6a", *V8_5]),
    ],
)
def test_this_years_cpus(show, case, vendor, first, among):
    found = show(root=CASES / case)["resources"]
    assert found["cpu_vendor"] == vendor
    assert found["cpu_arch"][0] == first
    assert set(among) <= set(found["cpu_arch"])
    assert "neoverse_v3ae" not in found["cpu_arch"]


@needs_cases
@pytest.mark.parametrize("target", ["zen3", "zen4"])
def test_cases_from_the_field(show, target):
    assert show(root=CASES / f"{target}-masked")["resources"]["cpu_arch"][0] == target
