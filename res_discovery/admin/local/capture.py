"""`capture`: an archive of what the probes read, for `show --root` to replay anywhere."""

import argparse
import json
import os
import re
import tarfile
import tempfile
from typing import Any, Callable, Dict, List, Optional

from ...config.file import Config, nested
from ...config.schema import KEYS, GpuSettings, Settings
from ...discovery import runner
from ...discovery.catalogue import PROBES
from ...host.capture_format import EXTRAS, FORMAT, answer_path, failure_question, link_question
from ...host.live import Host
from ...model.report import TIMEOUT, Report
from ...pbs import paths
from ...probes import measures
from ...system import terminal
from ...system.errors import DriverError, ProbeError, ProbeTimeout
from ...system.text import system_path
from ..command import FINDING, SUCCESS, Result
from . import show, this_host

SUMMARY = "save what the probes read here, for a bug report"
EXAMPLES = ["capture", "capture -o gpu07.tar.gz --config site.json"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="default: HOST.tar.gz")
    show.add_host_arguments(parser)


def run(arguments: argparse.Namespace) -> Result:
    name = arguments.hostname or this_host.name()
    path = arguments.output or os.path.basename(name) + ".tar.gz"
    config = this_host.config(arguments.config)
    settings = this_host.settings(config, name)
    with tempfile.TemporaryDirectory() as folder, this_host.moms_environment():
        host = RecordingHost(folder, paths.load_conf())
        host.memory = this_host.hooks_memory()
        report = runner.discover(host, settings)
        host.note_failures(report)
        host.store(EXTRAS + "/format", b"%d\n" % FORMAT)
        host.store(EXTRAS + "/hostname", name.encode("utf-8", "replace"))
        host.store(EXTRAS + "/config.json", _captured_config(config, name, settings))
        _pack(folder, path)
    size = os.path.getsize(path)
    lines = terminal.wrap(f"Wrote {path} ({size / 1024:.1f} KiB). To replay it:")
    lines.append(terminal.plain(f"  res-discovery show --root {path}"))
    document = {"file": path, "bytes": size, **report.to_json()}
    return Result(document, lines, FINDING if report.troubles() else SUCCESS)


def _pack(folder: str, path: str) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    with tarfile.open(path, "w:gz") as archive:
        for name in sorted(os.listdir(folder)):
            archive.add(os.path.join(folder, name), name, filter=anonymous)


def _captured_config(config: Config, name: str, settings: Settings) -> bytes:
    """Write a config that has the same effect on this host, and names no other."""
    keys: Dict[str, Any] = {}
    for key in KEYS:
        field = config.top.at(key.path)
        if key.captured and field.value is not None:
            keys[key.path] = field.as_written(captured_host=name)

    # A replay has no PBS, so what `install` and the site's definitions have settled is added.
    resources = settings.names.by_id
    taken = {taken_name.lower() for taken_name in (*settings.names.by_name, *settings.rename)}
    kept = [new_name for new_name in settings.kept if new_name not in taken]
    keys[Settings.disable.path] = [resources[key].name for key in config.shared.disable] + kept
    keys[Settings.single_value.path] = [resources[key].name for key in settings.single_value]
    if settings.publish is not None:
        keys[Settings.publish.path] = [resources[key].name for key in settings.publish]
    keys[GpuSettings.assign.path] = settings.gpu.assign
    if not settings.gpu.assign:
        keys[GpuSettings.pools.path] = {}
    return json.dumps(nested(keys), indent=2).encode()


# An interface can be named after its hardware address, and an RDMA adapter after its GUID.
_NAMED_BY_ADDRESS = re.compile(r"(?<=[/._])(enx|wlx|wwx|ibx|rocex|opx|iwx)[0-9a-f]{12,}")


class RecordingHost(Host):
    """Records what the probes read of a live host, less anything that identifies the machine.

    It copies each file and answer into a folder at once, since probes run in other processes.
    """

    def __init__(self, folder: str, pbs_conf: Dict[str, str]) -> None:
        super().__init__(pbs_conf)
        self.folder = os.fsencode(folder)
        self.aliases: Dict[str, str] = {}
        self.asking = False

    def _target(self, path: str) -> bytes:
        def alias(name: Any) -> str:
            return self.aliases.setdefault(name.group(), f"{name.group(1)}{len(self.aliases)}")

        return self.folder + system_path(os.path.normpath("/" + _NAMED_BY_ADDRESS.sub(alias, path)))

    def store(self, path: str, data: bytes, mode: int = 0o644) -> None:
        target = self._target(path)
        if os.path.isdir(target):
            os.rmdir(target)  # It stood for a name that had only been seen to exist.
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(target, "wb") as file:
            file.write(data)
        os.chmod(target, mode)

    def _note_existence(self, path: str) -> None:
        if not self.asking and not os.path.exists(self._target(path)):
            os.makedirs(self._target(path), exist_ok=True)

    def read_bytes(self, path: str) -> Optional[bytes]:
        data = super().read_bytes(path)
        if data is not None and not self.asking:
            self.store(path, _scrub(path, data))
        return data

    def list(self, path: str) -> List[str]:
        names = super().list(path)
        if names:  # A name in it is kept only if a probe goes on to read something there.
            self._note_existence(path)
        return names

    def exists(self, path: str) -> bool:
        found = super().exists(path)
        if found:
            self._note_existence(path)
        return found

    def is_executable(self, path: str) -> bool:
        found = super().is_executable(path)
        if found and not self.asking:
            self.store(path, b"", 0o755)
        return found

    def link_name(self, path: str) -> Optional[str]:
        name = super().link_name(path)
        if name and not self.asking:
            self._record(link_question(path), answer=name)
        return name

    def ask(self, question: str, answer: Callable[[], Any]) -> Any:
        self.asking = True  # A capture stores the answer, not the files that it came from.
        try:
            found = answer()
        except ProbeError as error:
            if isinstance(error, ProbeTimeout):
                self._record(question, timeout=str(error))
            elif isinstance(error, DriverError):
                self._record(question, error=str(error), code=error.code)
            else:
                self._record(question, error=str(error))
            raise
        finally:
            self.asking = False
        self._record(question, answer=found)
        return found

    def note_failures(self, report: Report) -> None:
        """Record the probes that hung or failed, which a replay could not tell from the files."""
        for probe, outcome in report.probes.items():
            # A probe that found faults ran to its end, and finds them again in a replay.
            if outcome.has_failed() and not outcome.faults:
                key = "timeout" if outcome.status == TIMEOUT else "error"
                self._record(failure_question(probe), **{key: outcome.detail})

    def _record(self, question: str, **record: Any) -> None:
        self.store(answer_path(question), json.dumps(record, indent=1).encode())


def _scrub(path: str, data: bytes) -> bytes:
    """Drop the lines that no probe uses, if this file has some that identify the machine."""
    rules = list(measures.KEPT_LINES.items())
    for probe in PROBES.values():
        rules += probe.kept_lines.items()
    wanted = "|".join(lines for paths, lines in rules if re.fullmatch(paths, path))
    if not wanted:
        return data
    kept = [line for line in data.splitlines(True) if re.match(wanted.encode(), line)]
    return b"".join(kept) or b"-\n"
