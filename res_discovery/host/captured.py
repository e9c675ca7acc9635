"""Replays a capture, which is a folder with a copy of what the probes read on a machine."""

import json
import os
import re
from typing import Any, Callable, Dict, List, Optional

from ..system.errors import DriverError, ProbeError, ProbeTimeout
from ..system.text import system_path
from .capture_format import answer_path, failure_question, link_question
from .live import Host

_LINK_LIMIT = 40


class CapturedHost(Host):
    live = False

    def __init__(self, root: str) -> None:
        super().__init__()
        self.root = os.fsencode(os.path.realpath(root))

    def locate(self, path: str) -> bytes:
        """Follow links as if the tree were the root, so that none can lead out of it."""
        resolved: List[bytes] = []
        pending = system_path(path).split(b"/")
        links_followed = 0
        while pending:
            step = pending.pop(0)
            here = os.path.join(self.root, *resolved, step)
            if step == b"..":
                del resolved[-1:]
            elif step in (b"", b"."):
                continue
            elif b"\0" not in step and os.path.islink(here):
                links_followed += 1
                if links_followed > _LINK_LIMIT:
                    return b""  # The links form a loop, and no file has this path.
                target = os.readlink(here)
                if target.startswith(b"/"):
                    resolved = []
                pending = target.split(b"/") + pending
            else:
                resolved.append(step)
        return os.path.join(self.root, *resolved)

    def link_name(self, path: str) -> Optional[str]:
        """Return what the tree's own link says, or else the answer that `capture` stored."""
        name: Optional[str] = super().link_name(path) or self._stored(link_question(path))
        return name

    def begin(self, probe: str) -> None:
        self._stored(failure_question(probe))

    def has_answer(self, question: str) -> bool:
        return self.exists(answer_path(question))

    def ask(self, question: str, answer: Callable[[], Any]) -> Any:
        return self._stored(question)

    def _stored(self, question: str) -> Any:
        """Return the stored answer or None, or raise the stored error."""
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
    """Add the codes and faults that a capture of 1.0.0 or 1.1.0 holds only as text."""
    error = record.get("error", "")
    status = re.search(r"(NVML error|nvidia-smi exited with status) ([0-9]+)", error)
    if "no nvidia-smi" in error:
        record.setdefault("code", "no_library")
    elif status:
        prefix = "nvml_error_" if status[1] == "NVML error" else "smi_status_"
        record.setdefault("code", prefix + status[2])

    answer = record.get("answer")
    if answer and "faults" not in answer:
        answer["faults"] = []
        for problem in answer["problems"]:
            index = re.match("GPU ([0-9]+): ", problem)
            if index:
                answer["faults"].append(("gpu_missing", f"index_{index[1]}"))
            elif re.match(".*(Unable to determine|GPU is lost|GPU requires reset)", problem):
                answer["faults"].append(("gpu_missing", ""))
