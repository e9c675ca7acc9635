"""A capture is a folder with a copy of what the probes read on a machine. This replays one."""

import json
import os
import re

from ..system.errors import DriverError, ProbeError, ProbeTimeout
from ..system.hints import Any, Callable, Dict, List, Optional
from ..system.text import system_path
from .live import Host

# What `capture` adds to the tree, beside the files that the probes read.
EXTRAS = "/res-discovery"
_LINK_LIMIT = 40


class CapturedHost(Host):
    live = False

    def __init__(self, root: str) -> None:
        super().__init__()
        self.root = os.fsencode(os.path.realpath(root))

    def locate(self, path: str) -> bytes:
        """Follows links as if the tree were the root, so that none can lead out of it."""
        resolved: List[bytes] = []
        pending, links = system_path(path).split(b"/"), 0
        while pending:
            step = pending.pop(0)
            here = os.path.join(self.root, *resolved, step)
            if step == b"..":
                del resolved[-1:]
            elif step in (b"", b"."):
                continue
            elif b"\0" not in step and os.path.islink(here):
                links += 1
                if links > _LINK_LIMIT:
                    return b""
                target = os.readlink(here)
                resolved = [] if target.startswith(b"/") else resolved
                pending = target.split(b"/") + pending
            else:
                resolved.append(step)
        return os.path.join(self.root, *resolved)

    def link_name(self, path: str) -> Optional[str]:
        name: Optional[str] = super().link_name(path) or self.ask(link_question(path), str)
        return name

    def begin(self, probe: str) -> None:
        self.ask(failure_question(probe), str)

    def has_answer(self, question: str) -> bool:
        return self.exists(answer_path(question))

    def ask(self, question: str, answer: Callable[[], Any]) -> Any:
        record = json.loads(self.read(answer_path(question)) or "{}")
        if question == "nvidia":
            _add_codes_to_old_record(record)
        if "code" in record:
            raise DriverError(record["code"], record["error"])
        if "timeout" in record:
            raise ProbeTimeout(record["timeout"])
        if "error" in record:
            raise ProbeError(record["error"])
        return record.get("answer")


def _add_codes_to_old_record(record: Dict[str, Any]) -> None:
    """Captures of 1.0.0 and 1.1.0 hold only the text of a driver's errors, so that is parsed."""
    error, answer = record.get("error", ""), record.get("answer")
    number = re.search(r"(NVML error|nvidia-smi exited with status) ([0-9]+)", error)
    if "no nvidia-smi" in error:
        record.setdefault("code", "no_library")
    elif number:
        prefix = "nvml_error_" if number[1] == "NVML error" else "smi_status_"
        record.setdefault("code", prefix + number[2])
    if answer and "faults" not in answer:
        loss = re.compile(r"GPU ([0-9]+): |.*(Unable to determine|GPU is lost|GPU requires reset)")
        lost = filter(None, map(loss.match, answer["problems"]))
        answer["faults"] = [("gpu_missing", f"index_{m[1]}" if m[1] else "") for m in lost]


def answer_path(question: str) -> str:
    return f"{EXTRAS}/answers/{question}.json"


def link_question(path: str) -> str:
    return "link" + path.replace("/", "_")


def failure_question(probe: str) -> str:
    return "failure." + probe
