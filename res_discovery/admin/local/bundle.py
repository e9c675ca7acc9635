"""`bundle` writes one file that is both the hook and the whole command."""

import argparse
import os

from ... import __version__
from ...bundle import builder
from ...system.terminal import plain
from ..command import Result

SUMMARY = "write the command and the hook as one script that needs only Python"
EXAMPLES = ["bundle -o /shared/bin/res-discovery", "bundle -o res_discovery.PY"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    name = "res_discovery.PY"
    parser.add_argument("-o", "--output", metavar="FILE", default=name, help=f"default: {name}")


def run(arguments: argparse.Namespace) -> Result:
    path, script, build = arguments.output, builder.script(), builder.build_name()
    with open(path, "wb") as file:
        file.write(script)
    if os.path.isfile(path):
        os.chmod(path, 0o755)  # It holds nothing of the site's, so anyone may run it.
    line = f"Wrote {plain(path)}: {__version__}, build {build}, {len(script) >> 10} KiB."
    facts = {"file": path, "version": __version__, "build": build, "bytes": len(script)}
    return Result(facts, [line])
