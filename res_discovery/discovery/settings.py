"""The config as it applies to one host. It is plain data, so the hook keeps it between runs."""

from ..base.errors import ConfigError
from ..base.hints import Any, Callable, Dict, List, NamedTuple, Optional, Tuple
from ..model.minimums import DERIVED
from ..model.resources import CATALOGUE, NGPUS, Resource
from ..model.values import Value

CONFIG_LIMIT = 2**20
CUSTOM_PREFIX = "custom."


class Settings(NamedTuple):
    selected: bool = True
    log_only: bool = False
    timeout: float = 15
    refresh: float = 3600
    left_alone: List[str] = []
    single_value: List[str] = []
    overrides: Dict[str, Value] = {}
    spec: Optional[float] = None
    excluded_cgroups: List[str] = []
    os_aliases: Dict[str, str] = {"rhel7": "centos7"}
    search_path: List[str] = ["/usr/local/bin", "/usr/bin", "/bin"]
    cpu_flag_filter: List[str] = []
    gpu_exclude: List[str] = []
    nvml_library: Optional[str] = None
    set_ngpus: bool = False
    custom: Dict[str, Dict[str, Any]] = {}
    rename: Dict[str, str] = {}
    # New names of the catalogue that the site was using already.
    kept: List[str] = []

    def names(self) -> Dict[str, str]:
        """What the site calls each resource of the catalogue, if it has left us a name for it."""
        free = {name: name for name in (*CATALOGUE, NGPUS.name) if name not in self.kept}
        return {**free, **self.rename}

    def derived(self) -> Dict[str, Tuple[str, Callable[[Any], Value]]]:
        """For each resource that follows another: that one, and how."""
        names = self.names()
        return {names[name]: (names[source], how) for name, (source, how) in DERIVED.items()}

    def resources(self) -> Dict[str, Resource]:
        """What this host publishes, under the site's names."""
        names, known = self.names(), {}
        for resource in (*CATALOGUE.values(), *([NGPUS] if self.set_ngpus else [])):
            name = names.get(resource.name)
            if name:
                known[name] = resource if name == resource.name else resource._replace(name=name)
        for name, source in self.custom.items():
            known[name] = Resource(name, source["type"], CUSTOM_PREFIX + name, "set by the site")
        return {name: known[name] for name in known if name not in self.left_alone}


def read_config_file(path: str) -> bytes:
    """One byte past the limit is read, so that the parser can refuse the file."""
    try:
        with open(path, "rb") as file:
            return file.read(CONFIG_LIMIT + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
