"""Reads and changes a request through PBS's own objects, which no other module here touches."""

from typing import Any, List, Optional, Sequence

from ...model.resources import MATCH, ByName
from ...model.values import BOOLEAN, FLOAT, LONG, SIZE, STRING, text_of_pbs_value
from ...pbs import routing
from ...pbs.select_spec import quantity
from ...requests import select_advice
from ...requests.select_advice import Defaults, Terms, has_gpus
from ...requests.translation import as_typed
from ...system.errors import JobError
from .rewriting import Rewrite

# qsub gives each of these a value. Another client need not, and need send no variables either.
_FROM_QSUB = ("Checkpoint", "Hold_Types", "Join_Path", "Keep_Files", "Mail_Points", "Rerunable")
_FINDER = "(env; pwd) | LC_ALL=C.UTF-8 grep -axv '.*'"
_BOOLEAN_ATTRIBUTES = ("block", "create_resv_from_job", "release_nodes_on_stageout")
# What a hook is given for Y, N, and any other spelling that only PBS's commands know.
_UNKNOWN_TRUTH = "-1"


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

    # The request.

    def asked(self) -> Terms:
        """Return its `-l` values, as they stand after any `apply`."""
        if self._asked is None:
            self._asked = _texts_of(self._request.Resource_List, self._types)
        return self._asked

    def apply(self, rewrite: Optional[Rewrite]) -> None:
        if rewrite is None:
            return
        self._asked = None
        resources = self._request.Resource_List
        for name in rewrite.removed:
            if self.is_qalter:
                resources[name] = None
            else:
                delattr(resources, name)  # With None, PBS would still take a number for asked.
        for name, text in rewrite.added.items():
            resources[name] = self._typed(name, text)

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
        return str(self._event.requestor)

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

    def before_qalter(self) -> Terms:
        """Return its `-l` values, with the terms that its words stand for."""
        return as_typed(_texts_of(self._event.job_o.Resource_List, self._types))

    def had_a_word(self) -> bool:
        """Say whether it has a word of `discovery_match` outside its select."""
        return MATCH.name in _texts_of(self._event.job_o.Resource_List, self._types)

    def present_defaults(self) -> Defaults:
        """Return the defaults of the queue that it is in."""
        queue = self._event.src_queue if self.is_qmove else self._event.job_o.queue
        return self._queues().defaults_of(str(queue or ""))

    def submit_arguments(self) -> str:
        return str(self._whole_job().Submit_arguments or "")

    def _whole_job(self) -> Any:
        return self._event.job_o if self.is_qalter else self._request

    # The server's queues and vnodes.

    def destinations(self, asked: Terms) -> List[Defaults]:
        """List the defaults of each queue in which a request for `asked` can end up."""
        if self.is_reservation:
            return [self._queues().defaults_of("")]
        queue = str(self._whole_job().queue or "")
        if not self.is_qmove:
            queue = queue.split("@")[0]  # It is here, whatever its owner has called this server.
        return self._queues().destinations(queue, asked)

    def _queues(self) -> "_Queues":
        return _Queues(self.pbs.server(), self._types, self._pools)

    def is_a_node(self, name: str) -> bool:
        return self.pbs.server().vnode(name) is not None


class _Queues:
    """Reads from the server what its queues add to a job, and where they route it."""

    def __init__(self, server: Any, types: ByName[str], pools: Sequence[str]) -> None:
        self.server = server
        self.types = types
        self.pools = pools

    def destinations(self, queue: str, asked: Terms) -> List[Defaults]:
        """List the defaults of each queue that a job sent to `queue` can end up in."""
        first = queue or str(self.server.default_queue or "")
        routes = list(routing.routes(first, self.onward, str(self.server.name)))
        if len(routes) > 1:
            possible = [route for route in routes if self.may_pass(route, asked)]
            routes = possible or routes
        defaults = []
        for name in dict.fromkeys(route[-1] for route in routes):
            if routing.is_remote(name):
                defaults.append(Defaults())  # What another server adds cannot be known here.
            elif self.queue(name) is not None:
                defaults.append(self.defaults_of(name))
        return defaults

    def defaults_of(self, name: str) -> Defaults:
        """Return what that queue and the server add. With no name, it is the server's alone."""
        queue = self.queue(name)
        queues_own = self.texts(queue, "default_chunk")
        of_chunks = {**self.texts(self.server, "default_chunk"), **queues_own}
        defaults = self.over_the_servers(queue, "resources_default")
        # For a job with no select, a maximum serves as a default too.
        without_select = {**self.over_the_servers(queue, "resources_max"), **defaults}
        return Defaults(
            select=defaults.get("select"),
            gives_gpus=has_gpus(of_chunks, False, self.pools),
            gives_gpus_without_select=has_gpus(without_select, False, self.pools),
            of_chunks=list(queues_own),
            copied={**of_chunks, **without_select},
            default_chunk=of_chunks,
            limits={**self.texts(queue, "resources_min"), **self.texts(queue, "resources_max")},
        )

    def may_pass(self, route: List[str], asked: Terms) -> bool:
        return not any(self.keeps_out(name, asked) for name in route)

    def keeps_out(self, name: str, asked: Terms) -> bool:
        """Say whether the queue's limits surely keep the job out."""
        queue = self.queue(name)
        if queue is None:
            return False
        judged = set(asked)
        # PBS puts the totals of a default select in place of the job's own.
        for chunk in select_advice.parse(self.defaults_of(name).select):
            judged -= chunk.terms.keys()
        least = self.texts(queue, "resources_min")
        most = self.texts(queue, "resources_max")
        for resource in judged:
            wanted = quantity(asked[resource])
            if resource in least and wanted < quantity(least[resource]):
                return True
            if resource in most and wanted > quantity(most[resource]):
                return True
        return False

    def onward(self, name: str) -> Optional[str]:
        queue = self.queue(name)
        if queue is None or not queue.route_destinations:
            return None
        return str(queue.route_destinations)

    def queue(self, name: str) -> Any:
        """Return PBS's object, or None if this server has no such queue."""
        if not name or routing.is_remote(name):
            return None
        return self.server.queue(name)

    def over_the_servers(self, queue: Any, attribute: str) -> Terms:
        return {**self.texts(self.server, attribute), **self.texts(queue, attribute)}

    def texts(self, owner: Any, attribute: str) -> Terms:
        if owner is None:
            return {}
        return _texts_of(getattr(owner, attribute), self.types)


def _texts_of(resources: Any, types: ByName[str]) -> Terms:
    """Return the resources that are set in one of PBS's lists, even to 0 or False."""
    resources["ncpus"]  # PBS fills a stored list in at the first look, and has no keys before.
    texts = {}
    for name in resources.keys():  # noqa: SIM118
        value = resources[name]
        if value is not None and str(value):
            texts[name] = text_of_pbs_value(value, types.get(name, ""))
    return texts
