"""Everything that a probe may learn about a machine comes through a Host."""

import os

from ..system.errors import ProbeError
from ..system.hints import (
    TYPE_CHECKING,
    Any,
    Callable,
    Dict,
    List,
    Optional,
    Sequence,
    Tuple,
    TypeVar,
)
from ..system.text import system_path, whole_number

if TYPE_CHECKING:
    from ..system.programs import Output

T = TypeVar("T")
FILE_LIMIT = 32 * 2**20
_WILDCARDS = frozenset("*?[")


class Host:
    """The live machine. A file that is missing or unreadable reads as None."""

    live = True
    # Whether the probes should also find the UUIDs and files by which a job is given a device.
    identifies = False
    # Whether a probe may wait for hardware that is still starting. No job's start should.
    can_wait = True

    def __init__(self, pbs_conf: Optional[Dict[str, str]] = None) -> None:
        self.pbs_conf = pbs_conf or {}
        self.deadline = 0.0
        # What `remember` keeps between runs: for each key, the inputs and the result.
        self.memory: Dict[str, Tuple[Any, Any]] = {}
        self._read_already: Dict[str, Optional[str]] = {}

    def begin(self, probe: str) -> None:
        """Start a probe. A capture raises here the error that it has recorded for it."""

    def locate(self, path: str) -> bytes:
        """Return the path to give to the operating system."""
        return system_path(path)

    def read_bytes(self, path: str) -> Optional[bytes]:
        data = bytearray()
        try:
            descriptor = os.open(self.locate(path), os.O_RDONLY)
            try:
                for chunk in iter(lambda: os.read(descriptor, 65536), b""):
                    data += chunk
                    if len(data) > FILE_LIMIT:
                        raise ProbeError(f"{path} is past the limit of {FILE_LIMIT >> 20} MiB")
            finally:
                os.close(descriptor)
        except (OSError, ValueError):
            return None
        return bytes(data)

    def read(self, path: str) -> Optional[str]:
        """Return the file's text, without the white space around it."""
        data = self.read_bytes(path)
        if data is None:
            return None
        return data.decode("utf-8-sig", "replace").strip()

    def read_once(self, path: str) -> Optional[str]:
        """Read a slow file that several probes need, and keep its text for the others."""
        if path not in self._read_already:
            self._read_already[path] = self.read(path)
        return self._read_already[path]

    def read_number(self, path: str) -> Optional[int]:
        return whole_number(self.read(path))

    def read_fields(self, path: str, separator: str) -> Dict[str, str]:
        """Read a file that has a key and a value on each line. A key's first line counts."""
        fields: Dict[str, str] = {}
        for line in (self.read(path) or "").splitlines():
            key, _, value = line.partition(separator)
            fields.setdefault(key.strip(), value.strip())
        return fields

    def list(self, path: str) -> List[str]:
        """List the names in a folder, in order."""
        try:
            names = os.listdir(self.locate(path))
        except (OSError, ValueError):
            return []
        return sorted(name.decode("utf-8", "surrogateescape") for name in names)

    def paths_in(self, folder: str) -> List[str]:
        return [f"{folder}/{name}" for name in self.list(folder)]

    def exists(self, path: str) -> bool:
        return "\0" not in path and os.path.exists(self.locate(path))

    def link_name(self, path: str) -> Optional[str]:
        """Return the last part of a symbolic link's target, or None if `path` is no link."""
        folder, name = os.path.split(path)
        try:
            target = os.readlink(os.path.join(self.locate(folder), system_path(name)))
        except OSError:
            return None
        return os.path.basename(target).decode("utf-8", "replace")

    def boot_id(self) -> Optional[str]:
        return self.read("/proc/sys/kernel/random/boot_id")

    def resolved(self, path: str) -> str:
        """Return the path with every symbolic link in it followed."""
        root = os.path.realpath(self.locate("/")).rstrip(b"/")
        return os.path.realpath(self.locate(path))[len(root) :].decode("utf-8", "surrogateescape")

    def mode(self, path: str) -> int:
        """Return the file's permission bits, or 0. Call it within `ask` or `deduce`."""
        try:
            return os.stat(self.locate(path)).st_mode
        except (OSError, ValueError):
            return 0

    def is_executable(self, path: str) -> bool:
        return os.path.isfile(self.locate(path)) and os.access(self.locate(path), os.X_OK)

    def which(self, program: str, folders: Sequence[str]) -> Optional[str]:
        """Find the program in the first folder that has it, and touch no later one."""
        for folder in folders:
            paths = self.find_all(program, [folder])
            if paths:
                return paths[0]
        return None

    def find_all(self, program: str, folders: Sequence[str]) -> List[str]:
        """List each copy of the program. A folder may have a shell's wildcards."""
        paths = []
        for pattern in folders:
            paths += [os.path.join(folder, program) for folder in self._expand(pattern)]
        return list(filter(self.is_executable, paths))

    def _expand(self, pattern: str) -> List[str]:
        """List the folders that a pattern matches, from the last by name, which may be newest."""
        if _WILDCARDS.isdisjoint(pattern) or self.exists(pattern):
            return [pattern]
        import fnmatch

        parents, last_part = os.path.split(pattern.rstrip("/"))
        folders = []
        for parent in self._expand(parents):
            if _WILDCARDS.isdisjoint(last_part):
                names = [last_part]
            else:
                names = fnmatch.filter(self.list(parent), last_part)
            folders += [os.path.join(parent, name) for name in reversed(names)]
        return folders

    def ask(self, question: str, answer: Callable[[], T]) -> Optional[T]:
        """Call `answer` for data that is in no file. A capture gives what it stored, or None."""
        return answer()

    def deduce(self, question: str, answer: Callable[[], T]) -> T:
        """Call `answer`, which reads files that are too private for a capture.

        A capture stores the result, not the files that it came from. A tree with no stored result
        has its files read.
        """
        stored = self.ask(question, lambda: [answer()])  # In a list, as None is an answer too.
        return stored[0] if stored else answer()

    def has_answer(self, question: str) -> bool:
        """Say whether this is a capture that has stored an answer to the question."""
        return False

    def run(self, argv: Sequence[str], user: str = "") -> "Output":
        """Run a program, as `user` if one is given. Call it within `ask`, so that it replays."""
        from ..system import programs

        return programs.run(argv, self.deadline, user)

    def remember(self, key: str, inputs: object, compute: Callable[[], T]) -> T:
        """Return what `compute` gives, and keep that between runs while `inputs` are the same."""
        if key not in self.memory or self.memory[key][0] != inputs:
            self.memory[key] = (inputs, compute())
        result: T = self.memory[key][1]
        return result
