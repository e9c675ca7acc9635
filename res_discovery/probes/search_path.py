"""The search path is the list of folders in which the probes look for programs."""

from ..base.hints import List, Optional
from ..host.live import Host
from ..model.key import Key, Options

SEARCH_PATH: Key[List[str]] = Key(
    "search_path",
    lambda field: [folder.absolute_path() for folder in field.items()],
    default=["/usr/local/bin", "/usr/bin", "/bin"],
)


def find_program(host: Host, settings: Options, name: str) -> Optional[str]:
    """Finds a program that is to be run, on `PATH` and then on the search path."""
    from ..host.programs import program_folders

    return name if "/" in name else host.which(name, program_folders(settings[SEARCH_PATH]))
