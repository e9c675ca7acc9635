"""Moves into a job's chunks what PBS would refuse or ignore outside them. It knows nothing of PBS.

A request that names none of our resources, and no GPUs, is left as it is.
"""

import re
from typing import Callable, Dict, List, NamedTuple, Optional, Sequence

from ...config.file import Config
from ...discovery.catalogue import CATALOGUE
from ...model.faults import GPU_DEGRADED
from ...model.resources import Resource
from ...requests import select_advice
from ...requests.select_advice import ChunkFiller, Defaults
from ...system.errors import JobError
from .checks import our_host_resources

# PBS's own resources that belong in a chunk.
_PBS_OF_HOSTS = (
    *("ncpus", "mem", "vmem", "hbmem", "mpiprocs", "ompthreads"),
    *("arch", "host", "vnode", "vntype", "aoe", "eoe", "naccelerators", "accelerator"),
    *("accelerator_model", "accelerator_memory", "accelerator_group"),
)
# A new `nodes=` says these anew.
_OF_NODES = ("ncpus", "mpiprocs", "host", "vnode")

Terms = Dict[str, str]
IsANode = Callable[[str], bool]


class Rewrite(NamedTuple):
    """A change to a job's `-l` values."""

    added: Terms
    removed: List[str] = []


class StoredJob(NamedTuple):
    select: str
    # PBS makes the select of such a job anew from its other values, at each change.
    is_plain: bool
    has_nodes: bool
    has_default_select: bool
    # What its owner has asked of the hosts outside the chunks.
    outside: Terms


