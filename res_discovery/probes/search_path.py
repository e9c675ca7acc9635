"""Where the probes look for programs."""

from ..base.hints import List, Optional
from ..host.live import Host
from ..model.key import Key, Options

SEARCH_PATH: Key[List[str]] = Key(
    "search_path",
    lambda field: [folder.absolute_path() for folder in field.items()],
    default=["/usr/local/bin", "/usr/bin", "/bin"],
)


def find_program(host: Host, settings: Options, name: str) -> Optional[str]:
    """One that is to be run, so `PATH` counts too."""
    from ..host.programs import program_folders

    return name if "/" in name else host.which(name, program_folders(settings[SEARCH_PATH]))
