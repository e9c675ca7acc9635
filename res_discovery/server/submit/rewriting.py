"""Works out how a request must change, so that PBS heeds all of it. It uses none of PBS's objects.

What PBS would refuse or ignore outside a job's chunks goes into them. A request that names none of
our resources, and no GPUs, is left as it is.
"""

import re
from typing import Callable, Dict, List, NamedTuple, Optional, Sequence

from ...config.file import Config
from ...discovery.catalogue import CATALOGUE
from ...model.faults import GPU_DEGRADED
from ...model.resources import MATCH, NGPUS, ByName, Resource
from ...model.values import LONG
from ...pbs import select_spec
from ...pbs.consumables import is_booked_on_hosts
from ...requests import select_advice
from ...requests.select_advice import ChunkFiller, Defaults, Terms
from ...requests.translation import each_term
from ...system.errors import JobError

# PBS's own resources that belong in a chunk.
_PBS_OF_HOSTS = (
    *("ncpus", "mem", "vmem", "hbmem", "mpiprocs", "ompthreads"),
    *("arch", "host", "vnode", "vntype", "aoe", "eoe", "naccelerators", "accelerator"),
    *("accelerator_model", "accelerator_memory", "accelerator_group"),
)
# A new `nodes=` says these anew.
_OF_NODES = ("ncpus", "mpiprocs", "host", "vnode")

IsANode = Callable[[str], bool]


class Rewrite(NamedTuple):
    """A change to a job's `-l` values."""

    added: Terms
    removed: List[str] = []


class StoredJob(NamedTuple):
    """A job that the server has already, and how its select came about."""

    select: str
    # Whether its owner wrote no select or `nodes=`, and no default gave one. PBS makes the select
    # of such a job anew from its other values, at each change.
    is_plain: bool
    has_nodes: bool
    has_default_select: bool
    # What its owner has asked of the hosts outside the chunks.
    outside: Terms

    def has_own_select(self) -> bool:
        """Say whether its owner has written the select, or this hook has."""
        return not (self.is_plain or self.has_nodes or self.has_default_select)


