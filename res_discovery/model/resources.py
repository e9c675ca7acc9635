"""The catalogue: every resource, its type, the probe that finds it, and what it means."""

from ..base.hints import NamedTuple
from .values import ARRAY, BOOLEAN, FLOAT, LONG, SIZE, STRING


class Resource(NamedTuple):
    name: str
    kind: str
    probe: str
    meaning: str
    flag: str = "h"
    # Its name in the catalogue, whatever the site calls it. Empty for a site's own resource.
    origin: str = ""
    # A site may have been using the name of a resource that came after release 1.0.0.
    is_new: bool = False


ERRORS = "discovery_errors"

# Probes run in this order, so the slow one is last.
CATALOGUE = {
    resource.name: resource._replace(origin=resource.name)
    for resource in (
        Resource("cgroups", ARRAY, "cgroups", "usable cgroup controllers, then v1 or v2"),
        Resource("cpu_flag", ARRAY, "cpu", "flags that every core has"),
        Resource("cpu_vendor", STRING, "cpu", "the CPU's maker"),
        Resource("cpu_arch", ARRAY, "cpu", "the microarchitecture, then its ancestors"),
        Resource("cpu_model", STRING, "cpu_model", "the CPU's model"),
        Resource("os", ARRAY, "os", "distribution and version"),
        Resource("osfamily", ARRAY, "os", "distribution, then its family"),
        Resource("os_kernel", STRING, "os", "the kernel's release"),
        Resource("glibc_min", ARRAY, "os", "each glibc version up to the host's"),
        Resource("singularity", BOOLEAN, "singularity", "Singularity or Apptainer is installed"),
        Resource("container_runtime", ARRAY, "singularity", "installed container runtimes"),
        Resource("spec", FLOAT, "spec", "the site's speed rating"),
        Resource("spec_min", ARRAY, "spec", "each whole rating up to the host's"),
        Resource("pbs_server", STRING, "pbs_server", "the host's PBS server"),
        Resource("ethernet_speed", LONG, "network", "fastest Ethernet link, in Mb/s"),
        Resource("infiniband_speed", LONG, "network", "fastest InfiniBand link, in Mb/s"),
        Resource("interconnect", ARRAY, "network", "fabrics, and each standard rate reached"),
        Resource("gpu_cap", ARRAY, "gpu", "compiler targets that every GPU can run"),
        Resource("gpu_mem", SIZE, "gpu", "memory of the smallest GPU"),
        Resource("gpu_mem_min", ARRAY, "gpu", "each whole GiB up to the smallest GPU's"),
        Resource("gpu_vendor", STRING, "gpu", "the GPUs' maker"),
        Resource("gpu_model", ARRAY, "gpu", "the GPUs' full and short name"),
        Resource("gpu_count", LONG, "gpu", "usable GPUs, slices and partitions"),
        Resource("gpu_driver", STRING, "gpu", "the GPU driver's version"),
        Resource("cuda_version", STRING, "gpu", "newest CUDA that the driver supports"),
        Resource("cuda_min", ARRAY, "gpu", "each CUDA version up to the driver's"),
        Resource(ERRORS, ARRAY, "", "probes that failed in the last run"),
    )
}

# Published only with `gpu.set_ngpus`. Jobs use it up, so its flags differ.
NGPUS = Resource("ngpus", LONG, "gpu", "GPUs that jobs can be given", flag="nh", origin="ngpus")

# For a whole job, with the job hooks. Flag m lets the execution hosts see the request.
JOB_RESOURCES = {
    "gpu_cmode": Resource("gpu_cmode", STRING, "", "compute mode of the job's GPUs", flag="m"),
    "gpu_mps": Resource("gpu_mps", BOOLEAN, "", "an MPS daemon for the job", flag="m"),
}
# With NVML's numbers for them.
COMPUTE_MODES = {"shared": 0, "exclusive": 3, "prohibited": 2}

# These stay whole where a site has defined them as plain strings; other arrays give one element.
WHOLE_AS_STRING = ("cgroups", "cpu_flag")

CGROUP_CONTROLLERS = ("cpuacct", "cpuset", "memory", "memsw", "devices", "hugetlb", "pids")
