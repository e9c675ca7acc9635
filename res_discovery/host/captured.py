"""A Host that reads a captured tree, and nothing of the live machine."""

import json
import os

from ..base.errors import ProbeError, ProbeTimeout
from ..base.hints import Any, Callable, List, Optional
from ..base.text import system_path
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
        if "timeout" in record:
            raise ProbeTimeout(record["timeout"])
        if "error" in record:
            raise ProbeError(record["error"])
        return record.get("answer")


def answer_path(question: str) -> str:
    return f"{EXTRAS}/answers/{question}.json"


def link_question(path: str) -> str:
    return "link" + path.replace("/", "_")


def failure_question(probe: str) -> str:
    return "failure." + probe
