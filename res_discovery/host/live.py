"""Everything that a probe may learn about a machine comes through a Host."""

import os

from ..base.errors import ProbeError
from ..base.hints import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Sequence, Tuple
from ..base.text import decode, system_path, whole_number

if TYPE_CHECKING:
    from .programs import Output

FILE_LIMIT = 32 * 2**20


class Host:
    """The live machine. What is missing or unreadable reads as None."""

    live = True
    # Whether the probes should also find the UUIDs and files by which a job is given a device.
    identifies = False

    def __init__(self, pbs_conf: Optional[Dict[str, str]] = None) -> None:
        self.pbs_conf = pbs_conf or {}
        self.deadline = 0.0
        self.memory: Dict[str, Tuple[Any, Any]] = {}
        self._read_already: Dict[str, Optional[str]] = {}

    def begin(self, probe: str) -> None:
        """A capture raises here what the probe met when it was made."""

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
        return None if data is None else decode(data).strip()

    def read_once(self, path: str) -> Optional[str]:
        """For a slow file that several probes need."""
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
        """The last part of a symbolic link's target."""
        folder, name = os.path.split(path)
        try:
            target = os.readlink(os.path.join(self.locate(folder), system_path(name)))
        except OSError:
            return None
        return os.path.basename(target).decode("utf-8", "replace")

    def boot_id(self) -> Optional[str]:
        return self.read("/proc/sys/kernel/random/boot_id")

    def resolved(self, path: str) -> str:
        """With no link in it."""
        root = os.path.realpath(self.locate("/")).rstrip(b"/")
        return os.path.realpath(self.locate(path))[len(root) :].decode("utf-8", "surrogateescape")

    def is_executable(self, path: str) -> bool:
        return os.path.isfile(self.locate(path)) and os.access(self.locate(path), os.X_OK)

    def which(self, program: str, folders: Sequence[str]) -> Optional[str]:
        paths = (os.path.join(folder, program) for folder in folders)
        return next(filter(self.is_executable, paths), None)

    def ask(self, question: str, answer: Callable[[], Any]) -> Any:
        """What only a live machine can say, as plain data. A capture replays it, or gives None."""
        return answer()

    def deduce(self, question: str, answer: Callable[[], Any]) -> Any:
        """From files that a capture must not hold. It has the answer; another tree, the files."""
        stored = self.ask(question, lambda: [answer()])  # In a list, as None is an answer too.
        return stored[0] if stored else answer()

    def has_answer(self, question: str) -> bool:
        """Whether it is a capture of a machine that was asked that."""
        return False

    def run(self, argv: Sequence[str], user: str = "") -> "Output":
        """For use within `ask`. With `user`, it has nothing of root's."""
        from . import programs

        return programs.run(argv, self.deadline, user)

    def remember(self, key: str, inputs: Any, compute: Callable[[], Any]) -> Any:
        """Plain data that is slow to compute, kept between runs while `inputs` stay the same."""
        if key not in self.memory or self.memory[key][0] != inputs:
            self.memory[key] = (inputs, compute())
        return self.memory[key][1]
