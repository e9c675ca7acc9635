"""A custom resource is one that the site defines in the config. Each is a probe of its own."""

from ..model.resources import CUSTOM
from ..model.values import BOOLEAN, STRING, Value, parse
from ..system.errors import ProbeError
from ..system.hints import TYPE_CHECKING, Dict, Optional
from ..system.text import decode_saved
from . import Finding, Host, Probe, Resource, Settings, find_program, measures

if TYPE_CHECKING:
    from ..config.custom import Source
    from ..system.programs import Output


def probes_for(settings: Settings) -> Dict[str, Probe]:
    probes = [_probe(CUSTOM + name, source) for name, source in settings.custom.items()]
    return {probe.name: probe for probe in probes}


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
        text = _command_text(name, source, host, settings)
        return _parsed(name, source.kind, source.command[0], text)
    return Finding({name: _of_storage(name, source, host)})


def _parsed(name: str, kind: str, origin: str, text: Optional[str]) -> Finding:
    """Parse the text that `origin` gave. It is None if `origin` is missing."""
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
    return host.remember("text of " + path, data, lambda: decode_saved(data).strip())


def _of_storage(name: str, source: "Source", host: Host) -> Value:
    from . import storage

    def look() -> Value:
        if source.way == "mounted":
            return storage.mounted(host, source.path, source.read_only)
        if source.way == "capacity":
            return storage.capacity(host, source.path)
        return storage.disk_type(host, source.path)

    value = host.deduce(name, look)
    if source.kind == STRING and isinstance(value, list):  # It takes the most exact disk type.
        return value[0] if value else None
    return value


def _command_text(name: str, source: "Source", host: Host, settings: Settings) -> Optional[str]:
    def run() -> "Optional[Output]":
        program = find_program(host, settings, source.command[0])
        if not program or not host.exists(program):
            return None
        return host.run([program, *source.command[1:]])

    output = host.ask(name, run)
    if not output:
        return None
    status, printed, errors = output  # A capture gives these as a list.
    if source.kind == BOOLEAN and not printed.strip() and status in (0, 1):
        return str(status == 0)  # A test such as `grep -q` answers with its status.
    if status:
        raise ProbeError(f"{source.command[0]} exited with status {status}: {errors[:200]}")
    return printed.strip()
