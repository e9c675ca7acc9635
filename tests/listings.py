"""Text in the form of `pbsnodes -av`."""

from res_discovery.model import minimums
from res_discovery.model.values import MIB
from res_discovery.probes.gpu.naming import answers

CPU = {
    "ncpus": 64,
    "mem": "263739000kb",
    "cpu_model": "amd_epyc_7543",
    "cpu_arch": "zen3,zen2,zen,x86_64_v3,x86_64_v2,x86_64",
    "cpu_flag": ",".join(["avx2", "fma", "sse4_1", *(f"flag_{n}" for n in range(150))]),
    "os": "rocky9,rocky9.4,el9",
    "singularity": "True",
    "infiniband_speed": 200000,
    "gpu_count": 0,
    "gpu_cap": "None",
    "gpu_mem": "0b",
    "discovery_errors": "None",
}


def with_gpus(target=80, mib=40960, count=4, **more):
    return {
        **CPU,
        **{"gpu_count": count, "ngpus": count, "gpu_model": "a100_sxm4_40gb,a100"},
        **{"gpu_cap": ",".join(answers([target])), "gpu_driver": "550.54.15"},
        **{"gpu_mem": f"{mib}mb", "gpu_mem_min": ",".join(minimums.gpu_memories(mib * MIB))},
        **{"cuda_version": "12.10", "cuda_min": ",".join(minimums.cuda_versions("12.10"))},
        **more,
    }


def vnode(name, values, state="free"):
    host = name.split("[")[0]
    available = {"arch": "linux", "host": host, "vnode": name, **values}
    lines = [f"Mom = {host}.example.org", "Port = 15002", "ntype = PBS", f"state = {state}"]
    lines += [f"resources_available.{key} = {value}" for key, value in available.items()]
    lines += [f"resources_assigned.{key} = 0" for key in ("hbmem", "mem", "ncpus", "ngpus", "vmem")]
    lines += ["resv_enable = True", "sharing = default_shared", "license = l"]
    return "".join([name + "\n", *(f"     {line}\n" for line in lines), "\n"])
