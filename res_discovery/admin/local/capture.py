"""`capture`: an archive of what the probes read, for `show --root` to replay anywhere."""

import argparse
import os
import tempfile
import time
from typing import Any, Dict

from ...config.file import Config
from ...discovery import runner
from ...discovery.settings import DISPLACED, PUBLISH, Settings
from ...host.captured import EXTRAS
from ...pbs import conf
from ...probes.gpu.keys import ASSIGN, POOLS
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
    settings = this_host.as_defined(config.for_host_in_time(name, started))
    with tempfile.TemporaryDirectory() as folder, this_host.moms_environment():
        host = RecordingHost(folder, conf.load())
        host.memory = this_host.hooks_memory()
        report = runner.discover(host, settings, started=started)
        host.note_failures(report)
        host.store(EXTRAS + "/format", b"%d\n" % archive.FORMAT)
        host.store(EXTRAS + "/hostname", name.encode("utf-8", "replace"))
        host.store(EXTRAS + "/config.json", _excerpt(config, name, settings))
        archive.pack(folder, path)
    size = os.path.getsize(path)
    lines = terminal.wrap(f"Wrote {path} ({size / 1024:.1f} KiB). To replay it:")
    lines.append(terminal.plain(f"  res-discovery show --root {path}"))
    document = {"file": path, "bytes": size, **report.to_json()}
    return Result(document, lines, FINDING if report.troubles() else SUCCESS)


def _excerpt(config: Config, name: str, settings: Settings) -> bytes:
    """With what the site's definitions and its kept names add to the file."""
    resources = settings.all_resources()
    taken = {each.lower() for each in (*resources, *settings.rename)}
    disable = [name.replace(DISPLACED, "") for name in config.shared.left_alone]
    disable += [each for each in settings.kept if each not in taken]
    settled: Dict[str, Any] = {"single_value": settings.single_value, ASSIGN.path: settings[ASSIGN]}
    if not settings[ASSIGN]:
        settled[POOLS.path] = {}
    if settings.publish is not None:
        settled[PUBLISH.path] = [settings.rename.get(name, name) for name in settings.publish]
    return config.excerpt(name, disable=disable, **settled)
