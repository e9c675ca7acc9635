"""The man page and the bash completion, from the commands' own definitions."""

import argparse
from typing import Any, List, Tuple

from res_discovery import __version__
from res_discovery.admin import cli

_FILES = {
    "PBS_HOME/server_priv/res_discovery/backup.json": "What install replaced and added.",
    "PBS_HOME/mom_priv/res_discovery/hosts/HOST/report.json": "A host's last report.",
    "/usr/share/doc/res-discovery/": "The manual, the default config and the licences.",
}

_COMPLETION = """\
_res_discovery() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} choices="{commands} --help --version"
    if ((COMP_CWORD > 1)); then
        case ${{COMP_WORDS[1]}} in
{cases}
        esac
        [[ $word == -* ]] || choices=
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}}
complete -o default -F _res_discovery res-discovery
"""


def _commands() -> List[Tuple[str, Any]]:
    return [(name, cli.module_of(name)) for name in cli.COMMANDS]


def _arguments(command: Any) -> List[argparse.Action]:
    parser = argparse.ArgumentParser(add_help=False)
    cli.add_options(command, parser)
    return [action for action in parser._actions if action.help != argparse.SUPPRESS]


def _roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")


def page() -> str:
    lines = [f'.TH RES-DISCOVERY 1 "" "res-discovery {__version__}"', ".SH NAME"]
    lines += ["res\\-discovery \\- publish what PBS nodes have as vnode resources"]
    lines += [".SH SYNOPSIS", ".B res\\-discovery", ".I command", ".RI [ options ]"]
    lines += [".SH DESCRIPTION", _roff(cli.SUMMARY), ".SH COMMANDS"]
    for name, command in _commands():
        lines += [f".SS {name}", _roff(command.SUMMARY[0].upper() + command.SUMMARY[1:] + ".")]
        for action in _arguments(command):
            usage = f"{', '.join(action.option_strings)} {action.metavar or ''}".strip()
            lines += [".TP", f"\\fB{_roff(usage)}\\fR", _roff(str(action.help) % vars(action))]
        lines += [
            ".PP",
            ".nf",
            *(_roff(f"res-discovery {each}") for each in command.EXAMPLES),
            ".fi",
        ]
    lines += [".SH EXIT STATUS", _roff(cli.EXIT_STATUS + "."), ".SH FILES"]
    for path, meaning in _FILES.items():
        lines += [".TP", f".I {_roff(path)}", _roff(meaning)]
    return "\n".join([*lines, ".SH SEE ALSO", ".BR qmgr (8B),", ".BR pbsnodes (8B)", ""])


def completion() -> str:
    cases = []
    for name, command in _commands():
        options = [option for action in _arguments(command) for option in action.option_strings]
        cases.append(f'            {name}) choices="{" ".join(options)} --help" ;;')
    return _COMPLETION.format(commands=" ".join(cli.COMMANDS), cases="\n".join(cases))
