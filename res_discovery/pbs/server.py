"""The PBS server, through `qmgr` and `pbsnodes`."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from typing import Any, BinaryIO, Callable, Dict, Iterator, List, Mapping, Optional, Sequence, Tuple

from ..system.errors import CommandError
from . import nodes, paths, sched_config
from .listing import read_file, read_stream

QUERY_SECONDS = 120
SCRIPT_SECONDS = 3600

# For each object, its attributes.
Listing = Dict[str, Dict[str, str]]


def find_program(name: str) -> str:
    folder = paths.load_conf().get("PBS_EXEC", "/opt/pbs") + "/bin"
    program = shutil.which(name) or shutil.which(name, path=folder)
    if not program:
        raise CommandError(f"{name} is neither on PATH nor in {folder}; is PBS installed here?")
    return os.path.abspath(program)


def _run(name: str, *arguments: str, **options: Any) -> "subprocess.CompletedProcess[bytes]":
    options = {"input": b"", "stdout": subprocess.PIPE, "timeout": QUERY_SECONDS, **options}
    try:
        # It inherits our lock, and so holds it even if we are killed.
        argv = [find_program(name), *arguments]
        return subprocess.run(argv, stderr=subprocess.PIPE, close_fds=False, **options)
    except subprocess.TimeoutExpired as error:
        raise CommandError(
            f"the PBS server did not answer {name} in {error.timeout:.0f} s"
        ) from None


def _failure(name: str, done: "subprocess.CompletedProcess[bytes]") -> CommandError:
    said = " ".join((done.stderr or done.stdout or b"").decode("utf-8", "replace").split())[:1000]
    if re.search("unauthori[sz]ed|permission", said, re.IGNORECASE):
        return CommandError(f"no privilege: run this as root on the PBS server's host ({said})")
    if re.search("cannot connect|connection refused|no route|unknown host", said, re.IGNORECASE):
        return CommandError(f"cannot reach the PBS server ({said})")
    return CommandError(f"{name} failed with status {done.returncode}: {said}")


def reason(error: CommandError) -> str:
    """The server's own words, where qmgr has passed some on."""
    said = re.search(r"svr=\S+ (.*?) ?(qmgr: |$)", str(error))
    return said.group(1) if said else str(error)


def read_vnodes(path: Optional[str] = None) -> List[nodes.Vnode]:
    """From the server, or from saved text."""
    if path:
        return read_file(path)
    delimiter = _new_delimiter()
    with _output("pbsnodes", "-av", "-F", "dsv", "-D", delimiter) as file:
        return read_stream(file, "the output of pbsnodes", delimiter)


def _new_delimiter() -> str:
    """One that no comment or value can hold."""
    return f"<{os.urandom(6).hex()}>"


@contextlib.contextmanager
def _output(name: str, *arguments: str) -> Iterator[BinaryIO]:
    """In a file, because it can be larger than is wise to hold."""
    with tempfile.TemporaryFile() as file:
        done = _run(name, *arguments, stdout=file)
        if done.returncode and b"has no node list" not in done.stderr:
            raise _failure(name, done)
        file.seek(0)
        yield file


def is_openpbs_20() -> bool:
    """A build of 22.05 from its source calls itself 20.0.0, so only 20.0.1 can be told."""
    return any(each.get("pbs_version") == "20.0.1" for _, each in qstat("-B"))


def qstat(*options: str) -> Iterator[Tuple[str, Dict[str, str]]]:
    """The name and attributes of each job, or with -Q each queue, or with -B the server."""
    delimiter = _new_delimiter()
    with _output("qstat", "-f", "-F", "dsv", "-D", delimiter, *options) as file:
        for line in file:
            title, *fields = line.decode("utf-8", "replace").rstrip("\n").split(delimiter)
            if fields and ": " in title:
                pairs = (field.partition("=") for field in fields)
                yield title.partition(": ")[2], {key: value for key, _, value in pairs}


