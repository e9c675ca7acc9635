"""Talks to the PBS server through its own programs: `qmgr`, `pbsnodes`, `qstat` and the like.

A failure is a CommandError that says what the program said.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from typing import (
    BinaryIO,
    Callable,
    Dict,
    Iterator,
    List,
    Mapping,
    Optional,
    Sequence,
    Tuple,
    Union,
)

from ..model.resources import ByName, Resource
from ..system.errors import CommandError
from . import job_ids, paths, sched_config
from .listing import read_file, read_stream
from .nodes import Vnode

QUERY_SECONDS = 120
SCRIPT_SECONDS = 3600
# A scheduler's comment is not asked for, since it can hold any lines.
_SCHEDULER_ATTRIBUTES = (
    "sched_priv,sched_host,state,partition,only_explicit_psets,do_not_span_psets,"
    "preempt_order,preempt_queue_prio"
)

Attributes = Dict[str, str]
# Objects of one kind, such as hooks or queues, by their names.
Listing = Dict[str, Attributes]


# Running a program.


def find_program(name: str) -> str:
    """Return the path of one of PBS's programs, from PATH or else from PBS's own folder."""
    folder = paths.load_conf().get("PBS_EXEC", "/opt/pbs") + "/bin"
    program = shutil.which(name) or shutil.which(name, path=folder)
    if not program:
        raise CommandError(f"{name} is neither on PATH nor in {folder}; is PBS installed here?")
    return os.path.abspath(program)


def private_folder() -> str:
    """Return the server's `server_priv`, which is only on its own host."""
    conf = paths.load_conf()
    if not conf.get("PBS_HOME"):
        raise CommandError("pbs.conf does not give PBS_HOME; run this on the PBS server's host")
    return paths.server_priv(conf)


def _run(
    name: str,
    *arguments: str,
    input: bytes = b"",
    stdout: Union[int, BinaryIO] = subprocess.PIPE,
    cwd: Optional[str] = None,
    timeout: int = QUERY_SECONDS,
) -> "subprocess.CompletedProcess[bytes]":
    try:
        return subprocess.run(
            [find_program(name), *arguments],
            input=input,
            stdout=stdout,
            stderr=subprocess.PIPE,
            cwd=cwd,
            timeout=timeout,
            close_fds=False,  # It inherits our lock, and so holds it even if we are killed.
        )
    except subprocess.TimeoutExpired as error:
        problem = f"the PBS server did not answer {name} in {error.timeout:.0f} s"
        raise CommandError(problem) from None


@contextlib.contextmanager
def _output(name: str, *arguments: str) -> Iterator[BinaryIO]:
    """Run a program, and give its output as a file. It can be larger than is wise to hold."""
    with tempfile.TemporaryFile() as file:
        done = _run(name, *arguments, stdout=file)
        if done.returncode and b"has no node list" not in done.stderr:
            raise _failure(name, done)
        file.seek(0)
        yield file


def _failure(name: str, done: "subprocess.CompletedProcess[bytes]") -> CommandError:
    printed = _decoded(done.stderr or done.stdout or b"")
    said = " ".join(printed.split())[:1000]
    if re.search("unauthori[sz]ed|permission", said, re.IGNORECASE):
        return CommandError(f"no privilege: run this as root on the PBS server's host ({said})")
    if re.search("cannot connect|connection refused|no route|unknown host", said, re.IGNORECASE):
        return CommandError(f"cannot reach the PBS server ({said})")
    return CommandError(f"{name} failed with status {done.returncode}: {said}")


def reason(error: CommandError) -> str:
    """Return the server's own words where qmgr has passed some on, or else the whole error."""
    said = re.search(r"svr=\S+ (.*?) ?(qmgr: |$)", str(error))
    return said.group(1) if said else str(error)


def _decoded(output: bytes) -> str:
    return output.decode("utf-8", "replace")


def _new_delimiter() -> str:
    """Return a delimiter that no comment or value can hold."""
    return f"<{os.urandom(6).hex()}>"


# Reading from the server.


def read_vnodes(path: Optional[str] = None) -> List[Vnode]:
    """Read the vnodes from the server, or from a listing that was saved at `path`."""
    if path:
        return read_file(path)
    delimiter = _new_delimiter()
    with _output("pbsnodes", "-av", "-F", "dsv", "-D", delimiter) as file:
        return read_stream(file, "the output of pbsnodes", delimiter)


def qstat(*options: str) -> Iterator[Tuple[str, Attributes]]:
    """Yield the name and attributes of each job, or with -Q each queue, or with -B the server."""
    delimiter = _new_delimiter()
    with _output("qstat", "-f", "-F", "dsv", "-D", delimiter, *options) as file:
        for line in file:
            title, *fields = _decoded(line).rstrip("\n").split(delimiter)
            if not fields or ": " not in title:
                continue
            attributes = {}
            for field in fields:
                key, _, value = field.partition("=")
                attributes[key] = value
            yield title.partition(": ")[2], attributes


