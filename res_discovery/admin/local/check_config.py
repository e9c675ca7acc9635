"""`check-config` says whether the hook would accept a config file."""

import argparse

from ...system.errors import CommandError
from ...system.terminal import YELLOW, plain, table
from ..command import Result, load_config
from ..wording import count
from .config_warnings import warnings_of

SUMMARY = "check a config file"
EXAMPLES = ["check-config site.json"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", help="the config file")
    parser.add_argument("--config", metavar="FILE", help="the same")


def run(arguments: argparse.Namespace) -> Result:
    path = arguments.file or arguments.config
    if not path:
        raise CommandError("name the file to check")
    config = load_config(path)
    names = list(config.published())
    line = f"{plain(path)} is valid, and publishes {count(len(names), 'resource')}."
    warnings = table(
        [("warning", each) for each in warnings_of(config)], colours={"warning": YELLOW}
    )
    facts = {"valid": True, "resources": names, "warnings": warnings_of(config)}
    return Result(facts, [line, *warnings])
