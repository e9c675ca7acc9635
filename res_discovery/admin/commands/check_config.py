"""`check-config`: whether the hook would accept a config file."""

import argparse

from ...base.errors import CommandError
from ..ui.configs import load_config
from ..ui.result import Result
from ..ui.terminal import count, plain

SUMMARY = "check a config file"
EXAMPLES = ["check-config site.json"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", help="the config file")
    parser.add_argument("--config", metavar="FILE", help="the same")


def run(arguments: argparse.Namespace) -> Result:
    path = arguments.file or arguments.config
    if not path:
        raise CommandError("name the file to check")
    names = list(load_config(path).resources())
    line = f"{plain(path)} is valid, and publishes {count(len(names), 'resource')}."
    return Result({"valid": True, "resources": names}, [line])