def resources_under(attributes: Attributes, attribute: str) -> Dict[str, str]:
    """Return the resources of an attribute such as `Resource_List`, by their own names."""
    prefix = attribute + "."
    return {key[len(prefix) :]: text for key, text in attributes.items() if key.startswith(prefix)}


def is_openpbs_20() -> bool:
    """Say whether the server is 20.0.1. A build of 22.05 from its source calls itself 20.0.0."""
    return any(attributes.get("pbs_version") == "20.0.1" for _, attributes in qstat("-B"))


def reservations() -> Listing:
    by_id: Listing = {}
    attributes: Attributes = {}
    with _output("pbs_rstat", "-f") as file:
        for line in _decoded(file.read()).splitlines():
            key, equals, value = line.partition(" = ")
            if line.startswith("Resv ID: "):
                attributes = by_id.setdefault(line.split()[-1], {})
            elif equals:
                attributes.setdefault(key, value)
    return by_id


def query(command: str) -> bytes:
    """Run one command of qmgr, and return its output."""
    done = _run("qmgr", "-c", command)
    if b"unauthorized" in done.stderr:  # Without privilege, `list hook` says so and still exits 0.
        raise _failure("qmgr", done)
    if done.returncode and b"No Active" not in done.stderr:
        raise _failure("qmgr", done)
    return done.stdout


def listing(kind: str) -> Listing:
    """Return every `hook`, `resource` or `sched`."""
    command = f"list {kind}"
    if kind == "sched":
        command += f" @default {_SCHEDULER_ATTRIBUTES}"
    text = _decoded(query(command)).replace("\n\t", "")  # qmgr wraps a long value.
    objects: Listing = {}
    attributes: Attributes = {}
    for line in text.splitlines():
        key, equals, value = line.strip().partition(" = ")
        if equals:
            attributes[key] = value
        elif line.lower().startswith(kind + " "):
            attributes = {}
            objects[line.split()[1]] = attributes
    return objects


def definitions() -> ByName[Attributes]:
    """Return the `type` and `flag` of each resource that the site has defined."""
    return ByName(listing("resource"))


def types_in(definitions: Listing) -> ByName[str]:
    return ByName({name: definition.get("type", "") for name, definition in definitions.items()})


def schedulers() -> List[sched_config.Scheduler]:
    return [_scheduler(name, attributes) for name, attributes in listing("sched").items()]


def _scheduler(name: str, attributes: Attributes) -> sched_config.Scheduler:
    folder = attributes.get("sched_priv", "")
    return sched_config.Scheduler(
        name,
        host=attributes.get("sched_host", "its host"),
        folder=folder,
        running=attributes.get("state") != "down",
        text=sched_config.read(folder),
    )


# Changing the server.


def run_script(commands: Sequence[str], files: Mapping[str, bytes]) -> None:
    """Run commands of qmgr, up to the first that fails. They find `files` in the current folder."""
    script = "".join(command + "\n" for command in commands).encode()
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            with open(os.path.join(folder, name), "wb") as file:
                file.write(data)
        done = _run("qmgr", "-a", input=script, cwd=folder, timeout=SCRIPT_SECONDS)
    if done.returncode:
        raise _failure("qmgr", done)


def take_a_job_id() -> None:
    """Make it safe to set the server's attributes, if the site lets root ask for a reservation."""
    _run(*job_ids.IMPOSSIBLE_RESERVATION)


def qalter(job: str, options: List[str]) -> None:
    """Alter a job. A refusal is no error, since the job may have started."""
    _run("qalter", *options, job)


def wake(qmgr: Callable[[str], bytes]) -> None:
    """Start a scheduling cycle. A host's new value starts none, and the next may be minutes away.

    PBS's only way is to turn scheduling on, so each scheduler is asked just before whether it is.
    `qmgr` runs one command, and returns its output.
    """
    listed = qmgr("list sched @default scheduling")
    for name in re.findall(rb"(?m)^Sched ([\w.-]+)\n +scheduling = True$", listed):
        qmgr(f"set sched {name.decode()} scheduling=True")


# Writing commands for qmgr.


def creation(resource: Resource) -> str:
    """Return the command that defines the resource."""
    return f"create resource {resource.name} type={resource.kind},flag={resource.flag}"


def is_plain_name(name: str) -> bool:
    """Say whether the name of a vnode, queue or hook can stand in a command as it is."""
    return bool(re.fullmatch(r"\w[\w.\[\]-]*", name, re.ASCII))


def quote(value: str) -> Optional[str]:
    """Return the value as one word for qmgr, or None if qmgr has no way to write it."""
    if re.fullmatch(r"[\w.+-]+", value, re.ASCII):
        return value
    if not re.fullmatch(r"[ -~]+", value) or "&" in value:
        return None
    for mark in ('"', "'"):
        if mark not in value:
            return mark + value + mark
    return None


def as_shell(command: str) -> str:
    """Return the command as a line to paste into a shell."""
    if re.fullmatch(r"[\w @=,./+-]*", command, re.ASCII):
        return f'qmgr -c "{command}"'
    return f"qmgr -c {shlex.quote(command)}"
