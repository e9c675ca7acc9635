"""The state is what the hook remembers of a host between runs. Losing it costs one full run."""

import os
import time
import zlib

from ..discovery import runner
from ..discovery.settings import Settings, read_config_file
from ..health.fault_debounce import FaultHistory
from ..host.live import Host
from ..model.report import TIMEOUT, Report
from ..pbs.host_name import folder_name, state_path
from ..probes.gpu.expected_cards import SEEN, WIDEST
from ..system.files import load, private_folder, replace_file, save
from ..system.hints import Any, Dict, NamedTuple, Tuple, TypeVar
from .delivery import Delivery
from .logbook import Logged
from .question import OnServer

FORMAT = 1
SPARE_PARENT = "/run"
ABANDONED_DRAFT_SECONDS = 3600
TIMEOUTS_TO_WITHDRAW = 3


class ConfigCache(NamedTuple):
    # The file and the host's name, and the items of the Settings that they gave.
    config: Tuple[bytes, str] = (b"", "")
    settings: Tuple[Tuple[str, Any], ...] = ()
    config_was_invalid: bool = False

    def current(self, natural: str, started: float) -> "ConfigCache":
        """Returns this cache, or a new one if the config file has changed. Raises ConfigError."""
        path = os.environ.get("PBS_HOOK_CONFIG_FILE")
        data = read_config_file(path) if path else b"{}"
        if self.settings and self.config == (data, natural):
            return self
        from ..config.file import Config

        settings = Config(data).for_host_in_time(natural, started)
        return ConfigCache((data, natural), tuple(settings._asdict().items()))

    def unpack(self) -> Settings:
        return Settings(**dict(self.settings))


class Probing(NamedTuple):
    timeouts_in_a_row: Dict[str, int] = {}
    probe_memory: Dict[str, Tuple[Any, Any]] = {}

    def without_caches(self) -> "Probing":
        """Forgets what can be worked out again, since a new release may do that differently."""
        kept = {k: v for k, v in self.probe_memory.items() if k in (SEEN, WIDEST)}
        return self._replace(probe_memory=kept)


def discover(
    last: Probing, host: Host, settings: Settings, lock_folder: str, started: float
) -> Tuple[Report, Probing]:
    host.memory = dict(last.probe_memory)
    last_chance = [k for k, n in last.timeouts_in_a_row.items() if n + 1 >= TIMEOUTS_TO_WITHDRAW]
    report = runner.discover(host, settings, lock_folder, started, last_chance)
    streaks = {
        name: min(last.timeouts_in_a_row.get(name, 0) + 1, TIMEOUTS_TO_WITHDRAW)
        for name, outcome in report.probes.items()
        if outcome.status == TIMEOUT
    }
    return report, Probing(streaks, host.memory)


_PARTS: Tuple[Any, ...] = (ConfigCache, Delivery, Logged, Probing, FaultHistory, OnServer)
Part = TypeVar("Part", ConfigCache, Delivery, Logged, Probing, FaultHistory, OnServer)


class State:
    """The state has several parts, each of one module. On disk their fields are in one dict."""

    def __init__(self) -> None:
        self.release = ""
        for kind in _PARTS:
            vars(self).update(kind._field_defaults)

    def part(self, kind: "type[Part]") -> Part:
        return kind(*(vars(self)[name] for name in kind._fields))

    def keep(self, part: Part) -> None:
        vars(self).update(part._asdict())

    def change(self, kind: "type[Part]", **fields: Any) -> None:
        self.keep(self.part(kind)._replace(**fields))


def refresh_slot(node: str, refresh: float) -> int:
    """Returns a number that changes every `refresh` seconds, at a moment set by the name."""
    # The multiplier scatters names that differ in one digit.
    phase = zlib.crc32(node.encode("utf-8", "replace")) * 2654435761 % 2**32 / 2**32
    return int(time.time() / refresh + phase)


def peek(mom_priv: str, node: str) -> State:
    """Reads the state for a command on the host, and makes or changes no file."""
    return _state_from(load(state_path(mom_priv, node)))


def _state_from(stored: object) -> State:
    state = State()
    if isinstance(stored, dict) and stored.get("format") == FORMAT:
        vars(state).update((key, stored[key]) for key in vars(state) if key in stored)
    return state


class Store:
    """This keeps a host's files under mom_priv, or under /run when that cannot be used."""

    def __init__(self, mom_priv: str, node: str) -> None:
        name = folder_name(node)
        self.folder = private_folder(mom_priv, "res_discovery", "hosts", name)
        self.spare_steps = ("res_discovery", f"{name}.{zlib.crc32(os.fsencode(mom_priv)):08x}")
        self.spare_state = os.path.join(SPARE_PARENT, *self.spare_steps, "state")
        self.stored: object = None

    def spare_folder(self) -> str:
        return private_folder(SPARE_PARENT, *self.spare_steps)

    def lock_folder(self) -> str:
        return self.folder if os.access(self.folder, os.W_OK) else self.spare_folder()

    def load(self) -> State:
        folder = self.spare_folder() if os.path.exists(self.spare_state) else self.folder
        stored = load(f"{folder}/state") if folder else None
        self.stored = stored if folder == self.folder else None
        return _state_from(stored)

    def save(self, state: State) -> bool:
        """Writes the state if it changed. Its fields must be replaced, never changed in place."""
        fields = dict(vars(state), format=FORMAT)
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

    def has_report(self) -> bool:
        return not self.folder or os.path.exists(f"{self.folder}/report.json")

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
