"""What a Python environment needs."""

import pytest

from res_discovery.admin.program import is_a_program, needs_of
from res_discovery.system.errors import CommandError

from .builders import cuda, elf, environment, fatbin, write

PLAIN = [("glibc_min", "2.28"), ("cpu_arch", "x86_64")]


@pytest.mark.parametrize(
    "build, expected",
    [
        (
            {"targets": "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120", "cuda": "13.0"},
            [("gpu_cap", "sm_75|sm_80|sm_90|sm_100|sm_120"), ("cuda_min", "13.0")],
        ),
        (
            {"targets": "sm_70 sm_90 compute_90", "cuda": "12.6"},
            [("gpu_cap", "sm_70|compute_90"), ("cuda_min", "12.6")],
        ),
        ({"targets": "gfx90a gfx1100", "hip": "6.4.1"}, [("gpu_cap", "gfx90a|gfx1100")]),
        ({}, []),
    ],
)
def test_pytorch(tmp_path, build, expected):
    environment(tmp_path, **build)
    assert needs_of(str(tmp_path)).terms == expected + PLAIN


def test_its_python_stands_for_the_environment_and_is_read_too(tmp_path):
    environment(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    python.parent.mkdir()
    python.symlink_to(write(tmp_path / "python3.11", elf(versions=["GLIBC_2.35"])))
    needs = needs_of(str(python))
    assert ("glibc_min", "2.35") in needs.terms
    assert "PyTorch 2.9.0 has no CUDA" in needs.unknown[0]


def test_another_wheel_can_need_a_newer_glibc(tmp_path):
    packages = environment(tmp_path)
    write(packages / "other-1.dist-info/WHEEL", b"Tag: cp311-cp311-manylinux_2_34_x86_64\n")
    assert ("glibc_min", "2.34") in needs_of(str(tmp_path)).terms


def test_a_program_linked_to_pytorch_takes_its_list_and_not_its_fatbins(tmp_path):
    libraries = environment(tmp_path, "sm_80 sm_90", cuda="12.8") / "torch/lib"
    write(libraries / "libtorch_cuda.so", elf(cuda(fatbin("sm_89"), fatbin("sm_90a"))))
    program = elf(needed=["libtorch_cuda.so"], rpath=str(libraries))
    assert ("gpu_cap", "sm_80|sm_90") in needs_of(write(tmp_path / "program", program)).terms


def test_a_conda_environment_without_pytorch(tmp_path):
    (tmp_path / "conda-meta").mkdir()
    assert is_a_program(str(tmp_path))
    assert "no PyTorch" in needs_of(str(tmp_path)).unknown[0]


def test_a_gpu_build_with_no_list_is_refused(tmp_path):
    environment(tmp_path, cuda="12.8")
    with pytest.raises(CommandError, match="does not list the GPUs"):
        needs_of(str(tmp_path))
