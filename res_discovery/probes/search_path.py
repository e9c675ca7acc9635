"""The search path is the list of folders in which the probes look for programs."""

from ..system.hints import Optional
from . import Host, Settings


def find_program(host: Host, settings: Settings, name: str) -> Optional[str]:
    """Find a program that is to be run, on `PATH` and then on the search path."""
    from ..system.programs import program_folders

    if "/" in name:
        return name
    return host.which(name, program_folders(settings.search_path))
