"""The state is what the hook remembers of a host between runs. Losing it costs one full run."""

import os
import time
import zlib

from ..health.debounce import FaultHistory
from ..model.report import TIMEOUT, Report
from ..pbs.host_name import folder_name, state_path
from ..probes.gpu.pci import SEEN, WIDEST
from ..system.files import load, private_folder, replace_file, save
from ..system.hints import Any, Dict, List, NamedTuple, Optional, Tuple
from .delivery import Delivery
from .logbook import Logged
from .question import OnServer

FORMAT = 1
SPARE_PARENT = "/run"
ABANDONED_DRAFT_SECONDS = 3600
TIMEOUTS_TO_WITHDRAW = 3


class ConfigCache(NamedTuple):
    # The file and the host's name, and the packed values of the settings that they gave.
    config: Tuple[bytes, str] = (b"", "")
    settings: bytes = b""
    config_was_invalid: bool = False


class Probing(NamedTuple):
    timeouts_in_a_row: Dict[str, int] = {}
    probe_memory: Dict[str, Tuple[Any, Any]] = {}

    def without_caches(self) -> "Probing":
        """Forget what can be worked out again, since a new release may do that differently."""
        kept = {key: self.probe_memory[key] for key in (SEEN, WIDEST) if key in self.probe_memory}
        return self._replace(probe_memory=kept)

    def last_chance(self) -> List[str]:
        """Name the probes whose values are withdrawn if they time out once more."""
        timeouts = self.timeouts_in_a_row
        return [probe for probe in timeouts if timeouts[probe] + 1 >= TIMEOUTS_TO_WITHDRAW]

    def after(self, report: Report, memory: Dict[str, Tuple[Any, Any]]) -> "Probing":
        timeouts = {}
        for probe, outcome in report.probes.items():
            if outcome.status == TIMEOUT:
                timeouts[probe] = min(
                    self.timeouts_in_a_row.get(probe, 0) + 1, TIMEOUTS_TO_WITHDRAW
                )
        return Probing(timeouts, memory)


class State:
    """Each part is a record that is replaced, never changed. On disk all fields share one dict."""

    def __init__(self, stored: object = None) -> None:
        fields: Dict[str, Any] = {}
        if isinstance(stored, dict) and stored.get("format") == FORMAT:
            fields = stored

        def fields_of(part: Any) -> Dict[str, Any]:
            return {name: fields[name] for name in part._fields if name in fields}

        self.release: str = fields.get("release", "")
        self.config = ConfigCache(**fields_of(ConfigCache))
        self.probing = Probing(**fields_of(Probing))
        self.faults = FaultHistory(**fields_of(FaultHistory))
        self.on_server = OnServer(**fields_of(OnServer))
        self.delivery = Delivery(**fields_of(Delivery))
        self.logged = Logged(**fields_of(Logged))

    def fields(self) -> Dict[str, Any]:
        fields = {"format": FORMAT, "release": self.release}
        parts = (self.config, self.probing, self.faults, self.on_server, self.delivery, self.logged)
        for part in parts:
            fields.update(part._asdict())
        return fields

    def send_all_again(self) -> None:
        self.delivery = self.delivery._replace(epoch=())


def peek(mom_priv: str, node: str) -> State:
    """Read the state for a command on the host, and make or change no file."""
    return State(load(state_path(mom_priv, node)))


def _usable_folder(parent: str, *names: str) -> Optional[str]:
    try:
        return private_folder(parent, *names)
    except OSError:
        return None


class Store:
    """Keeps a host's files under mom_priv, or under /run when that cannot be used."""

    def __init__(self, mom_priv: str, node: str) -> None:
        name = folder_name(node)
        self.folder = _usable_folder(mom_priv, "res_discovery", "hosts", name)
        self.spare_steps = ("res_discovery", f"{name}.{zlib.crc32(os.fsencode(mom_priv)):08x}")
        self.spare_state = os.path.join(SPARE_PARENT, *self.spare_steps, "state")
        self.stored: object = None

    def spare_folder(self) -> Optional[str]:
        return _usable_folder(SPARE_PARENT, *self.spare_steps)

    def lock_folder(self) -> Optional[str]:
        if self.folder and os.access(self.folder, os.W_OK):
            return self.folder
        return self.spare_folder()

    def load(self) -> State:
        if os.path.exists(self.spare_state):
            return State(load(self.spare_state) if self.spare_folder() else None)
        if self.folder:
            self.stored = load(f"{self.folder}/state")
        return State(self.stored)

    def save(self, state: State) -> bool:
        """Write the state if it has changed. Return False if it is not safe under mom_priv."""
        fields = state.fields()
        if fields == self.stored:
            return True
        if self.folder and save(f"{self.folder}/state", fields):
            if os.path.exists(self.spare_state):
                os.unlink(self.spare_state)
            return True
        # The spare counts time-outs and keeps the log quiet, but every run is then a full one.
        if self.spare_folder():
            save(self.spare_state, dict(fields, assigned={}))
        return False

    def lacks_a_report(self) -> bool:
        return self.folder is not None and not os.path.exists(f"{self.folder}/report.json")

    def save_report(self, report: Report) -> None:
        import json

        if not self.folder:
            return
        document = dict(report.to_json(), time=time.strftime("%Y-%m-%dT%H:%M:%S%z"))
        try:
            replace_file(f"{self.folder}/report.json", json.dumps(document, indent=2).encode())
            for entry in os.scandir(self.folder):  # A run that was killed can leave a draft.
                age = time.time() - entry.stat().st_mtime
                if entry.name.endswith(".tmp") and age > ABANDONED_DRAFT_SECONDS:
                    os.unlink(entry.path)
        except OSError:
            pass
