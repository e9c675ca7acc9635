"""`capture`: an archive of what the probes read, for `show --root` to replay anywhere."""

import argparse
import json
import os
import tempfile
import time
from typing import Any, Dict

from ...config.file import Config, nested
from ...config.schema import KEYS, GpuSettings, Settings
from ...discovery import runner
from ...host.captured import EXTRAS
from ...pbs import paths
from ...system import terminal
from ..command import FINDING, SUCCESS, Result
from . import archive, show, this_host
from .recording import RecordingHost

SUMMARY = "save what the probes read here, for a bug report"
EXAMPLES = ["capture", "capture -o gpu07.tar.gz --config site.json"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="default: HOST.tar.gz")
    show.add_host_arguments(parser)


def run(arguments: argparse.Namespace) -> Result:
    name, config = arguments.hostname or this_host.name(), this_host.config(arguments.config)
    path = arguments.output or os.path.basename(name) + ".tar.gz"
    started = time.monotonic()
    settings = this_host.as_defined(config.for_host(name))
    with tempfile.TemporaryDirectory() as folder, this_host.moms_environment():
        host = RecordingHost(folder, paths.load_conf())
        host.memory = this_host.hooks_memory()
        report = runner.discover(host, settings, started=started)
        host.note_failures(report)
        host.store(EXTRAS + "/format", b"%d\n" % archive.FORMAT)
        host.store(EXTRAS + "/hostname", name.encode("utf-8", "replace"))
        host.store(EXTRAS + "/config.json", _captured_config(config, name, settings))
        archive.pack(folder, path)
    size = os.path.getsize(path)
    lines = terminal.wrap(f"Wrote {path} ({size / 1024:.1f} KiB). To replay it:")
    lines.append(terminal.plain(f"  res-discovery show --root {path}"))
    document = {"file": path, "bytes": size, **report.to_json()}
    return Result(document, lines, FINDING if report.troubles() else SUCCESS)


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
