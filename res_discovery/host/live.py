"""Everything that a probe may learn about a machine comes through a Host."""

import os

from ..system.errors import ProbeError
from ..system.hints import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Sequence, Tuple
from ..system.text import system_path, whole_number

if TYPE_CHECKING:
    from ..system.programs import Output

FILE_LIMIT = 32 * 2**20
_WILDCARDS = frozenset("*?[")


class Host:
    """This reads the live machine. A file that is missing or unreadable reads as None."""

    live = True
    # Whether the probes should also find the UUIDs and files by which a job is given a device.
    identifies = False
    # Whether a probe may wait for hardware that is still starting. No job's start should.
    can_wait = True

    def __init__(self, pbs_conf: Optional[Dict[str, str]] = None) -> None:
        self.pbs_conf = pbs_conf or {}
        self.deadline = 0.0
        self.memory: Dict[str, Tuple[Any, Any]] = {}
        self._read_already: Dict[str, Optional[str]] = {}

    def begin(self, probe: str) -> None:
        """Is called before each probe, so that a capture can raise the error that it recorded."""

    def locate(self, path: str) -> bytes:
        return system_path(path)

    def read_bytes(self, path: str) -> Optional[bytes]:
        chunks, length = [], 0
        try:
            descriptor = os.open(self.locate(path), os.O_RDONLY)
            try:
                for chunk in iter(lambda: os.read(descriptor, 65536), b""):
                    chunks.append(chunk)
                    length += len(chunk)
                    if length > FILE_LIMIT:
                        raise ProbeError(f"{path} is past the limit of {FILE_LIMIT >> 20} MiB")
            finally:
                os.close(descriptor)
        except (OSError, ValueError):
            return None
        return b"".join(chunks)

    def read(self, path: str) -> Optional[str]:
        data = self.read_bytes(path)
        return None if data is None else data.decode("utf-8-sig", "replace").strip()

    def read_once(self, path: str) -> Optional[str]:
        """Reads a slow file that several probes need, and keeps its text for the others."""
        if path not in self._read_already:
            self._read_already[path] = self.read(path)
        return self._read_already[path]

    def read_number(self, path: str) -> Optional[int]:
        return whole_number(self.read(path))

    def list(self, path: str) -> List[str]:
        try:
            names = os.listdir(self.locate(path))
        except (OSError, ValueError):
            return []
        return sorted(name.decode("utf-8", "surrogateescape") for name in names)

    def exists(self, path: str) -> bool:
        return "\0" not in path and os.path.exists(self.locate(path))

    def link_name(self, path: str) -> Optional[str]:
        """Returns the last part of a symbolic link's target, or None if `path` is no link."""
        folder, name = os.path.split(path)
        try:
            target = os.readlink(os.path.join(self.locate(folder), system_path(name)))
        except OSError:
            return None
        return os.path.basename(target).decode("utf-8", "replace")

    def boot_id(self) -> Optional[str]:
        return self.read("/proc/sys/kernel/random/boot_id")

    def resolved(self, path: str) -> str:
        """Returns the path with every symbolic link in it followed."""
        root = os.path.realpath(self.locate("/")).rstrip(b"/")
        return os.path.realpath(self.locate(path))[len(root) :].decode("utf-8", "surrogateescape")

    def mode(self, path: str) -> int:
        """Returns the file's permission bits, or 0. Call it within `ask` or `deduce`."""
        try:
            return os.stat(self.locate(path)).st_mode
        except (OSError, ValueError):
            return 0

    def is_executable(self, path: str) -> bool:
        return os.path.isfile(self.locate(path)) and os.access(self.locate(path), os.X_OK)

    def which(self, program: str, folders: Sequence[str]) -> Optional[str]:
        """Finds the program in the first of the folders that has it."""
        for folder in folders:
            for path in self.find_all(program, [folder]):
                return path
        return None

    def find_all(self, program: str, folders: Sequence[str]) -> List[str]:
        """Lists each copy of the program. A folder may have a shell's wildcards."""
        paths = []
        for pattern in folders:
            paths += [os.path.join(folder, program) for folder in self._expand(pattern)]
        return list(filter(self.is_executable, paths))

    def _expand(self, pattern: str) -> List[str]:
        """Lists the folders that a pattern matches, from the last by name, which may be newest."""
        if _WILDCARDS.isdisjoint(pattern) or self.exists(pattern):
            return [pattern]
        import fnmatch

        parent, name = os.path.split(pattern.rstrip("/"))
        found = []
        for folder in self._expand(parent):
            if _WILDCARDS.isdisjoint(name):
                names = [name]
            else:
                names = fnmatch.filter(self.list(folder), name)
            found += [os.path.join(folder, each) for each in reversed(names)]
        return found

    def ask(self, question: str, answer: Callable[[], Any]) -> Any:
        """Calls `answer` for data that is in no file. A capture gives what it stored, or None."""
        return answer()

    def deduce(self, question: str, answer: Callable[[], Any]) -> Any:
        """Calls `answer`, which reads files that are too private for a capture.

        A capture stores the result, not the files that it came from. A tree with no stored result
        has its files read.
        """
        stored = self.ask(question, lambda: [answer()])  # In a list, as None is an answer too.
        return stored[0] if stored else answer()

    def has_answer(self, question: str) -> bool:
        """Says whether this is a capture that has stored an answer to the question."""
        return False

    def run(self, argv: Sequence[str], user: str = "") -> "Output":
        """Runs a program, as `user` if one is given. Call it within `ask`, so that it replays."""
        from ..system import programs

        return programs.run(argv, self.deadline, user)

    def remember(self, key: str, inputs: Any, compute: Callable[[], Any]) -> Any:
        """Returns what `compute` gives, and keeps that between runs while `inputs` are the same."""
        if key not in self.memory or self.memory[key][0] != inputs:
            self.memory[key] = (inputs, compute())
        return self.memory[key][1]
