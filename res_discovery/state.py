"""What the hook remembers about one host between runs. Losing it only costs a full run."""

import os
import time
import zlib

from .hints import Any, Dict, List, Optional, Tuple
from .report import Report
from .safe_files import load, private_folder, replace_file, save
from .text import safe

FORMAT = 1
SPARE_PARENT = "/run"
ABANDONED_DRAFT_SECONDS = 3600


class State:
    def __init__(self) -> None:
        self.release = ""
        # The config file, and the Settings that it gave for this host.
        self.config: Optional[bytes] = None
        self.settings: Tuple[Any, ...] = ()
        # When this changes, everything is published again.
        self.epoch: Tuple[Any, ...] = ()
        # For each vnode, the text last assigned to each resource.
        self.assigned: Dict[str, Dict[str, str]] = {}
        # What the MoM showed in place of what we had assigned.
        self.disputed: Dict[str, str] = {}
        self.logged_values: Dict[str, str] = {}
        self.logged_problems: List[str] = []
        self.log_only = False
        self.timeouts_in_a_row: Dict[str, int] = {}
        self.probe_memory: Dict[str, Tuple[Any, Any]] = {}


def refresh_slot(node: str, refresh: float) -> int:
    """Changes once in `refresh` seconds, at a moment that depends on the host's name."""
    # The multiplier scatters names that differ in one digit.
    phase = zlib.crc32(node.encode("utf-8", "replace")) * 2654435761 % 2**32 / 2**32
    return int(time.time() / refresh + phase)


class Store:
    """A host's folder under mom_priv. Where there can be none, nothing is kept."""

    def __init__(self, mom_priv: str, node: str) -> None:
        self.steps = ("res_discovery", "hosts", safe(node).lstrip(".") or "_")
        self.folder = private_folder(mom_priv, *self.steps)
        self.stored: object = None

    def lock_folder(self) -> str:
        if self.folder and os.access(self.folder, os.W_OK):
            return self.folder
        return private_folder(SPARE_PARENT, *self.steps)

    def load(self) -> State:
        state = State()
        self.stored = load(f"{self.folder}/state") if self.folder else None
        if isinstance(self.stored, dict) and self.stored.get("format") == FORMAT:
            vars(state).update((key, self.stored[key]) for key in vars(state) if key in self.stored)
        return state

    def save(self, state: State) -> bool:
        """Writes only what is new. Fields of `state` are replaced, never changed in place."""
        fields = dict(vars(state), format=FORMAT)
        if fields == self.stored or (self.folder and save(f"{self.folder}/state", fields)):
            return True
        try:
            if self.folder:
                os.unlink(f"{self.folder}/state")  # It no longer says what PBS has.
        except OSError:
            pass
        return False

    def has_report(self) -> bool:
        return not self.folder or os.path.exists(f"{self.folder}/report.json")

    def save_report(self, report: Report) -> None:
        import json

        if not self.folder:
            return
        document = dict(report.to_json(), time=time.strftime("%Y-%m-%dT%H:%M:%S%z"))
        try:
            replace_file(f"{self.folder}/report.json", json.dumps(document, indent=2).encode())
            self._remove_abandoned_drafts()
        except OSError:
            pass

    def _remove_abandoned_drafts(self) -> None:
        for entry in os.scandir(self.folder):
            age = time.time() - entry.stat().st_mtime
            if entry.name.endswith(".tmp") and age > ABANDONED_DRAFT_SECONDS:
                os.unlink(entry.path)
