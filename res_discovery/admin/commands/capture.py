"""`capture`: an archive of what the probes read, for `show --root` to replay anywhere."""

import argparse
import json
import os
import tempfile

from ...base import pbs_conf
from ...discovery import runner
from ...discovery.settings import Settings
from ...host.captured import EXTRAS
from ...model.values import to_text
from ..local import archive, this_host
from ..local.recording import RecordingHost
from ..ui import terminal
from ..ui.result import FINDING, SUCCESS, Result
from . import show

SUMMARY = "save what the probes read here, for a bug report"
EXAMPLES = ["capture", "capture -o gpu07.tar.gz --config site.json"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="default: HOST.tar.gz")
    show.add_host_arguments(parser)


def run(arguments: argparse.Namespace) -> Result:
    name, config = arguments.hostname or this_host.name(), this_host.config(arguments.config)
    path = arguments.output or os.path.basename(name) + ".tar.gz"
    settings = config.for_host(name)
    with tempfile.TemporaryDirectory() as folder:
        host = RecordingHost(folder, pbs_conf.load())
        report = runner.discover(host, settings)
        host.note_failures(report)
        host.store(EXTRAS + "/format", b"%d\n" % archive.FORMAT)
        host.store(EXTRAS + "/hostname", name.encode("utf-8", "replace"))
        host.store(EXTRAS + "/config.json", config_for_one_host(name, settings))
        archive.pack(folder, path)
    size = os.path.getsize(path)
    lines = terminal.wrap(f"Wrote {path} ({size / 1024:.1f} KiB). To replay it:")
    lines.append(terminal.plain(f"  res-discovery show --root {path}"))
    document = {"file": path, "bytes": size, **report.to_json()}
    return Result(document, lines, FINDING if report.troubles() else SUCCESS)


def config_for_one_host(name: str, settings: Settings) -> bytes:
    """The same effect, without the site's other hosts or the arguments of its commands."""
    resources = settings._replace(left_alone=[], set_ngpus=True).resources()
    overrides = {k: to_text(resources[k].kind, value) for k, value in settings.overrides.items()}
    taken = {name.lower() for name in (*resources, *settings.rename)}
    excluded = settings.excluded_cgroups
    config = {
        "timeout": settings.timeout,
        "disable": [*settings.left_alone, *(k for k in settings.kept if k not in taken)],
        "overrides": {"^": overrides},
        "spec": {} if settings.spec is None else {"^": settings.spec},
        "cgroup_exclude_hosts": [name] if "all" in excluded else [],
        "cgroup": {key: {"exclude_hosts": [name]} for key in excluded if key != "all"},
        "os_aliases": settings.os_aliases,
        "search_path": settings.search_path,
        "cpu_flag_filter": settings.cpu_flag_filter,
        "gpu": {"exclude": settings.gpu_exclude, "set_ngpus": settings.set_ngpus},
        "rename": settings.rename,
        "custom": {
            key: {**source, "command": source["command"][:1]} if "command" in source else source
            for key, source in settings.custom.items()
        },
    }
    return json.dumps(config, indent=2).encode()
