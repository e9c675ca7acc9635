"""Holds the reader against NVIDIA's own, over programs from the real compiler."""

import re
import shutil
import subprocess

import pytest

from res_discovery.admin.program import needs_of
from res_discovery.admin.program.files import read_file
from res_discovery.admin.program.reader import Budget

pytestmark = pytest.mark.skipif(
    not (shutil.which("nvcc") and shutil.which("cuobjdump")), reason="needs nvcc and cuobjdump"
)
SOURCE = "__global__ void k(int *p) { *p = 1; }\nint main() { k<<<1, 1>>>(0); }\n"


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    "options, expected",
    [
        ("-arch=sm_80", "compute_80"),
        ("-gencode arch=compute_80,code=sm_86", "sm_86"),
        ("-gencode arch=compute_80,code=compute_80", "compute_80"),
        ("-gencode arch=compute_75,code=sm_75 -arch=sm_90", "sm_75|compute_90"),
        ("-gencode arch=compute_90a,code=[sm_90a,compute_90a]", "sm_90a"),
        ("-gencode arch=compute_100f,code=[sm_100f,compute_100f]", "sm_100f"),
        ("-arch=sm_80 -rdc=true", "compute_80"),
        ("-gencode arch=compute_80,code=sm_80 -rdc=true", "sm_80"),
        ("-arch=sm_89 -Xfatbin -compress-all", "compute_89"),
    ],
)
def test_a_real_program(tmp_path, options, expected):
    if "100f" in options and "compute_103" not in output_of("nvcc", "--list-gpu-arch"):
        pytest.skip("needs CUDA 12.9")
    source = tmp_path / "program.cu"
    source.write_text(SOURCE)
    program = str(tmp_path / "program")
    output_of("nvcc", str(source), "-o", program, *options.split())

    file = read_file(program, Budget(), with_kernels=True)
    binaries = [target for fatbin in file.fatbins for target in fatbin.binaries]
    ptx = [target for fatbin in file.fatbins + file.relocatable for target in fatbin.ptx]
    for targets, listing in ((binaries, ["-lelf"]), (ptx, ["-lptx", "-all"])):
        # cuobjdump prints sm_100 for sm_100f.
        listed = re.findall(r"sm_(\d+a?)f?\.", output_of("cuobjdump", *listing, program))
        assert sorted(target.partition("_")[2].rstrip("f") for target in targets) == sorted(listed)
    assert dict(needs_of(program).terms)["gpu_cap"] == expected
