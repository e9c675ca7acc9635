"""A site's own resource: whether a path exists, what a file says, or what a command prints."""

from ..base.errors import ProbeError
from ..base.hints import Any, List, Optional
from ..discovery.settings import Settings
from ..host.live import Host
from ..host.output import Output
from ..model.values import BOOLEAN, parse
from . import Finding


def discover(host: Host, settings: Settings, name: str) -> Finding:
    source = settings.custom[name]
    if "exists" in source:
        return Finding({name: host.exists(source["exists"])})
    if "file" in source:
        origin, text = source["file"], host.read(source["file"])
        if text is None and host.exists(origin):
            raise ProbeError(f"cannot read {origin}")
    else:
        origin = source["command"][0]
        answer = host.ask(f"custom.{name}", lambda: _run(host, settings, source["command"]))
        text = answer and _command_text(Output(*answer), origin, source["type"])
    if not text:
        return Finding(remark=f"{origin} is not on this host" if text is None else "")
    try:
        return Finding({name: parse(source["type"], text)})
    except ValueError as error:
        raise ProbeError(f"{origin}: {error}") from None


def _run(host: Host, settings: Settings, argv: List[str]) -> Optional[List[Any]]:
    from ..host.programs import program_folders

    program = (
        argv[0] if "/" in argv[0] else host.which(argv[0], program_folders(settings.search_path))
    )
    return list(host.run([program, *argv[1:]])) if program and host.exists(program) else None


def _command_text(output: Output, program: str, kind: str) -> str:
    text = output.text.strip()
    if kind == BOOLEAN and not text and output.status in (0, 1):
        return str(output.status == 0)  # A test such as `grep -q` answers with its status.
    if output.status:
        raise ProbeError(f"{program} exited with status {output.status}: {output.errors[:200]}")
    return text