def reservations() -> Listing:
    found: Listing = {}
    attributes: Dict[str, str] = {}
    with _output("pbs_rstat", "-f") as file:
        for line in file.read().decode("utf-8", "replace").splitlines():
            key, equals, value = line.partition(" = ")
            if line.startswith("Resv ID: "):
                attributes = found.setdefault(line.split()[-1], {})
            elif equals:
                attributes.setdefault(key, value)
    return found


def qalter(job: str, options: List[str]) -> None:
    """A refusal is no error, since the job may have started."""
    _run("qalter", *options, job)


def query(command: str) -> bytes:
    done = _run("qmgr", "-c", command)
    # Without privilege, `list hook` complains and still exits 0.
    if b"unauthorized" in done.stderr or (done.returncode and b"No Active" not in done.stderr):
        raise _failure("qmgr", done)
    return done.stdout


def listing(kind: str) -> Listing:
    """Every `hook`, `resource` or `sched`."""
    # A scheduler's comment is left out, since it can hold any lines.
    of_a_scheduler = "sched_priv,sched_host,state,partition,only_explicit_psets,do_not_span_psets"
    of_a_scheduler += ",preempt_order,preempt_queue_prio"
    wanted = f" @default {of_a_scheduler}" if kind == "sched" else ""
    text = query(f"list {kind}{wanted}").decode("utf-8", "replace").replace("\n\t", "")
    objects: Listing = {}
    attributes: Dict[str, str] = {}
    for line in text.splitlines():
        key, equals, value = line.strip().partition(" = ")
        if equals:
            attributes[key] = value
        elif line.lower().startswith(kind + " "):
            attributes = objects[line.split()[1]] = {}
    return objects


def schedulers() -> List[sched_config.Scheduler]:
    found = []
    for name, attributes in listing("sched").items():
        host, folder = attributes.get("sched_host", "its host"), attributes.get("sched_priv", "")
        is_running = attributes.get("state") != "down"
        text = sched_config.read(folder)
        found.append(sched_config.Scheduler(name, host, folder, is_running, text))
    return found


def types_in(definitions: Listing) -> Dict[str, str]:
    return {name: found.get("type", "") for name, found in definitions.items()}


def definitions() -> Listing:
    """By lower-case name, since PBS ignores case there."""
    return {name.lower(): found for name, found in listing("resource").items()}


def run_script(commands: Sequence[str], files: Mapping[str, bytes]) -> None:
    """Stops at the first error. Commands name `files` as in the current folder."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            with open(os.path.join(folder, name), "wb") as file:
                file.write(data)
        text = "".join(command + "\n" for command in commands).encode()
        done = _run("qmgr", "-a", input=text, cwd=folder, timeout=SCRIPT_SECONDS)
    if done.returncode:
        raise _failure("qmgr", done)


def quote(value: str) -> Optional[str]:
    """The value as one word for qmgr, or None if qmgr has no way to write it."""
    if re.fullmatch(r"[\w.+-]+", value, re.ASCII):
        return value
    mark = "'" if '"' in value else '"'
    return mark + value + mark if re.fullmatch(r"[ -%'-~]+", value) and mark not in value else None


def as_shell(command: str) -> str:
    """The qmgr command as a line to paste."""
    is_tame = re.fullmatch(r"[\w @=,./+-]*", command, re.ASCII)
    return f'qmgr -c "{command}"' if is_tame else f"qmgr -c {shlex.quote(command)}"


def is_plain_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.\[\]-]*", name, re.ASCII))


def private_folder() -> str:
    conf = paths.load_conf()
    if not conf.get("PBS_HOME"):
        raise CommandError("pbs.conf does not give PBS_HOME; run this on the PBS server's host")
    return paths.server_priv(conf)


# Starts a scheduling cycle. A host's new value starts none, and the next may be minutes away.


def wake(qmgr: Callable[[str], bytes]) -> None:
    """`qmgr` runs one command, and gives its output.

    PBS's only way is to turn scheduling on, so each scheduler is asked just before whether it is.
    """
    listed = qmgr("list sched @default scheduling")
    for name in re.findall(rb"(?m)^Sched ([\w.-]+)\n +scheduling = True$", listed):
        qmgr(f"set sched {name.decode()} scheduling=True")
