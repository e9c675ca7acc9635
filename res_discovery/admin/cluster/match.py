"""`match`: which hosts could run a request, a script or a job, and if none can, why."""

import argparse
import os
import re
import sys
from typing import List

from ...pbs import jobs, nodes, policy, server
from ...pbs.node_sets import compact
from ...pbs.qsub_options import SCRIPT_LIMIT, Options, of_script
from ...system.errors import CommandError
from ...system.terminal import plain
from ...system.text import decode_saved
from ..command import FINDING, SUCCESS, Result
from ..local import this_host
from . import explanation, wording
from .inventory import add_source_argument
from .model import SiteNames
from .request import Submission, read_options
from .site_resources import Columns

SUMMARY = "say which hosts could run a job, a script or a request, or why none can"
EXAMPLES = [
    "match --job 7",
    "match job.sh -q gpu",
    "match 'select=1:ngpus=1:gpu_cap=sm_70'",
    "match gpu_model=a100 --hosts",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "request",
        metavar="REQUEST",
        nargs="*",
        help="what follows qsub's -l; a script; or a job's id with its server, such as 7.head",
    )
    parser.add_argument("-l", metavar="REQUEST", action="append", default=[], help="as for qsub")
    parser.add_argument("-q", dest="queue", metavar="QUEUE", default="", help="as for qsub")
    parser.add_argument("--job", metavar="ID", help="why this job waits")
    parser.add_argument(
        "--hosts", action="store_true", help="print only the hosts, for clush -w or pdsh -w"
    )
    add_source_argument(parser)


def run(arguments: argparse.Namespace) -> Result:
    words: List[str] = arguments.request
    scripts = [word for word in words if os.path.isfile(word) and not word.isdigit()]
    ids = [w for w in words if jobs.JOB_ID.fullmatch(w) and not w.isdigit()]
    ids = [each for each in [*ids, arguments.job] if each and each not in scripts]
    if ids:
        if len(words) + bool(arguments.job) > 1 or arguments.l or arguments.queue:
            raise CommandError("give one job alone, or a script or a request")
        answer = explanation.explain_job(jobs.read(ids[0]), submission(arguments, True))
    else:
        options = _options(scripts, [word for word in words if word not in scripts], arguments)
        site = submission(arguments, not arguments.source)
        answer = explanation.explain_request(options, site)
        if arguments.hosts and answer.warning:  # More hosts than were meant would get the command.
            meant = explanation.explain_request(options._replace(resources=answer.instead), site)
            answer = meant._replace(unknown=answer.unknown)
    lines = _only_hosts(answer) if arguments.hosts else wording.lines(answer)
    return Result(answer.to_json(), lines, SUCCESS if answer.matches else FINDING)


def submission(arguments: argparse.Namespace, asks_the_server: bool) -> Submission:
    rules = policy.read() if asks_the_server else policy.Policy()
    kinds = {name: found.get("type", "") for name, found in rules.definitions.items()}
    settings = this_host.site_config(arguments.config).shared
    cluster = nodes.fold(server.read_vnodes(arguments.source))
    names = SiteNames(settings, cluster, rules.definitions)
    return Submission(Columns(cluster, kinds, names), rules)


def _options(scripts: List[str], words: List[str], arguments: argparse.Namespace) -> Options:
    for word in words:
        if re.fullmatch(r"[\w./~-]*[./][\w./-]*", word):
            raise CommandError(f"there is no script {word}")
    options = read_options([*words, *arguments.l])
    options = options._replace(queue=arguments.queue or options.queue)
    if len(scripts) > 1:
        raise CommandError("give one script")
    if scripts:
        return options.over(of_script(_read_script(scripts[0])))
    if not options.resources and not options.queue:
        raise CommandError("give a job, a script, or a request such as select=1:gpu_cap=sm_70")
    if len(words) == 1 and words[0].isdigit():
        note = f"that is a number of chunks; for a job, give --job {words[0]}"
        return options._replace(notes=[note])
    return options


def _read_script(path: str) -> str:
    with open(path, "rb") as file:
        text = decode_saved(file.read(SCRIPT_LIMIT))
    # A script can have an archive after its commands, so only its first line tells.
    first_line = text[:4096].partition("\n")[0]
    if re.search("[\x00-\x08\x0e-\x19\x7f]", first_line):
        raise CommandError(f"{path} is not a job script; give the script that would run it")
    return text


def _only_hosts(answer: explanation.Answer) -> List[str]:
    if answer.unknown:  # More hosts than were meant would get the command.
        raise CommandError(f"no host has a resource named {', '.join(answer.unknown)}")
    hosts = {host for chunk in answer.chunks for host in chunk.hosts}
    for host in sorted(hosts):
        if not re.fullmatch(r"\w[\w.-]*", host, re.ASCII):
            raise CommandError(f"{host!r} is not a name that can go into a node set")
    if not answer.matches:
        print(*wording.lines(answer), sep="\n", file=sys.stderr)
    else:
        sys.stderr.writelines(f"note: {plain(note)}\n" for note in answer.notes)
    return [compact(hosts)] if hosts else []
