"""`match`: which hosts could run a request, a script, a program or a job, and if none can, why."""

import argparse
import functools
import os
import re
import shlex
import sys
from typing import Iterator, List, Tuple

from ...pbs import jobs, policy, qsub_options
from ...pbs.node_sets import compact, few
from ...pbs.qsub_options import Options
from ...system import terminal
from ...system.errors import CommandError
from ...system.text import decode_saved
from .. import program
from ..command import FINDING, SUCCESS, Result
from ..wording import abridge, count
from . import source
from .explanation import ENDED, OTHER, RUNNING, Answer, ChunkAnswer, explain_job, explain_request
from .program_request import for_program
from .request import reading_a_request
from .verdict import BUSY, FREE, NEVER, UNAVAILABLE

SUMMARY = "say which hosts could run a job, script, program or request, or why none can"
EXAMPLES = [
    "match --job 7",
    "match job.sh -q gpu",
    "match 'select=1:ngpus=1:gpu_cap=sm_70'",
    "match 'gpu_model=a100|h100' --hosts",
    "match ./solver",
]
_COLOURS = {"ruled out by": terminal.RED, "try": terminal.GREEN}
_CAUSES_SHOWN = 12
_QUEUES_SHOWN = 4
# A title and its text.
_Row = Tuple[str, str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "request",
        metavar="REQUEST",
        nargs="*",
        help="what follows qsub's -l; a script; a program, library or Python environment; "
        "or a job's id with its server, such as 7.head",
    )
    parser.add_argument("-l", metavar="REQUEST", action="append", default=[], help="as for qsub")
    parser.add_argument("-q", dest="queue", metavar="QUEUE", default="", help="as for qsub")
    parser.add_argument("--job", metavar="ID", help="why this job waits")
    parser.add_argument(
        "--hosts", action="store_true", help="print only the hosts, for clush -w or pdsh -w"
    )
    source.add_arguments(parser)


def run(arguments: argparse.Namespace) -> Result:
    scripts, programs, job_ids, words = [], [], [], []
    for word in arguments.request:
        if word.isdigit():  # It is a number of chunks, even if a file or a job has that name.
            words.append(word)
        elif os.path.exists(word) and program.is_a_program(word):
            programs.append(word)
        elif os.path.isfile(word):
            scripts.append(word)
        elif jobs.JOB_ID.fullmatch(word):
            job_ids.append(word)
        else:
            words.append(word)
    if arguments.job:
        job_ids.append(arguments.job)

    if programs:
        if len(programs) > 1 or job_ids:
            raise CommandError("give one program, and no job")
        return _run_for_program(programs[0], _options(scripts, words, arguments), arguments)
    if job_ids:
        if len(job_ids) > 1 or scripts or words or arguments.l or arguments.queue:
            raise CommandError("give one job alone, or a script or a request")
        job = jobs.read(job_ids[0])
        answer = explain_job(job, source.read_submission(arguments, policy.read()))
    else:
        options = _options(scripts, words, arguments)
        if not (scripts or options.resources or options.queue):
            example = "select=1:gpu_cap=sm_70"
            raise CommandError(f"give a job, a script, a program, or a request such as {example}")
        answer = _answer_to_request(options, arguments)
    lines = _only_hosts(answer) if arguments.hosts else describe(answer)
    return Result(answer.to_json(), lines, SUCCESS if answer.matches else FINDING)


def _run_for_program(path: str, options: Options, arguments: argparse.Namespace) -> Result:
    needs = program.needs_of(path)
    submission = source.read_submission(arguments, source.read_policy(arguments.source))
    request = for_program(path, needs, options, submission)
    answer = explain_request(request.options, submission)
    answer = answer._replace(unknown=[*answer.unknown, *request.not_judged()])
    if arguments.hosts:
        lines = _only_hosts(answer._replace(notes=[*answer.notes, *request.unknown]))
    else:
        lines = [*request.lines(), *describe(answer), *request.lines_on_the_unknown()]
    document = dict(answer.to_json(), program=request.to_json())
    return Result(document, lines, SUCCESS if answer.matches else FINDING)


def _answer_to_request(options: Options, arguments: argparse.Namespace) -> Answer:
    submission = source.read_submission(arguments, source.read_policy(arguments.source))
    answer = explain_request(options, submission)
    if arguments.hosts and answer.warning:  # More hosts than were meant would get the command.
        meant = explain_request(options._replace(resources=answer.instead), submission)
        return meant._replace(unknown=answer.unknown)
    return answer


def _options(scripts: List[str], words: List[str], arguments: argparse.Namespace) -> Options:
    for word in words:
        if os.path.isdir(word) and not word.isdigit():
            raise CommandError(f"{word} is a folder, but no Python environment")
        if re.fullmatch(r"[\w./~-]*[./][\w./-]*", word):
            raise CommandError(f"there is no script {word}")
    with reading_a_request():
        options = qsub_options.typed([*words, *arguments.l])
    for value in arguments.l:
        options = options._replace(refusal=options.refusal or qsub_options.refusal_of_commas(value))
    if arguments.queue:
        options = options._replace(queue=arguments.queue)
    if len(scripts) > 1:
        raise CommandError("give one script")
    if scripts:
        return options.over(qsub_options.of_script(_read_script(scripts[0])))
    if len(words) == 1 and words[0].isdigit():
        note = f"that is a number of chunks; for a job, give --job {words[0]}"
        return options._replace(notes=[note])
    return options


