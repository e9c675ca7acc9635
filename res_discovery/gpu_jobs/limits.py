"""The launch hook runs under the job's own limits, and if it dies PBS starts the task all the same.
So a job could slip its fence by asking for very little."""

from ..model.values import MIB, SIZE, parse, to_text
from ..system.errors import JobError
from ..system.hints import Any, Dict, List

_LEAST_MEMORY = 256 * MIB
_LEAST_FILE = MIB
_LEAST_CPU_SECONDS = 5


def require_room_for_the_hook(job: Any, terms_here: List[str]) -> None:
    asked: Dict[str, Any] = {
        name: getattr(job.Resource_List, name, None)
        for name in ("file", "pvmem", "vmem", "cput", "pcput")
    }
    # PBS writes the job's variables to a file for the hook, and the hook writes them back.
    extra = 8 * len(str(getattr(job, "Variable_List", ""))) // MIB * MIB
    floors = {
        "file": _LEAST_FILE + extra,
        **dict.fromkeys(("pvmem", "vmem"), _LEAST_MEMORY + 8 * extra),
    }
    sizes = {name: _bytes(asked[name]) for name in floors if asked[name] is not None}
    of_chunks = [_bytes(term[5:]) for term in terms_here if term.startswith("vmem=")]
    sizes.update({"vmem": sum(of_chunks)} if any(of_chunks) else {})
    for name, size in sizes.items():
        if size < floors[name] and (size or name == "file"):
            least = to_text(SIZE, floors[name])
            raise JobError(f"on a host with GPUs, {name} must be at least {least}")
    for name in ("cput", "pcput"):
        if asked[name] is not None and 0 < int(asked[name]) < _LEAST_CPU_SECONDS:
            raise JobError(f"on a host with GPUs, {name} must be at least {_LEAST_CPU_SECONDS} s")


def _bytes(size: Any) -> int:
    try:
        return int(str(parse(SIZE, str(size))))
    except ValueError:  # It is past all limits.
        return 2**63
