"""This is the `res-discovery` command. It parses the arguments, and runs one of its commands."""

import argparse
import importlib
import json
import os
import sys
import textwrap
from typing import Any, Optional, Sequence

from .. import __version__
from ..system.errors import CommandError, ConfigError
from ..system.terminal import plain, say
from .command import WRONG_CALL

# Each module has SUMMARY, EXAMPLES, add_arguments(parser) and run(arguments) -> Result.
COMMANDS = {
    "show": "local.show",
    "check-config": "local.check_config",
    "bundle": "local.bundle",
    "install": "deploy.install",
    "uninstall": "deploy.uninstall",
    "doctor": "deploy.doctor",
    "clear": "deploy.clear",
    "retype": "deploy.retype",
    "inventory": "cluster.inventory",
    "expect": "cluster.expect",
    "learn": "cluster.learn",
    "match": "cluster.match",
    "offers": "cluster.offers",
    "capture": "local.capture",
}
SUMMARY = "Finds out what PBS nodes have, and publishes it as vnode resources."
EXIT_STATUS = "0 success; 1 a finding (a failed probe or check, no match); 2 a wrong call or config"
_INTERRUPTED = 130


def module_of(name: str) -> Any:
    return importlib.import_module("." + COMMANDS[name], __package__)


def _epilog(examples: Sequence[str]) -> str:
    lines = "\n".join(f"  res-discovery {example}" for example in examples)
    return f"examples:\n{lines}\n\n" + textwrap.fill("exit status: " + EXIT_STATUS, 78)


def make_parser(names: Sequence[str] = tuple(COMMANDS)) -> argparse.ArgumentParser:
    style: Any = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    epilog = _epilog([module_of(name).EXAMPLES[0] for name in names])
    parser = argparse.ArgumentParser("res-discovery", description=SUMMARY, epilog=epilog, **style)
    parser.add_argument("--version", action="version", version=f"res-discovery {__version__}")
    choices = parser.add_subparsers(dest="command", metavar="COMMAND")
    choices.required = True
    for name in names:
        command = module_of(name)
        summary, epilog = command.SUMMARY, _epilog(command.EXAMPLES)
        sub = choices.add_parser(name, help=summary, description=summary, epilog=epilog, **style)
        add_options(command, sub)
    return parser


def add_options(command: Any, parser: argparse.ArgumentParser) -> None:
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def main(argv: Optional[Sequence[str]] = None, names: Sequence[str] = tuple(COMMANDS)) -> int:
    arguments = make_parser(names).parse_args(argv)
    try:
        result = module_of(arguments.command).run(arguments)
        say([json.dumps(result.json, indent=2)] if arguments.json else result.lines)
        return int(result.status)
    except (CommandError, ConfigError, OSError) as error:
        _report(error, arguments)
        return WRONG_CALL
    except KeyboardInterrupt:
        print("res-discovery: interrupted; it is safe to run it again", file=sys.stderr)
        return _INTERRUPTED


def _report(error: Exception, arguments: argparse.Namespace) -> None:
    cause = str(error)
    if isinstance(error, OSError) and error.filename:
        cause = f"{os.fsdecode(error.filename)}: {error.strerror}"
    if arguments.json:
        say([json.dumps({"error": cause})])
    lines = "\n".join(map(plain, cause.split("\n")))
    print(f"res-discovery {arguments.command}: {lines}", file=sys.stderr)
