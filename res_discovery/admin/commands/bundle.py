"""`bundle`: write the hook as one file."""

import argparse

from ... import __version__
from ...bundle import builder
from ..ui.command import Result
from ..ui.terminal import plain

SUMMARY = "write the hook as one script that needs only Python"
EXAMPLES = ["bundle -o res_discovery.PY"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="res_discovery.PY", help="default: %(default)s"
    )


def run(arguments: argparse.Namespace) -> Result:
    script, build = builder.script(), builder.build_name()
    with open(arguments.output, "wb") as file:
        file.write(script)
    facts = {"file": arguments.output, "version": __version__, "build": build, "bytes": len(script)}
    line = (
        f"Wrote {plain(arguments.output)}: {__version__}, build {build}, {len(script) >> 10} KiB."
    )
    return Result(facts, [line])