def _read_script(path: str) -> str:
    with open(path, "rb") as file:
        text = decode_saved(file.read(qsub_options.SCRIPT_LIMIT))
    # A script can have an archive after its commands, so only its first line tells.
    first_line = text[:4096].partition("\n")[0]
    if re.search("[\x00-\x08\x0e-\x19\x7f]", first_line):
        raise CommandError(f"{path} is not a job script; give the script that would run it")
    return text


def _only_hosts(answer: Answer) -> List[str]:
    """Return the hosts as a node set. Anything else goes to standard error."""
    if answer.unknown:  # More hosts than were meant would get the command.
        raise CommandError(f"no host has a resource named {', '.join(answer.unknown)}")
    hosts = {host for chunk in answer.chunks for host in chunk.hosts}
    for host in sorted(hosts):
        if not re.fullmatch(r"\w[\w.-]*", host, re.ASCII):
            raise CommandError(f"{host!r} is not a name that can go into a node set")
    if answer.matches:
        remarks = [f"note: {terminal.plain(note)}" for note in answer.notes]
    else:
        remarks = list(describe(answer))
    for line in remarks:
        print(line, file=sys.stderr)
    return [compact(hosts)] if hosts else []


def describe(answer: Answer) -> Iterator[str]:
    """Put the answer into words."""
    node_set = functools.lru_cache(maxsize=None)(few)  # Many chunks have the same hosts.
    if answer.warning:
        yield from terminal.heading(f"{answer.warning}. This is what it would run:")
        yield ""
    for chunk in answer.chunks:
        hosts = (count(len(chunk.hosts), "host"), node_set(tuple(chunk.hosts), 2000))
        yield from terminal.heading(chunk.chunk)
        yield from terminal.table([hosts, *_rows_of_chunk(chunk)], 2, _COLOURS)
        yield ""
    yield from terminal.heading(_conclusion(answer))
    yield from terminal.table(_remarks(answer), 2, _COLOURS)
    if answer.instead:  # It is never wrapped, so that it can be pasted.
        values = [shlex.quote(f"{name}={text}") for name, text in answer.instead.items()]
        yield "  to get what you meant, use -l " + terminal.plain(" -l ".join(values))


def _rows_of_chunk(chunk: ChunkAnswer) -> Iterator[_Row]:
    if chunk.hosts:
        yield "with room now", f"{chunk.free:,}"
    if chunk.unavailable:
        yield "down or offline", few(chunk.unavailable)
    if chunk.degraded:
        yield "degraded", few(chunk.degraded)
    if chunk.hosts and not chunk.fits():
        yield "but", f"there is room for {chunk.room} of its {chunk.copies} copies"
    if chunk.conflict:
        *others, last = chunk.conflict
        which = "both" if len(others) == 1 else "all of"
        yield "ruled out by", f"no host has {which} {', '.join(others)} and {last}"
    for obstacle in chunk.obstacles:
        offered = abridge(obstacle.offered, 12) or "nothing"
        if chunk.conflict:
            yield "with the rest", f"{obstacle.term.partition('=')[0]} is {offered}"
        else:
            yield "ruled out by", obstacle.term
            yield "on offer", offered
        if obstacle.fix and "=compute_" in obstacle.fix and "=sm" in obstacle.term.lower():
            yield "try", f"{obstacle.fix}, if your program carries PTX"
        elif obstacle.fix:
            yield "try", obstacle.fix
    for hint in chunk.hints:
        yield "note", hint


def _conclusion(answer: Answer) -> str:
    subject = f"Job {answer.job.id}" if answer.job else "The request"
    if answer.queue:
        subject += f", in queue {answer.queue},"
        if "@" in answer.queue:
            return f"{subject} is for another server to judge."
    endings = {
        FREE: "can run, and hosts have room for it now",
        BUSY: "can run, once those hosts are free: they are busy now",
        UNAVAILABLE: "cannot run now: hosts that it needs are down, offline or degraded",
        NEVER: f"cannot run: {_why_never(answer)}",
        OTHER: "is not waiting for hardware" if answer.job else "would be refused",
        RUNNING: "is running",
        ENDED: "has ended",
    }
    return f"{subject} {endings[answer.verdict]}."


def _why_never(answer: Answer) -> str:
    if all(chunk.fits() for chunk in answer.chunks):
        if answer.group_by:
            return f"no group of hosts with one {' or '.join(answer.group_by)} can hold it"
        return "its chunks fit one at a time, but not together"
    if all(chunk.hosts or chunk.unavailable for chunk in answer.chunks):
        return "there will never be room for all of it"
    if answer.other_hosts:
        return "no host of that queue could ever run it"
    return "no host could ever run it"


def _remarks(answer: Answer) -> Iterator[_Row]:
    job = answer.job
    for reason in answer.reasons:
        yield "because", reason
    if not answer.matches:
        for cause, hosts in list(answer.causes.items())[:_CAUSES_SHOWN]:
            yield "why", f"{few(hosts)}: {cause}"
        if answer.defaults:
            yield "defaults", ", ".join(answer.defaults)
    if answer.verdict == NEVER and answer.other_hosts and not answer.other_queues:
        yield "not counted", f"{count(answer.other_hosts, 'host')} of other queues"
    for queue in answer.other_queues[:_QUEUES_SHOWN]:
        yield "try", f"qmove {queue} '{job.id}'" if job else f"-q {queue}"
    if job and job.comment and answer.verdict in (OTHER, BUSY):
        yield "PBS says", job.comment
    for note in answer.notes:
        if note != answer.warning:
            yield "note", note
