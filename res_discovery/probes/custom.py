"""A custom resource is one that the site defines in the config. Each is a probe of its own."""

from ..model.resources import CUSTOM
from ..model.values import BOOLEAN, STRING, parse
from ..system.errors import ProbeError
from ..system.hints import TYPE_CHECKING, Any, Dict, List, Optional
from ..system.text import decode_saved
from . import Finding, Host, Probe, Resource, Settings, measures
from .search_path import find_program

if TYPE_CHECKING:
    from ..config.custom import Source


def probes_for(settings: Settings) -> Dict[str, Probe]:
    return {CUSTOM + name: _probe(CUSTOM + name, way) for name, way in settings.custom.items()}


def _probe(name: str, source: "Source") -> Probe:
    def discover(host: Host, settings: Settings) -> Finding:
        return _discover(name, source, host, settings)

    return Probe(name, discover, [Resource(name, source.kind)])


def _discover(name: str, source: "Source", host: Host, settings: Settings) -> Finding:
    if source.rules:  # They are applied once the other probes have answered.
        return Finding(measures=measures.take(host, source.rules.inputs))
    if source.way == "exists":
        return Finding({name: host.exists(source.path)})
    if source.way == "hostname":
        return _parsed(name, source.kind, "the host's name", source.found or "")
    if source.way == "file":
        return _parsed(name, source.kind, source.path, _file_text(host, source.path))
    if source.way == "command":
        answer = host.ask(name, lambda: _run(host, settings, source.command))
        text = _command_text(source, *answer) if answer else None
        return _parsed(name, source.kind, source.command[0], text)
    return Finding({name: _of_storage(name, source, host)})


def _parsed(name: str, kind: str, origin: str, text: Optional[str]) -> Finding:
    if text is None:
        return Finding(remark=f"{origin} is not on this host")
    if not text:
        return Finding()
    try:
        return Finding({name: parse(kind, text)})
    except ValueError as error:
        raise ProbeError(f"{origin}: {error}") from None


def _file_text(host: Host, path: str) -> Optional[str]:
    data = host.read_bytes(path)
    if data is None and host.exists(path):
        raise ProbeError(f"cannot read {path}")
    if data is None:
        return None
    # Decoding imports `json`, which would make a steady run a fifth slower.
    text: str = host.remember("text of " + path, data, lambda: decode_saved(data).strip())
    return text


def _of_storage(name: str, source: "Source", host: Host) -> Any:
    from . import storage

    def look() -> Any:
        if source.way == "mounted":
            return storage.mounted(host, source.path, source.read_only)
        if source.way == "capacity":
            return storage.capacity(host, source.path)
        return storage.disk_type(host, source.path)

    value = host.deduce(name, look)
    if source.kind == STRING:
        return next(iter(value), None)
    return value


def _run(host: Host, settings: Settings, argv: List[str]) -> Optional[List[Any]]:
    program = find_program(host, settings, argv[0])
    if not program or not host.exists(program):
        return None
    return list(host.run([program, *argv[1:]]))


def _command_text(source: "Source", status: int, printed: str, errors: str) -> str:
    if source.kind == BOOLEAN and not printed.strip() and status in (0, 1):
        return str(status == 0)  # A test such as `grep -q` answers with its status.
    if status:
        raise ProbeError(f"{source.command[0]} exited with status {status}: {errors[:200]}")
    return printed.strip()
