"""What a compiled program or library needs."""

import random
import struct

import pytest

from res_discovery.admin.program import is_a_program, needs_of
from res_discovery.probes.gpu.naming import KNOWN_TARGETS, answers
from res_discovery.system.errors import CommandError

from .builders import bundle, cubin, cuda, elf, fatbin, write


@pytest.fixture
def terms(tmp_path):
    def read(*arguments, **named):
        needs = needs_of(write(tmp_path / "program", elf(*arguments, **named)))
        assert len(needs.evidence) == len(needs.terms)
        return dict(needs.terms)

    return read


@pytest.mark.parametrize(
    "sources, expected",
    [
        (["sm_80"], "sm_80"),
        (["sm_80 compute_80"], "compute_80"),
        (["sm_70 sm_75 sm_80 sm_86 sm_90 compute_90"], "sm_70|sm_80|compute_90"),
        (["sm_80 sm_87"], "sm_80|sm_87"),
        (["sm_90a compute_90a"], "sm_90a"),
        (["sm_100f compute_100f"], "sm_100f"),
        (["sm_100a sm_100"], "sm_100"),
        (["sm_80 sm_90", "sm_86 sm_90 sm_100"], "sm_86|sm_90"),
        (["compute_75", "sm_90"], "sm_90"),
        (["sm_130"], "sm_130"),
    ],
)
def test_a_card_must_run_each_source_file(terms, sources, expected):
    assert terms(cuda(*map(fatbin, sources)))["gpu_cap"] == expected


def test_the_request_matches_exactly_the_hosts_that_run_every_fatbin(terms):
    chance = random.Random(1)
    targets = sorted({target for card in KNOWN_TARGETS for target in answers([card])})
    for _ in range(100):
        sources = [chance.sample(targets, 5) for _ in range(chance.randint(1, 3))]
        try:
            request = terms(cuda(*[fatbin(" ".join(source)) for source in sources]))["gpu_cap"]
        except CommandError:
            request = ""
        for card in KNOWN_TARGETS:
            published = set(answers([card]))
            runs = all(published.intersection(source) for source in sources)
            assert bool(published.intersection(request.split("|"))) == runs, (sources, card)


def test_kernels_that_share_no_card_are_refused(terms):
    with pytest.raises(CommandError, match="no GPU runs all.*sm_80.*sm_90"):
        terms(cuda(fatbin("sm_80"), fatbin("sm_90")))


@pytest.mark.parametrize("binary", [cubin(is_empty=True), b"compressed......"])
def test_the_link_stub_does_not_count(terms, binary):
    stub = fatbin("sm_80", binary=binary)
    sections = cuda(stub, fatbin("sm_80 compute_80"), first_is_linked=True)
    assert terms(sections)["gpu_cap"] == "compute_80"


@pytest.mark.parametrize("other, expected", [("compute_80", "compute_80"), ("sm_80", "sm_80")])
def test_relocatable_code_needs_ptx_in_each_part(terms, other, expected):
    sections = cuda(fatbin("sm_80"), first_is_linked=True)
    sections["__nv_relfatbin"] = fatbin("sm_80 compute_80") + fatbin(other)
    assert terms(sections)["gpu_cap"] == expected


@pytest.mark.parametrize(
    "targets, gpu_cap, cuda_min",
    [
        ("sm_80", "sm_80", "12.0"),
        ("sm_80 compute_80", "compute_80", "12.4"),
        ("sm_120 compute_120", "sm_120", "12.0"),
    ],
)
def test_only_ptx_needs_a_driver_as_new_as_the_toolkit(terms, targets, gpu_cap, cuda_min):
    found = terms(cuda(fatbin(targets, (8, 4), cubin(version=124, note=b""))))
    assert found["gpu_cap"] == gpu_cap
    assert found["cuda_min"] == cuda_min


def test_an_unreadable_toolkit_is_said(tmp_path):
    program = elf(cuda(fatbin("sm_80", binary=b"compressed......")))
    needs = needs_of(write(tmp_path / "program", program))
    assert "cuda_min" not in dict(needs.terms)
    assert "which CUDA" in needs.unknown[0]


def test_a_program_that_only_calls_cublas(terms):
    found = terms(needed=["libcublas.so.13"])
    assert found == {"gpu_cap": "compute_75", "cuda_min": "13.0", "cpu_arch": "x86_64"}


@pytest.mark.parametrize(
    "sources, expected",
    [
        (["gfx90a:xnack+ gfx942"], "gfx90a|gfx942"),
        (["gfx90a gfx942", "gfx942 gfx1100"], "gfx942"),
        (["gfx12-generic"], "gfx1200|gfx1201"),
    ],
)
def test_hip(terms, sources, expected):
    assert terms({".hip_fatbin": b"".join(map(bundle, sources))})["gpu_cap"] == expected


def test_compressed_hip_gives_only_the_vendor(terms):
    found = terms({".hip_fatbin": struct.pack("<4sHHQ", b"CCOB", 3, 1, 16)})
    assert found == {"gpu_vendor": "amd", "cpu_arch": "x86_64"}


@pytest.mark.parametrize(
    "versions, expected",
    [
        (["GLIBC_2.9", "GLIBC_2.34", "GLIBCXX_3.4.30"], "2.34"),
        (["GLIBC_2.2.5"], "2.17"),
        (["GLIBC_2.34", "GLIBC_ABI_DT_RELR"], "2.36"),
    ],
)
def test_glibc(terms, versions, expected):
    assert terms(versions=versions)["glibc_min"] == expected


def test_the_cpu(terms):
    note = {".note.gnu.property": struct.pack("<III", 0xC0008002, 4, 0b111)}
    assert terms(note) == {"cpu_arch": "x86_64_v3"}
    assert terms(machine=183) == {"cpu_arch": "aarch64"}


@pytest.mark.parametrize("kind, expected", [("rpath", "2.38"), ("runpath", "2.30")])
def test_only_an_rpath_reaches_the_libraries_libraries(terms, tmp_path, kind, expected):
    library = elf(cuda(fatbin("sm_90")), needed=["libb.so"], versions=["GLIBC_2.30"])
    write(tmp_path / "lib/liba.so", library)
    write(tmp_path / "lib/libb.so", elf(needed=["liba.so"], versions=["GLIBC_2.38"]))
    found = terms(needed=["liba.so"], **{kind: "/missing:$ORIGIN/lib"})
    assert found["gpu_cap"] == "sm_90"
    assert found["glibc_min"] == expected


def test_the_systems_libraries_are_not_read(terms):
    folders = "/usr/lib64:/lib/x86_64-linux-gnu:/lib/aarch64-linux-gnu"
    assert terms(needed=["libm.so.6"], rpath=folders) == {"cpu_arch": "x86_64"}


def test_what_is_a_program(tmp_path):
    assert is_a_program(write(tmp_path / "program", elf()))
    assert not is_a_program(write(tmp_path / "job.sh", b"#!/bin/sh\n"))
    for path in (str(tmp_path), str(tmp_path / "missing"), "", "a\0b", "x" * 5000):
        assert not is_a_program(path)
