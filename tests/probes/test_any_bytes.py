"""Whatever a probe reads, the hook accepts and PBS gets only safe, non-empty values."""

import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from res_discovery.hook import one_run
from res_discovery.host.captured import CapturedHost
from res_discovery.system.programs import Output

from ..support import write_tree

KFD = "sys/class/kfd/kfd/topology/nodes/1/"
PORT = "sys/class/infiniband/mlx5_0/ports/1/"
PCI = "sys/bus/pci/devices/0000:1a:00.0/"
# A @ marks where the bytes go, so that they reach past each parser's first check.
TEMPLATES = {
    "proc/cpuinfo": b"vendor_id : @\nmodel name : @\nflags : a @\nCPU implementer : @\n",
    "proc/self/mountinfo": b"1 1 0:1 / /@ rw - cgroup cgroup rw,memory,@\n",
    "proc/sys/kernel/osrelease": b"@",
    "etc/os-release": b"ID=@\nVERSION_ID=@\nID_LIKE=@\n",
    "etc/pbs.conf": b"PBS_SERVER=@",
    "etc/site": b"@",
    "sys/class/net/eth0/device/x": b"",
    "sys/class/net/eth0/type": b"1",
    "sys/class/net/eth0/operstate": b"up",
    "sys/class/net/eth0/speed": b"@",
    PORT + "state": b"4: ACTIVE",
    PORT + "link_layer": b"InfiniBand",
    PORT + "rate": b"@ Gb/sec",
    KFD + "properties": b"simd_count 1\ngfx_target_version @\nlocal_mem_size @\nlocation_id @\n",
    "sys/class/drm/renderDNone/device/product_name": b"@",
    "sys/module/amdgpu/version": b"@",
    PCI + "class": b"0x030200",
    PCI + "vendor": b"0x10de",
    PCI + "device": b"@",
    "output": b"00000000:1A:00.0, @, @, @, @, @\nCUDA Version : @\n",
}
KINDS = ("string", "string_array", "long", "float", "size", "boolean")
noise = st.binary(max_size=30) | st.sampled_from(
    [
        b"",
        b"\n",
        b"9" * 18,
        b"9" * 5000,
        b"-1",
        b"1e999",
        b"nan",
        b"'",
        b",",
        b"\x00",
        b"99.9",
        b"\xc2\xb2",
    ]
)


class NoisyHost(CapturedHost):
    live = True

    def ask(self, question, answer):
        return answer() if question == "nvidia" or question.startswith("custom") else None

    def which(self, program, folders):
        return "/output"

    def run(self, argv):
        return Output(0, self.read("/output"), "")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.fixed_dictionaries({path: st.tuples(noise, st.booleans()) for path in TEMPLATES}))
def test_any_bytes(mom, tmp_path, monkeypatch, contents):
    files = {
        path: data if whole else TEMPLATES[path].replace(b"@", data)
        for path, (data, whole) in contents.items()
    }
    root = write_tree(tmp_path / "root", files)
    monkeypatch.setattr(one_run, "Host", lambda *_: NoisyHost(str(root)))
    custom = {f"file_{kind}": {"type": kind, "file": "/etc/site"} for kind in KINDS}
    custom["command"] = {"type": "string", "command": ["x"]}
    mom.define(**{name: source["type"] for name, source in custom.items()})
    mom.configure(custom=custom, gpu={"nvml_library": "missing.so"})

    done = mom.run("EXECHOST_STARTUP")
    assert {"discovery_errors", *custom} <= set(done.values)
    for value in done.values.values():
        if isinstance(value, str):
            assert re.fullmatch(r"[\w.-]+(,[\w.-]+)*", value, re.ASCII) and len(value) <= 8000
        else:
            assert abs(value) < 2**63
    for line in done.log:
        assert re.fullmatch("[ -~]+", line)
        assert not re.search(r"failed: \w+Error", line)