class Rewriter:
    def __init__(
        self,
        config: Config,
        types: Dict[str, str],
        flags: Dict[str, str],
        heeded: Sequence[str] = (),
        is_an_expression: Callable[[str, str], bool] = lambda name, text: False,
    ) -> None:
        """`types` and `flags` are the server's definitions.

        `heeded` also has the resources that an earlier config published. Scripts still name them.
        """
        self.is_an_expression = is_an_expression
        self.types = ByName(types)
        self.flags = ByName(flags)
        self.pools = list(config.shared.gpu.pools)
        # The site's name for `gpu_degraded`, if the gate holds GPU jobs by that.
        self.gpu_gate = ""
        if config.has_gate:
            self.gpu_gate = config.shared.health_names().get(GPU_DEGRADED, "")

        # The type of each resource, ours or the site's, of which a chunk takes an amount.
        self.consumables: Dict[str, str] = {}
        for name, kind in self.types.items():
            if is_booked_on_hosts(self.flags.get(name, "")):
                self.consumables[name] = kind
        # What must be heeded: our resources that describe a host, and those that jobs use up.
        self.resources: ByName[Resource] = ByName()
        self.amounts: ByName[Resource] = ByName()
        for name, resource in self._published(config, heeded).items():
            if is_booked_on_hosts(resource.flag):
                self.amounts[name] = resource
            else:
                self.resources[name] = resource
        if self._is_of_hosts(NGPUS):
            self.amounts[NGPUS] = Resource(NGPUS, LONG)

    def _published(self, config: Config, heeded: Sequence[str]) -> ByName[Resource]:
        """Return the resources of hosts that this config publishes, or an earlier one did."""
        settings = config.shared
        published: ByName[Resource] = ByName()
        for resource in (*settings.published().values(), *settings.packed_with_names(), MATCH):
            if "h" in self.flags.get(resource.name, ""):
                published[resource.name] = resource
        catalogue = ByName(CATALOGUE)
        for name in heeded:
            flags = self.flags.get(name, "")
            if name not in published and name in self.types and "h" in flags:
                resource = catalogue.get(name, Resource(name, self.types[name]))
                published[name] = resource._replace(flag=flags)
        return published

    # What a request names.

    def ours(self, asked: Terms) -> Terms:
        """Pick our resources, less those that jobs use up, and each expression."""
        return {
            name: text
            for name, text in asked.items()
            if name in self.resources or self.is_an_expression(name, text)
        }

    def _host_terms(self, asked: Terms) -> Terms:
        """Pick the resources that belong in a chunk, whoever has defined them."""
        return {name: text for name, text in asked.items() if self._is_of_hosts(name)}

    def _is_of_hosts(self, name: str) -> bool:
        return name.lower() in _PBS_OF_HOSTS or "h" in self.flags.get(name, "")

    def _must_be_heeded(self, terms: Terms) -> bool:
        return bool(self.ours(terms)) or any(name in self.amounts for name in terms)

    def has_misplaced(self, asked: Terms) -> bool:
        """Say whether a new request has anything to move. Most have not."""
        if "select" in asked:
            return bool(self.ours(asked))  # PBS itself refuses an amount there, and says why.
        return self._must_be_heeded(asked)

    def changes_the_chunks(self, asked: Terms) -> bool:
        return "select" in asked or "nodes" in asked or self._must_be_heeded(asked)

    def changes_the_gpus(self, asked: Terms) -> bool:
        changed = ByName(asked)
        return any(name in changed for name in ("select", "nodes", NGPUS, *self.pools))

    def may_get_gpus(self, asked: Terms, destinations: Sequence[Defaults]) -> bool:
        """Say whether the job gets GPUs in any of these queues, by its request or by a default."""
        by_default = any(queue.gives_gpus for queue in destinations)
        if "select" in asked:
            return self._selects_gpus(asked["select"], by_default)
        if any(queue.gives_gpus_without_select for queue in destinations):
            by_default = True
        if select_advice.has_gpus(asked, by_default, self.pools):
            return True
        return any(self._selects_gpus(queue.select, by_default) for queue in destinations)

    def _selects_gpus(self, select: Optional[str], by_default: bool) -> bool:
        chunks = select_advice.parse(select)
        return any(select_advice.has_gpus(chunk.terms, by_default, self.pools) for chunk in chunks)

    # A new job or reservation.

    def submission(
        self, asked: Terms, destinations: Sequence[Defaults], is_a_node: IsANode
    ) -> Optional[Rewrite]:
        """Judge a qsub or a pbs_rsub. Raises JobError, with the fix, where it cannot be mended."""
        filler = self._filler(destinations)
        if "select" in asked:
            ours = self.ours(asked)
            return _with_select(filler.into(asked["select"], ours, overwrite=False), ours)
        terms = self._host_terms(asked)
        if "nodes" not in asked:
            return _with_select(filler.under_a_default(terms), terms)
        if "place" in asked:
            return None  # PBS refuses that beside nodes=.
        return _in_place_of_nodes(filler, asked["nodes"], terms, is_a_node)

    def _filler(self, destinations: Sequence[Defaults]) -> ChunkFiller:
        return ChunkFiller(self.resources, destinations, self.pools, self.consumables)

    # A job that the server has already.

    def stored(self, job: Terms, here: Defaults, arguments: str) -> StoredJob:
        """Tell what a job's owner has asked for from what PBS has copied in from its queue.

        `here` has that queue's defaults, and `arguments` is the job's qsub line.
        """
        select = job.get("select", "")
        has_nodes = "nodes" in job
        has_default_select = select == here.select
        outside = {}
        for name, text in self._host_terms(job).items():
            if text != here.copied.get(name) or _is_typed(name, arguments):
                outside[name] = text

        is_plain = False
        chunks = select_advice.parse(select)
        if not has_default_select and self._looks_made_by_pbs(job, chunks, here, arguments):
            in_chunk = chunks[0].terms
            outside = {name: text for name, text in outside.items() if name in in_chunk}
            # If PBS did make it, each of ours in the select stands beside it too.
            is_plain = set(each_term(self.ours(in_chunk))) <= set(each_term(job))

        if is_plain:
            return StoredJob(select, is_plain, has_nodes, has_default_select, outside)
        # The amounts of any other job are PBS's sums. Beside its own select, the rest are copies.
        ignored_by_pbs = self.ours(outside) if has_nodes or has_default_select else {}
        return StoredJob(select, is_plain, has_nodes, has_default_select, ignored_by_pbs)

    def _looks_made_by_pbs(
        self, job: Terms, chunks: List[select_spec.Chunk], here: Defaults, arguments: str
    ) -> bool:
        """Say whether the job has the one packed chunk that PBS gives a job with no select."""
        if len(chunks) != 1 or chunks[0].copies != 1 or _is_typed("select", arguments):
            return False
        if job.get("place") == "pack":
            return True
        # Any job gets a default place, so then only a term that stands beside the select can tell.
        has_the_default_place = "place" in job and job["place"] == here.copied.get("place")
        return has_the_default_place and bool(self.ours(chunks[0].terms))

    def alteration(
        self, asked: Terms, job: StoredJob, destinations: Sequence[Defaults], is_a_node: IsANode
    ) -> Optional[Rewrite]:
        """Judge a qalter. A new select or nodes= must not lose what the job has outside it."""
        filler = self._filler(destinations)
        if "select" in asked:
            return self._new_select(asked, job, filler)
        if "nodes" in asked:
            return self._new_nodes(asked, job, filler, is_a_node)
        return self._new_terms(asked, job, filler)

    def _new_select(self, asked: Terms, job: StoredJob, filler: ChunkFiller) -> Optional[Rewrite]:
        ours = self.ours({**job.outside, **asked})
        if not ours:
            return None
        return _with_select(filler.into(asked["select"], ours, overwrite=False), ours)

    def _new_nodes(
        self, asked: Terms, job: StoredJob, filler: ChunkFiller, is_a_node: IsANode
    ) -> Optional[Rewrite]:
        terms = self._beside_new_nodes(job.outside)
        terms.update(self._host_terms(asked))
        # PBS ignores a new nodes= once we have written the job's select.
        of_each_host: Terms = {}
        if job.has_own_select():
            of_each_host = self._terms_to_keep(job.select, replaced=list(terms))
        if not of_each_host and not self._must_be_heeded(terms):
            return None
        rewrite = _in_place_of_nodes(filler, asked["nodes"], terms, is_a_node)
        chunks = select_advice.parse(rewrite.added["select"])
        for chunk in chunks:
            for name, text in of_each_host.items():
                select_spec.add_term(chunk.terms, name, text)
        rewrite.added["select"] = select_advice.write(chunks)
        return rewrite

    def _beside_new_nodes(self, terms: Terms) -> Terms:
        """Drop what a new `nodes=` says anew. It cannot say a choice of hosts."""
        return {
            name: text
            for name, text in terms.items()
            if name not in _OF_NODES or self.is_an_expression(name, text)
        }

    def _terms_to_keep(self, select: str, replaced: List[str]) -> Terms:
        """Return the other terms of the first chunk that names a resource of ours, and has some."""
        for chunk in select_advice.parse(select):
            others = self._beside_new_nodes(chunk.without(*replaced).terms)
            if others and self.ours(chunk.terms):
                return others
        return {}

    def _new_terms(self, asked: Terms, job: StoredJob, filler: ChunkFiller) -> Optional[Rewrite]:
        if job.is_plain:
            return None
        if job.has_own_select() and not self.ours(asked):
            return None  # PBS refuses an amount beside the job's own select.
        terms = {**job.outside, **self._host_terms(asked)}
        rewrite = _with_select(filler.into(job.select, terms, overwrite=True), terms)
        if rewrite and job.has_nodes:
            rewrite.removed.append("nodes")
        return rewrite

    def check_move(self, job: StoredJob, destinations: Sequence[Defaults]) -> None:
        """Raise JobError if a qmove would lose a request.

        A plain job's select gives way to the new queue's default, and no hook can mend that.
        """
        ours = self.ours(job.outside)
        if job.is_plain and ours and any(queue.select for queue in destinations):
            fix = f"qalter -l select={job.select} first, or submit it there anew"
            raise select_advice.refusal(ours, "under that queue's default select", fix)

    # The gate.

    def gated(
        self, asked: Terms, destinations: Sequence[Defaults], is_a_node: IsANode
    ) -> Optional[Rewrite]:
        """Return the change that gives the gate's term to each chunk with GPUs, if it needs one."""
        if destinations and all(self.gpu_gate in queue.of_chunks for queue in destinations):
            return None
        gives_gpus = any(queue.gives_gpus for queue in destinations)
        if "select" in asked:
            return self._gated_select(Rewrite({"select": asked["select"]}), gives_gpus)
        if "nodes" in asked and not gives_gpus:
            return None
        default_selects = {queue.select for queue in destinations}
        has_one_default_select = len(default_selects) == 1 and None not in default_selects
        if "nodes" in asked or has_one_default_select:
            # PBS would ignore the term beside these, so the request becomes a select.
            return self._gated_select(self.submission(asked, destinations, is_a_node), gives_gpus)
        if any(queue.gives_gpus_without_select for queue in destinations):
            gives_gpus = True
        if select_advice.needs_term(asked, self.gpu_gate, gives_gpus, self.pools):
            return Rewrite({self.gpu_gate: "False"})
        return None

    def _gated_select(self, rewrite: Optional[Rewrite], gives_gpus: bool) -> Optional[Rewrite]:
        """Add the term to a rewrite's select. Return None if no chunk needs it."""
        if rewrite is None:
            return None
        select = rewrite.added["select"]
        gated = select_advice.with_term(select, self.gpu_gate, gives_gpus, self.pools)
        if gated == select:
            return None
        return Rewrite({**rewrite.added, "select": gated}, rewrite.removed)


def _is_typed(name: str, arguments: str) -> bool:
    """Say whether qsub's command line names a resource. It lacks a script's `#PBS` lines."""
    return bool(re.search(rf"(?:[>, ]|-l){re.escape(name)}=", arguments))


def _with_select(select: Optional[str], moved: Terms) -> Optional[Rewrite]:
    """Return the change that puts a select in place of `moved`. With none, PBS is left to judge."""
    if not select:
        return None
    return Rewrite({"select": select}, sorted(moved))


def _in_place_of_nodes(
    filler: ChunkFiller, nodes: str, terms: Terms, is_a_node: IsANode
) -> Rewrite:
    try:
        return Rewrite(filler.for_nodes(nodes, terms, is_a_node), ["nodes", *sorted(terms)])
    except ValueError as error:
        raise JobError(f"{error}; write a select, such as -l select=2:ncpus=4:ngpus=1") from None
