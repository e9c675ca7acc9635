"""Runs tasks in helper processes, so that nothing they do can hang or crash the hook.

One helper works through a queue, which costs a single fork. If it stalls or dies, every task
still waiting gets a helper of its own.
"""

import os
import select
import time

from . import packing, processes
from .hints import (
    TYPE_CHECKING,
    Any,
    Callable,
    Dict,
    List,
    NamedTuple,
    Optional,
    Sequence,
    TypeVar,
    Union,
)

if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # The same functions, without the cost of importing enum.

# How long the first helper may stall before the waiting tasks get their own.
PATIENCE = 0.1
# After the deadline, the time that a task has to end its own commands and say so.
GRACE = 0.25
REAP_WAIT = 0.2

Result = TypeVar("Result")
Task = Callable[[], Any]


class Unfinished(NamedTuple):
    """Takes the place of the result of a task that crashed or ran out of time."""

    crashed: bool


def run_tasks(
    tasks: Sequence[Callable[[], Result]], deadline: float
) -> List[Union[Result, Unfinished]]:
    """Run up to 256 tasks until `deadline`, on the monotonic clock, and return their results."""
    _occupy_standard_descriptors()
    pool = _Pool(tasks, deadline + GRACE)
    try:
        pool.start_helpers(1)
        pool.collect(min(time.monotonic() + PATIENCE, deadline))
        pool.start_helpers(len(tasks) - pool.claimed)
        pool.collect(deadline + GRACE)
    finally:
        pool.stop()
    return [pool.results.get(index, Unfinished(crashed=False)) for index in range(len(tasks))]


class _Helper:
    def __init__(self) -> None:
        self.unread = b""
        self.task: Optional[int] = None  # The index of the one that it is working on.

    def take_messages(self) -> List[Any]:
        """Return those that have arrived whole. Each has its length in the four bytes before it."""
        messages: List[Any] = []
        while True:
            end = 4 + int.from_bytes(self.unread[:4], "big")
            if len(self.unread) < end:
                return messages
            messages.append(packing.unpack(self.unread[4:end]))
            self.unread = self.unread[end:]


class _Pool:
    def __init__(self, tasks: Sequence[Task], deadline: float) -> None:
        self.tasks = tasks
        self.deadline = deadline
        self.results: Dict[int, Any] = {}
        self.claimed = 0
        self.pids: List[int] = []
        self.listening: Dict[int, _Helper] = {}
        self.poller = select.poll()
        self.queue, inlet = os.pipe()
        os.write(inlet, bytes(range(len(tasks))))
        os.close(inlet)

    def start_helpers(self, count: int) -> None:
        for _ in range(count):
            outlet, inlet = os.pipe()
            try:
                pid = os.fork()
                if pid == 0:
                    self.work(inlet)
            except OSError:  # Out of memory or processes: the tasks are left unfinished.
                os.close(outlet)
                return
            finally:
                os.close(inlet)
            self.pids.append(pid)
            self.listening[outlet] = _Helper()
            self.poller.register(outlet, select.POLLIN)

    def work(self, inlet: int) -> None:
        """Be the helper, until it exits. For each task, send the index and then the result."""
        try:
            _isolate(keep=(self.queue, inlet), deadline=self.deadline)
            with open(inlet, "wb") as pipe:

                def send(message: Any) -> None:
                    data = packing.pack(message)
                    pipe.write(len(data).to_bytes(4, "big") + data)
                    pipe.flush()

                for claim in iter(lambda: os.read(self.queue, 1), b""):
                    send(claim[0])
                    result = self.tasks[claim[0]]()
                    _end_children()
                    send(result)
        finally:
            os._exit(0)

    def collect(self, until: float) -> None:
        while self.listening and len(self.results) < len(self.tasks) and time.monotonic() < until:
            for outlet, _ in self.poller.poll(max(until - time.monotonic(), 0) * 1000):
                self.receive(outlet)

    def receive(self, outlet: int) -> None:
        helper = self.listening[outlet]
        data = os.read(outlet, 65536)
        helper.unread += data
        for message in helper.take_messages():
            if helper.task is None:
                helper.task = message
                self.claimed += 1
            else:
                self.results[helper.task] = message
                helper.task = None
        if data:
            return
        if helper.task is not None:
            self.results[helper.task] = Unfinished(crashed=time.monotonic() < self.deadline)
        self.poller.unregister(outlet)
        del self.listening[outlet]
        os.close(outlet)

    def stop(self) -> None:
        for descriptor in (self.queue, *self.listening):
            os.close(descriptor)
        for pid in self.pids:
            processes.kill(pid)
            processes.kill(-pid)
        # A helper that is stuck in the kernel cannot be killed, so it is not waited for.
        give_up = time.monotonic() + REAP_WAIT
        for pid in self.pids:
            while _is_running(pid) and time.monotonic() < give_up:
                time.sleep(0.0002)


def _is_running(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] == 0
    except ChildProcessError:
        return False


def _occupy_standard_descriptors() -> None:
    """Keep our pipes off descriptors 0 to 2. PBS starts a hook with 0 closed."""
    descriptor = 0
    while descriptor <= 2:
        descriptor = os.open(os.devnull, os.O_RDWR)
    os.close(descriptor)


def _isolate(keep: Sequence[int], deadline: float) -> None:
    os.setpgid(0, 0)
    null = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(null, standard)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in keep:
            os.closerange(descriptor, descriptor + 1)
    # PBS blocks signals, and children would inherit that. The alarm ends an orphaned helper.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), 0) + GRACE)


def _end_children() -> None:
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for process in processes.running():
                    if process.parent == os.getpid():
                        processes.kill(process.pid)
                time.sleep(0.001)
    except ChildProcessError:
        pass
