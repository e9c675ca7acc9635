"""Reads and changes a request through PBS's own objects."""

from typing import Any, List, Optional, Sequence

from ...model.resources import MATCH, ByName
from ...model.values import BOOLEAN, FLOAT, LONG, SIZE, STRING
from ...requests.select_advice import Defaults, Terms, as_options
from ...requests.translation import Translator, as_typed
from ...system.errors import JobError
from .queues import Queues, texts_of
from .rewriting import Rewrite

# qsub gives each of these a value. Another client need not, and need send no variables either.
_FROM_QSUB = ("Checkpoint", "Hold_Types", "Join_Path", "Keep_Files", "Mail_Points", "Rerunable")
_FINDER = "(env; pwd) | LC_ALL=C.UTF-8 grep -axv '.*'"
_BOOLEAN_ATTRIBUTES = ("block", "create_resv_from_job", "release_nodes_on_stageout")
# What a hook is given for Y, N, and any other spelling that only PBS's commands know.
_UNKNOWN_TRUTH = "-1"
# Who asks when another server passes a job on.
_SERVERS = ("Server", "root")


class Event:
    """One qsub, qalter, qmove or pbs_rsub."""

    def __init__(self, pbs: Any, types: ByName[str], pools: Sequence[str]) -> None:
        self.pbs = pbs
        self._types = types
        self._pools = pools
        self._event = pbs.event()
        kind = self._event.type
        self.is_qsub: bool = kind == pbs.QUEUEJOB
        self.is_qalter: bool = kind == pbs.MODIFYJOB
        self.is_qmove: bool = kind == pbs.MOVEJOB
        self.is_reservation: bool = kind == pbs.RESVSUB
        # At a qalter, this has only what is being changed.
        self._request = self._event.resv if self.is_reservation else self._event.job
        self._asked: Optional[Terms] = None
        self._queues: Optional[Queues] = None
        self._unset: List[str] = []
        if self.is_qalter:
            named = self._request.Resource_List.keys()
            self._unset = [name for name in named if name not in self.asked()]

    # The request.

    def asked(self) -> Terms:
        """Return its `-l` values, as they stand after any `apply`."""
        if self._asked is None:
            self._asked = texts_of(self._request.Resource_List, self._types)
        return self._asked

    def unset(self) -> List[str]:
        """Name the resources that a qalter unsets, as in `-l gpu_model=`."""
        return self._unset

    def apply(self, rewrite: Optional[Rewrite]) -> None:
        """Make the whole change, or else raise JobError. Half of one could lose a term."""
        if rewrite is None:
            return
        self._asked = None
        resources = self._request.Resource_List
        try:
            for name in rewrite.removed:
                if self.is_qalter:
                    resources[name] = None
                else:
                    delattr(resources, name)  # With None, PBS would still take a number for asked.
            for name, text in rewrite.added.items():
                resources[name] = self._typed(name, text)
        except Exception as error:  # PBS has classes of its own.
            options = as_options(rewrite.added)[:500]
            raise JobError(f"PBS does not take this request as {options}: {error}") from None

    def _typed(self, name: str, text: str) -> Any:
        if name in ("select", "place"):
            return getattr(self.pbs, name)(text)
        kind = self._types.get(name, STRING)
        if kind == BOOLEAN:
            return text == "True"
        if kind == SIZE:
            return self.pbs.size(text)
        return {LONG: int, FLOAT: float}.get(kind, str)(text)

    def user(self) -> str:
        if self.is_qalter:
            return str(self._event.job_o.Job_Owner).partition("@")[0]
        requestor = str(self._event.requestor)
        if self.is_qsub and requestor in _SERVERS:
            return str(self._request.Job_Owner or requestor).partition("@")[0]
        return requestor

    def checkpoint(self) -> str:
        """Return the value of qsub's `-c`."""
        return str(self._request.Checkpoint or "")

    def set_checkpoint(self, text: str) -> None:
        self._request.Checkpoint = self.pbs.checkpoint(text)

    # What PBS loses of a request when it hands that to any submit hook.

    def refuse_lost_text(self) -> None:
        """Refuse a job with text that is not UTF-8. PBS gives a hook None, and then drops it."""
        job = self._request
        if any(getattr(job, name) is None for name in _FROM_QSUB):
            return
        if job.Variable_List is None:
            raise JobError(
                "a variable or the folder's name is not UTF-8, so PBS would drop all variables; "
                f"unless it is given with -v, this finds it: {_FINDER}"
            )
        if job.executable and job.Submit_arguments is None:
            raise JobError("an argument is not UTF-8, so PBS would drop it; put it in a script")

    def refuse_unknown_booleans(self) -> None:
        booleans = {name: getattr(self._request, name, None) for name in _BOOLEAN_ATTRIBUTES}
        resources = self._request.Resource_List
        for name in resources.keys():  # noqa: SIM118
            if self._types.get(name) == BOOLEAN:
                booleans[name] = resources[name]
        for name, value in booleans.items():
            if str(value) == _UNKNOWN_TRUTH:
                raise JobError(
                    f"write {name}=True or {name}=False; PBS hides other forms from a hook"
                )

    # The job that a qalter or a qmove is about, as the server has it.

    def before_qalter(self, translator: Translator) -> Terms:
        """Return its `-l` values, with the terms that its words stand for."""
        stored = texts_of(self._event.job_o.Resource_List, self._types)
        translator.unpacked(stored)  # A term that the site has given up must not just vanish.
        return as_typed(stored)

    def had_a_word(self) -> bool:
        """Say whether it has a word of `discovery_match` outside its select."""
        return MATCH.name in texts_of(self._event.job_o.Resource_List, self._types)

    def present_defaults(self) -> Defaults:
        """Return the defaults of the queue that it is in."""
        queue = self._event.src_queue if self.is_qmove else self._event.job_o.queue
        return self._read_queues().defaults_of(str(queue or ""))

    def submit_arguments(self) -> str:
        return str(self._whole_job().Submit_arguments or "")

    def _whole_job(self) -> Any:
        return self._event.job_o if self.is_qalter else self._request

    # The server's queues and vnodes.

    def destinations(self, asked: Terms) -> List[Defaults]:
        """List the defaults of each queue in which a request for `asked` can end up."""
        if self.is_reservation:
            return [self._read_queues().defaults_of("")]
        queue = str(self._whole_job().queue or "")
        if not self.is_qmove:
            queue = queue.split("@")[0]  # It is here, whatever its owner has called this server.
        return self._read_queues().destinations(queue, asked)

    def _read_queues(self) -> Queues:
        if self._queues is None:
            self._queues = Queues(self.pbs.server(), self._types, self._pools)
        return self._queues

    def is_a_node(self, name: str) -> bool:
        return self.pbs.server().vnode(name) is not None
