"""A custom resource is one that the site defines in the config, with the source of its value."""

from ..model.values import BOOLEAN, STRING, parse
from ..system.errors import ProbeError
from ..system.hints import TYPE_CHECKING, Any, Dict, List, Optional
from ..system.text import decode_saved
from . import Finding, Host, Key, Options, Probe, health
from .search_path import SEARCH_PATH, find_program

if TYPE_CHECKING:
    from ..model.field import Field

# Each resource is a probe of its own, named with this.
CUSTOM_PREFIX = "custom."
OF_STORAGE = ("mounted", "capacity", "disk_type")

Sources = Dict[str, Dict[str, Any]]


def discover(host: Host, settings: Options, name: str) -> Finding:
    source = settings[SOURCES][name]
    if "rules" in source:  # The runner applies them, once the other probes have answered.
        return Finding(facts=health.measured(host, source["inputs"]))
    if "exists" in source:
        return Finding({name: host.exists(source["exists"])})
    if source.keys() & OF_STORAGE:
        return Finding({name: _of_storage(host, name, source)})
    if "hostname" in source:
        origin, text = "the host's name", source.get("found", "")
    elif "file" in source:
        origin, text = source["file"], _file_text(host, source["file"])
    else:
        origin = source["command"][0]
        answer = host.ask(CUSTOM_PREFIX + name, lambda: _run(host, settings, source["command"]))
        text = _command_text(origin, source["type"], *answer) if answer else None
    if not text:
        return Finding(remark=f"{origin} is not on this host" if text is None else "")
    try:
        return Finding({name: parse(source["type"], text)})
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


def _of_storage(host: Host, name: str, source: Dict[str, Any]) -> Any:
    from . import storage

    (kind,) = source.keys() & OF_STORAGE
    look, more = getattr(storage, kind), {"read_only": True} if "read_only" in source else {}
    value = host.deduce(CUSTOM_PREFIX + name, lambda: look(host, source[kind], **more))
    return next(iter(value), None) if source["type"] == STRING else value


def _run(host: Host, settings: Options, argv: List[str]) -> Optional[List[Any]]:
    program = find_program(host, settings, argv[0])
    return list(host.run([program, *argv[1:]])) if program and host.exists(program) else None


def _command_text(program: str, kind: str, status: int, printed: str, errors: str) -> str:
    if kind == BOOLEAN and not printed.strip() and status in (0, 1):
        return str(status == 0)  # A test such as `grep -q` answers with its status.
    if status:
        raise ProbeError(f"{program} exited with status {status}: {errors[:200]}")
    return printed.strip()


def _read(field: "Field") -> Sources:
    from . import custom_config

    return custom_config.sources(field)


def _excerpt(field: "Field", host: str) -> Sources:
    from . import custom_config

    return custom_config.excerpt(field, host)


def _for_host(sources: Sources, host: str) -> Sources:
    from . import custom_config

    return {name: custom_config.for_host(source, host) for name, source in sources.items()}


SOURCES: Key[Sources] = Key("custom", _read, {}, captured=_excerpt, for_host=_for_host)

PROBE = Probe("custom", discover, resources=[], keys=[SOURCES, SEARCH_PATH])
