"""What the submit hook and the periodic hook tell each other about `discovery_match`.

The submit hook leaves a note for each word that a user needs, and hurries the periodic hook. That
one sets the words on the vnodes, and leaves a summary of the vnodes for the submit hook. Each file
has one writer, so the server never waits for a lock.
"""

import contextlib
import hashlib
import os
import subprocess
from typing import Dict, List, NamedTuple, Optional, Set, Tuple

from ..pbs import paths
from ..requests.matching import Survey
from ..system.errors import JobError
from ..system.files import load, private_folder, save

USER_LIMIT = 32
TOTAL_LIMIT = 512
PERIODIC_HOOK = paths.HOOK_NAME + "_server"
# The periodic hook's period in seconds, for as long as some word is missing from the vnodes.
HURRIED = 1
_NOTES = "words"
_SUMMARY = "vnodes"


class Need(NamedTuple):
    word: str
    user: str


class Notes:
    """One file for each need. Its time says when a job or reservation last came with it."""

    def __init__(self, server_priv: str) -> None:
        self.server_priv = server_priv
        self.folder = paths.own_file(server_priv, _NOTES)

    def _path(self, need: Need) -> str:
        return f"{self.folder}/{hashlib.sha256(ascii(tuple(need)).encode()).hexdigest()[:32]}"

    def read(self) -> Dict[Need, float]:
        """Return each need, with its time."""
        needs = {}
        with contextlib.suppress(FileNotFoundError):
            for entry in os.scandir(self.folder):
                stored = load(entry.path)
                if isinstance(stored, tuple) and not entry.name.endswith(".tmp"):
                    with contextlib.suppress(FileNotFoundError):
                        needs[Need(*stored)] = entry.stat().st_mtime
        return needs

    def write(self, need: Need) -> None:
        """Raises OSError."""
        private_folder(self.server_priv, "res_discovery", _NOTES)
        if not save(self._path(need), tuple(need)):
            raise OSError(f"{self.folder} is full, or not writable by root alone")

    def remove(self, need: Need) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(need))

    def admit(self, words: Set[str], user: str) -> None:
        """Note that the user needs these words. Raises JobError if that would pass a limit."""
        try:
            self._admit(words, user)
        except OSError as error:
            raise JobError(f"the server cannot note this request: {error}") from None

    def _renew(self, need: Need) -> bool:
        """Give a note the present time. Return False if it is missing or damaged."""
        if load(self._path(need)) is None:
            return False
        try:
            os.utime(self._path(need))
        except FileNotFoundError:
            return False
        return True

    def _admit(self, words: Set[str], user: str) -> None:
        new = {word for word in words if not self._renew(Need(word, user))}
        if not new:
            return
        needs = self.read()
        remedy = "use one that is in use, or wait for a job to end"
        if len(new | {need.word for need in needs if need.user == user}) > USER_LIMIT:
            raise JobError(
                f"your jobs can have {USER_LIMIT} different expressions at once; {remedy}"
            )
        in_use = {need.word for need in needs}
        if not new <= in_use and len(new | in_use) > TOTAL_LIMIT:
            raise JobError(
                f"all jobs can have {TOTAL_LIMIT} different expressions at once; {remedy}"
            )
        for word in new:
            self.write(Need(word, user))


class Summary(NamedTuple):
    survey: Survey
    # The words that are on every vnode that satisfies them.
    ready: List[str]
    # What the default `place` of the server or of some queue groups by.
    default_groups: List[str]


def summary_path(server_priv: str) -> str:
    return paths.own_file(server_priv, _SUMMARY)


def read_summary(server_priv: str) -> Optional[Summary]:
    stored = load(summary_path(server_priv))
    if not isinstance(stored, tuple):
        return None
    survey, ready, default_groups = stored
    return Summary(Survey(*survey), ready, default_groups)


def write_summary(server_priv: str, summary: Summary) -> None:
    """Raises OSError."""
    if summary == read_summary(server_priv):
        return
    folder = private_folder(server_priv, "res_discovery")
    stored = (tuple(summary.survey), summary.ready, summary.default_groups)
    if not save(summary_path(server_priv), stored):
        raise OSError(f"{folder} is full, or not writable by root alone")


def forget(server_priv: str) -> None:
    """Remove the summary, for when the words are taken off the vnodes."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(summary_path(server_priv))


def is_hurried(server_priv: str) -> bool:
    """Say whether the periodic hook runs every second. Raises OSError if there is no such hook."""
    with open(paths.hook_file(server_priv, "HK", PERIODIC_HOOK), "rb") as file:
        return b"freq=%d" % HURRIED in file.read().split()


def period_command(seconds: int) -> str:
    """Return the qmgr command. PBS starts the period anew, and lets a run that has begun go on."""
    return f"set hook {PERIODIC_HOOK} freq={seconds}"


def call(conf: Dict[str, str], program: str, *arguments: str) -> Tuple[List[str], Dict[str, str]]:
    """Return the arguments and the environment with which a server's hook runs a PBS command."""
    # The server has dropped its own environment, which may be what named pbs.conf.
    variables = dict(os.environ)
    variables.update({name: text for name, text in conf.items() if text})
    return [os.path.join(conf["PBS_EXEC"], "bin", program), *arguments], variables


_hurrying: "List[subprocess.Popen[bytes]]" = []


def hurry(conf: Dict[str, str]) -> None:
    """Have the periodic hook run soon. The server can answer qmgr only once this hook has ended."""
    if any(process.poll() is None for process in _hurrying):
        return
    argv, variables = call(conf, "qmgr", "-c", period_command(HURRIED))
    nowhere = subprocess.DEVNULL
    with contextlib.suppress(OSError):  # The word is then set in the next period.
        if not is_hurried(paths.server_priv(conf)):
            qmgr = subprocess.Popen(
                argv, env=variables, stdin=nowhere, stdout=nowhere, stderr=nowhere
            )
            _hurrying[:] = [qmgr]
