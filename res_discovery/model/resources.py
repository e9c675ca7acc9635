"""A resource is a named, typed value that PBS keeps for a vnode or a job.

Inside the project a resource goes by its id, which no config changes: `gpu_model`, `custom.rack`
or `pool.nt4`. PBS knows it by its name, which a site can choose. `Names` translates.
"""

from ..system.hints import (
    Any,
    Callable,
    Dict,
    Iterable,
    NamedTuple,
    Optional,
    Sequence,
    Tuple,
    TypeVar,
)
from .values import ARRAY, BOOLEAN, FLOAT, LONG, SIZE, STRING, Value

T = TypeVar("T")
# The ids of the site's own resources start with these.
CUSTOM, POOL = "custom.", "pool."
ERRORS, NGPUS = "discovery_errors", "ngpus"
# It has, packed into one string, the values that `publish` leaves out.
FACTS = "discovery_facts"
MEMORY, CPUS, ROCE_PORTS = "mem", "cpus", "roce_ports"


class Resource(NamedTuple):
    name: str
    kind: str
    probe: str = ""
    meaning: str = ""
    flag: str = "h"
    id: str = ""
    # A site may have been using the name of a resource that came after release 1.0.0.
    is_new: bool = False
    # The id of the resource that it is made from, also when that one is overridden, and how.
    follows: Optional[Tuple[str, Callable[[Any], Value]]] = None
    # Whether it says where a host is. Its last value stays, as PBS would group hosts by "None".
    is_place: bool = False
    # For one that the site's rules make: all that they can give, and whether they read only GPUs.
    rule_words: Optional[Tuple[str, ...]] = None
    rules_read_gpus: bool = False

    def is_sites_own(self) -> bool:
        """Say whether the config defines it, under `custom` or `gpu.pools`."""
        return self.id.startswith((CUSTOM, POOL))


class ByName(Dict[str, T]):
    """A dict whose keys are names of resources, in which PBS ignores case. It lowers them."""

    def __init__(self, entries: "Optional[Dict[str, T]]" = None) -> None:
        super().__init__({name.lower(): value for name, value in (entries or {}).items()})

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def __getitem__(self, name: str) -> "T":
        return super().__getitem__(name.lower())

    def __setitem__(self, name: str, value: "T") -> None:
        super().__setitem__(name.lower(), value)

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)


class Names:
    """Every resource that one config knows of, published or not."""

    def __init__(self, named: Iterable[Resource], nameless: Sequence[Resource]) -> None:
        """A nameless one never reaches PBS, as the site has its name. A condition can read it."""
        self.by_name = {resource.name: resource for resource in named}
        self.by_id = {resource.id: resource for resource in (*self.by_name.values(), *nameless)}

    def name_of(self, resource_id: str) -> str:
        """Return the name that PBS knows a resource by, or an empty text if it has none."""
        resource = self.by_id.get(resource_id)
        if resource and self.by_name.get(resource.name) is resource:
            return resource.name
        return ""

    def named(self, by_id: "Dict[str, T]") -> "Dict[str, T]":
        """Return the same entries under the names that the config has for those ids."""
        return {self.by_id[resource_id].name: value for resource_id, value in by_id.items()}


# A condition can name these too. They are measured only then, and are never published.
MEASURED = {
    MEMORY: Resource(MEMORY, SIZE, id=MEMORY),
    CPUS: Resource(CPUS, LONG, id=CPUS),
    ROCE_PORTS: Resource(ROCE_PORTS, LONG, id=ROCE_PORTS),
}
# After `install --wait`, each host says here which script and config it has last run. Flag i hides
# it from users.
STAMP = Resource("discovery_stamp", STRING, "", "the script and config last run", flag="hi")

# The server's hook lists here the requests that a vnode satisfies, and that no value could express.
MATCH = Resource("discovery_match", ARRAY, "", "the expressions that the vnode satisfies")

# A host sets this when its cards change, and the server's hook unsets it. PBS saves a vnode at once
# only if it gets a resource that it has not had, and a restart would bring the old cards back.
UNSAVED = Resource("discovery_unsaved", BOOLEAN, "", "has PBS save the vnode", flag="hi")

# On the server: which hook and config are installed, then the names that older ones must leave
# alone. A host that was down learns from it that its own hook is out of date.
INSTALLATION = Resource("discovery_install", STRING, "", "the installed hook and config", flag="r")
# On the server: the site's names and words, for the commands of users, who cannot read the config.
OUTLINE = Resource("discovery_names", STRING, "", "the site's names and words", flag="r")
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
