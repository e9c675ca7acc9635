"""The search path is the list of folders in which the probes look for programs."""

from ..host.live import Host
from ..model.key import Key, Options
from ..system.hints import TYPE_CHECKING, List, Optional

if TYPE_CHECKING:
    from ..model.field import Field


def _folders(field: "Field") -> List[str]:
    """Takes a list, or one text with colons, as `PATH` is written."""
    folders = []
    for item in field.items():
        for folder in filter(None, item.text().split(":")):
            if not folder.startswith("/"):
                raise item.expected("an absolute path")
            folders.append(folder)
    return folders


SEARCH_PATH: Key[List[str]] = Key(
    "search_path", _folders, default=["/usr/local/bin", "/usr/bin", "/bin"]
)


def find_program(host: Host, settings: Options, name: str) -> Optional[str]:
    """Finds a program that is to be run, on `PATH` and then on the search path."""
    from ..system.programs import program_folders

    return name if "/" in name else host.which(name, program_folders(settings[SEARCH_PATH]))