class Rewriter:
    def __init__(
        self,
        config: Config,
        types: Dict[str, str],
        flags: Dict[str, str],
        heeded: Sequence[str] = (),
    ) -> None:
        """`types` and `flags` are the server's definitions, by lower-case name.

        `heeded` also has the resources that an earlier config published. Scripts still name them.
        """
        self.of_hosts = {*_PBS_OF_HOSTS, *(name for name in flags if "h" in flags[name])}
        summed = (name for name in flags if "n" in flags[name] or "f" in flags[name])
        self.consumables = {name: types[name] for name in summed if name in types}
        published = our_host_resources(config, flags)
        for name in map(str.lower, heeded):
            if "h" in flags.get(name, "") and name in types:
                given_up = CATALOGUE.get(name, Resource(name, types[name]))
                published.setdefault(name, given_up._replace(flag=flags[name]))
        self.resources = {k: each for k, each in published.items() if "n" not in each.flag}
        self.pools = list(config.shared.gpu.pools)
        self.counters = ["ngpus", *self.pools]
        self.amounts = self.of_hosts & {"ngpus", *(published.keys() - self.resources.keys())}
        health_names = config.shared.health_names() if config.has_gate else {}
        self.gpu_gate = health_names.get(GPU_DEGRADED, "")

    def ours(self, asked: Terms) -> Terms:
        """Picks our resources, less those that jobs use up."""
        return {name: text for name, text in asked.items() if name.lower() in self.resources}

    def _host_terms(self, asked: Terms) -> Terms:
        return {name: text for name, text in asked.items() if name.lower() in self.of_hosts}

    def _must_be_heeded(self, terms: Terms) -> bool:
        return bool(self.ours(terms)) or any(name.lower() in self.amounts for name in terms)

    def _filler(self, destinations: Sequence[Defaults]) -> ChunkFiller:
        return ChunkFiller(self.resources, destinations, self.pools, self.consumables)

    def has_misplaced(self, asked: Terms) -> bool:
        """Beside a select, PBS itself refuses an amount, and says why."""
        return bool(self.ours(asked)) if "select" in asked else self._must_be_heeded(asked)

    def submission(
        self, asked: Terms, destinations: Sequence[Defaults], is_a_node: IsANode
    ) -> Optional[Rewrite]:
        """Judges a qsub or a pbs_rsub. Raises JobError, with the fix, where it cannot be mended."""
        filler = self._filler(destinations)
        if "select" in asked:
            ours = self.ours(asked)
            return _with_select(filler.into(asked["select"], ours, overwrite=False), ours)
        terms = self._host_terms(asked)
        if "nodes" not in asked:
            return _with_select(filler.under_a_default(terms), terms)
        if "place" in asked:
            return None  # PBS refuses that.
        return _in_place_of_nodes(filler, asked["nodes"], terms, is_a_node)

    def changes_the_chunks(self, asked: Terms) -> bool:
        return "select" in asked or "nodes" in asked or self._must_be_heeded(asked)

    def stored(self, job: Terms, here: Defaults, arguments: str) -> StoredJob:
        """Tells what a job's owner has asked for from what PBS has copied in from its queue."""
        select = job.get("select", "")
        chunks = select_advice.parse(select)
        has_default_select = select == here.select
        outside = {}
        for name, text in self._host_terms(job).items():
            if text != here.copied.get(name) or _is_typed(name, arguments):
                outside[name] = text
        is_one_chunk = [chunk.copies for chunk in chunks] == [1]
        is_plain = is_one_chunk and job.get("place") == "pack" and not has_default_select
        is_plain = is_plain and not _is_typed("select", arguments)
        if is_plain:  # Then each of ours in the select stands beside it too.
            is_plain = all(job.get(k) == text for k, text in self.ours(chunks[0].terms).items())
            outside = {name: text for name, text in outside.items() if name in chunks[0].terms}
        if not is_plain:
            # Its amounts are PBS's sums. Beside a select of its own, the rest can only be copies.
            is_ignored = "nodes" in job or has_default_select
            outside = self.ours(outside) if is_ignored else {}
        return StoredJob(select, is_plain, "nodes" in job, has_default_select, outside)

    def alteration(
        self, asked: Terms, job: StoredJob, destinations: Sequence[Defaults], is_a_node: IsANode
    ) -> Optional[Rewrite]:
        """Judges a qalter. A new select or nodes= must not lose what the job has outside it."""
        filler = self._filler(destinations)
        if "select" in asked:
            ours = {**self.ours(job.outside), **self.ours(asked)}
            if not ours:
                return None
            return _with_select(filler.into(asked["select"], ours, overwrite=False), ours)
        if "nodes" in asked:
            return self._new_nodes(asked, job, filler, is_a_node)
        if job.is_plain:
            return None
        if not (self.ours(asked) or job.has_nodes or job.has_default_select):
            return None  # PBS refuses an amount beside the job's own select.
        terms = {**job.outside, **self._host_terms(asked)}
        rewrite = _with_select(filler.into(job.select, terms, overwrite=True), terms)
        if rewrite and job.has_nodes:
            rewrite.removed.append("nodes")
        return rewrite

    def _new_nodes(
        self, asked: Terms, job: StoredJob, filler: ChunkFiller, is_a_node: IsANode
    ) -> Optional[Rewrite]:
        terms = {name: text for name, text in job.outside.items() if name not in _OF_NODES}
        terms.update(self._host_terms(asked))
        # PBS ignores a new nodes= once we have written the job's select.
        of_each_host: Terms = {}
        if not (job.is_plain or job.has_nodes or job.has_default_select):
            for chunk in select_advice.parse(job.select):
                if self.ours(chunk.terms) and not of_each_host:
                    of_each_host = chunk.without(*_OF_NODES, *terms).terms
        if not (of_each_host or self._must_be_heeded(terms)):
            return None
        rewrite = _in_place_of_nodes(filler, asked["nodes"], terms, is_a_node)
        chunks = select_advice.parse(rewrite.added["select"])
        for chunk in chunks:
            chunk.terms.update(of_each_host)
        rewrite.added["select"] = "+".join(map(str, chunks))
        return rewrite

    def check_move(self, job: StoredJob, destinations: Sequence[Defaults]) -> None:
        """A plain job's select gives way to the new queue's default. No hook can mend that."""
        ours = self.ours(job.outside)
        if job.is_plain and ours and any(each.select for each in destinations):
            fix = f"qalter -l select={job.select} first, or submit it there anew"
            raise select_advice.refusal(ours, "under that queue's default select", fix)

    def may_get_gpus(self, asked: Terms, destinations: Sequence[Defaults]) -> bool:
        by_default = any(each.gives_gpus for each in destinations)
        selects = [asked.get("select")]
        if "select" not in asked:
            selects = [each.select for each in destinations]
            by_default = by_default or any(each.gives_gpus_without_select for each in destinations)
            if select_advice.has_gpus(asked, by_default, self.pools):
                return True
        chunks = [chunk for select in selects for chunk in select_advice.parse(select)]
        return any(select_advice.has_gpus(chunk.terms, by_default, self.pools) for chunk in chunks)

    def gated(
        self, asked: Terms, destinations: Sequence[Defaults], is_a_node: IsANode
    ) -> Optional[Rewrite]:
        """Keeps the job's GPUs off hosts whose GPUs are degraded."""
        name = self.gpu_gate
        if destinations and all(name in each.of_chunks for each in destinations):
            return None
        gives_gpus = any(each.gives_gpus for each in destinations)
        selects = {each.select for each in destinations}
        if "select" in asked:
            written: Optional[Rewrite] = Rewrite({"select": asked["select"]})
        elif "nodes" in asked:
            written = self.submission(asked, destinations, is_a_node) if gives_gpus else None
        elif len(selects) == 1 and selects != {None}:
            written = self.submission(asked, destinations, is_a_node)
        else:
            gives_gpus = gives_gpus or any(each.gives_gpus_without_select for each in destinations)
            needs_term = select_advice.needs_term(asked, name, gives_gpus, self.pools)
            return Rewrite({name: "False"}) if needs_term else None
        if written is None:
            return None
        select = select_advice.with_term(written.added["select"], name, gives_gpus, self.pools)
        if select == written.added["select"]:
            return None
        return written._replace(added={**written.added, "select": select})


def _is_typed(name: str, arguments: str) -> bool:
    """`arguments` is qsub's command line. It lacks what a script's `#PBS` lines ask for."""
    return bool(re.search(rf"(?:[>, ]|-l){re.escape(name)}=", arguments))


def _with_select(select: Optional[str], moved: Terms) -> Optional[Rewrite]:
    """With no select, the request is PBS's to judge."""
    return Rewrite({"select": select}, sorted(moved)) if select else None


def _in_place_of_nodes(
    filler: ChunkFiller, nodes: str, terms: Terms, is_a_node: IsANode
) -> Rewrite:
    try:
        return Rewrite(filler.for_nodes(nodes, terms, is_a_node), ["nodes", *sorted(terms)])
    except ValueError as error:
        raise JobError(f"{error}; write a select, such as -l select=2:ncpus=4:ngpus=1") from None
