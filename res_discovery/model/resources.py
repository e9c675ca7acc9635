"""A resource is a named, typed value that PBS keeps for a vnode or a job."""

from ..system.hints import Any, Callable, NamedTuple, Optional, Tuple
from .values import BOOLEAN, FLOAT, LONG, STRING, Value


class Resource(NamedTuple):
    name: str
    kind: str
    probe: str = ""
    meaning: str = ""
    flag: str = "h"
    # Its name in the catalogue, whatever the site calls it. Empty for a site's own resource.
    origin: str = ""
    # A site may have been using the name of a resource that came after release 1.0.0.
    is_new: bool = False
    # The resource that it is made from, also when that one is overridden, and how.
    follows: Optional[Tuple[str, Callable[[Any], Value]]] = None
    # Whether it says where a host is. Its last value stays, as PBS would group hosts by "None".
    is_place: bool = False
    # For one that the site's rules make: all that they can give, and whether they read only GPUs.
    rule_words: Optional[Tuple[str, ...]] = None
    rules_read_gpus: bool = False


ERRORS = "discovery_errors"

# After `install --wait`, each host says here which script and config it has last run. Flag i hides
# it from users.
STAMP = Resource("discovery_stamp", STRING, "", "the script and config last run", flag="hi")

# On the server: which hook and config are installed, then the names that older ones must leave
# alone. A host that was down learns from it that its own hook is out of date.
INSTALLATION = Resource("discovery_install", STRING, "", "the installed hook and config", flag="r")
# The name of an installation that has the submit hook ends so.
WITH_SUBMIT_HOOK = ".submit"

# For a whole job, with the job hooks. Flag m lets the execution hosts see the request.
JOB_RESOURCES = {
    "gpu_cmode": Resource("gpu_cmode", STRING, "", "compute mode of the job's GPUs", flag="m"),
    "gpu_mps": Resource("gpu_mps", BOOLEAN, "", "an MPS daemon for the job", flag="m"),
}
# In a job's `resources_used`, with `gpu.usage`. Flag r keeps users from asking for them.
USAGE_RESOURCES = {
    name: Resource(name, kind, "", meaning, flag="r")
    for name, kind, meaning in (
        ("gpu_ids", STRING, "the job's GPUs on each host"),
        ("gpupercent", LONG, "mean use, added over its GPUs"),
        ("gpumemmaxpercent", LONG, "peak use of memory, added over its GPUs"),
        ("gpupowerusage", FLOAT, "energy in watt-hours"),
        ("gpu_use", STRING, "those three numbers on each host, for a job on several"),
        ("gpu_faults", STRING, "the faults of its GPUs on each host"),
    )
}
# The longest that the GPU hook lets the site's epilogue script run.
EPILOGUE_SECONDS = 3600
# The values of gpu_cmode, with NVML's number for each.
COMPUTE_MODES = {"shared": 0, "exclusive": 3, "prohibited": 2}

# These stay whole where a site has defined them as plain strings; other arrays give one element.
WHOLE_AS_STRING = ("cgroups", "cpu_flag")
