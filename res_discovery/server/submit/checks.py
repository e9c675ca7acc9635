"""What the submit hook makes of a job's `-l` values. It knows nothing of PBS or of nodes."""

from typing import Collection, Dict, List, NamedTuple, Optional, Sequence

from ...base.errors import JobError
from ...base.text import printable
from ...config.file import Config
from ...model import values
from ...model.faults import GPU_DEGRADED
from ...model.resources import JOB_RESOURCES, WHOLE_AS_STRING
from ...probes.gpu.keys import POOLS
from ...requests import spelling
from ...rules import gpu_gate, select_advice, select_spec
from ...rules.select_advice import ChunkFiller, Defaults
from ...rules.select_spec import term

_PBS_OF_HOSTS = ("ncpus", "mem", "vmem", "arch", "host", "vnode", "mpiprocs", "ompthreads")


class Rewrite(NamedTuple):
    select: str
    moved: List[str]


class Rules:
    def __init__(
        self,
        config: Config,
        job_wide: Collection[str] = (),
        of_hosts: Collection[str] = (),
        strings: Collection[str] = (),
    ) -> None:
        """The three name the server's resources without flag h, with it, and of type string."""
        # PBS itself adds up what is consumable, and shares it out among the chunks.
        ours = {k: each for k, each in config.resources().items() if "n" not in each.flag}
        resources = {k: each for k, each in ours.items() if k.lower() not in job_wide}
        self.host_resources = {name.lower(): each for name, each in resources.items()}
        self.of_hosts = {*_PBS_OF_HOSTS, *of_hosts} - self.host_resources.keys()
        # What a site sets by override or by hand can have any form.
        self.overridden = config.overridden()
        words = [k for k, each in resources.items() if each.kind in (values.STRING, values.ARRAY)]
        arrays = [k for k in words if resources[k].kind == values.ARRAY]
        cut = [k for k in arrays if k.lower() in strings or k in config.shared.single_value]
        self.narrowed = {k for k in cut if resources[k].origin not in WHOLE_AS_STRING}
        self.gpu_gate = (
            config.shared.health_names().get(GPU_DEGRADED, "") if config.has_gate else ""
        )
        self.pools = list(config.shared[POOLS])
        self.excludes_hosts = bool(config.exclude_hosts)
        rolling_out = config.shared.log_only or config.only_hosts
        self.spelt = {"gpu_cmode", *(() if rolling_out else words)}

    def concerns(self, name: str) -> bool:
        is_of_hosts = name.lower() in self.host_resources or name.lower() in self.of_hosts
        return is_of_hosts or name in ("ngpus", "select", "nodes", "place", *JOB_RESOURCES)

    def is_boolean(self, name: str) -> bool:
        resource = self.host_resources.get(name.lower()) or JOB_RESOURCES.get(name)
        return resource is not None and resource.kind == values.BOOLEAN

    def check(self, asked: Dict[str, str]) -> None:
        """Raises JobError for a request that can never match."""
        in_chunks = [chunk.terms for chunk in select_advice.parse(asked.get("select"))]
        for terms in (asked, *in_chunks):
            for key, text in terms.items():
                self._check_spelling(key, select_spec.unquote(text))
        of_pools = {name: text for name, text in asked.items() if name in self.pools}
        if of_pools and "nodes" in asked:
            raise ChunkFiller({}, [], self.pools).beside_nodes(asked["nodes"], of_pools)
        if asked.get("gpu_cmode") == "prohibited" and asked.get("gpu_mps") == "True":
            raise JobError("gpu_mps=true cannot work with gpu_cmode=prohibited; use exclusive")

    def _check_spelling(self, key: str, value: str) -> None:
        resource = self.host_resources.get(key.lower())
        name, origin = (resource.name, resource.origin) if resource else (key, key)
        own = self.overridden.get(name, [])
        if name not in self.spelt or value in own or None in own:
            return
        mistake = spelling.of_resource(resource, value) if resource else spelling.check(key, value)
        if mistake and not spelling.OPERATOR.search(value):
            if resource and resource.rule_words:
                # A host that is left out keeps its hand-set word, which may be any other.
                mistake = mistake if mistake.fix or not self.excludes_hosts else None
            elif name in self.narrowed:
                mistake = spelling.of_one_value(origin, mistake)
        if mistake:
            raise JobError(printable(f"{term(name, value[:100])} can never match: {mistake}"))

    def terms(self, asked: Dict[str, str]) -> Dict[str, str]:
        """Picks our resources of hosts that stand outside the chunks."""
        return {name: text for name, text in asked.items() if name.lower() in self.host_resources}

    def rewrite(
        self,
        asked: Dict[str, str],
        earlier_select: Optional[str] = None,
        destinations: Sequence[Defaults] = (),
    ) -> Optional[Rewrite]:
        """Moves host resources into the chunks. Raises JobError, with the fix, where it cannot.

        A chunk keeps a value of its own, unless that is a default or from before an alteration.
        """
        terms, filler = (
            self.terms(asked),
            ChunkFiller(self.host_resources, destinations, self.pools),
        )
        if not terms:
            return None
        others = {name: text for name, text in asked.items() if name.lower() in self.of_hosts}
        if "nodes" in asked:
            raise filler.beside_nodes(asked["nodes"], terms, others)
        if "select" in asked or earlier_select:
            is_earlier = "select" not in asked
            select = filler.into(asked.get("select", earlier_select), terms, overwrite=is_earlier)
        else:
            select = filler.under_a_default(terms, others)
        if select is None:
            return None
        filler.require_movable(terms, select)
        return Rewrite(select, sorted(terms))

    def alteration(
        self, asked: Dict[str, str], earlier: Dict[str, str], destinations: Sequence[Defaults]
    ) -> Optional[Rewrite]:
        """Judges a qalter. A new select or nodes= must not lose what the job has outside it."""
        carried = {**self.terms(earlier), **self.terms(asked)}
        if "nodes" in asked:
            return self.rewrite({**asked, **carried})
        if "select" in asked:
            filler = ChunkFiller(self.host_resources, destinations, self.pools)
            select = filler.into(asked["select"], carried, overwrite=False) if carried else None
            if select is None:
                return None
            filler.require_movable(self.terms(asked), select)
            return Rewrite(select, sorted(filter(filler.is_movable, carried)))
        if "nodes" in earlier:
            return self.rewrite({**asked, "nodes": earlier["nodes"]})
        if self.has_made_up_select(earlier) or self._seems_plain(earlier, destinations):
            return None
        return self.rewrite(asked, earlier.get("select"), destinations)

    def gate_terms(self, asked: Dict[str, str], destinations: Sequence[Defaults]) -> Dict[str, str]:
        """Gives the `-l` values that keep the job's GPUs off hosts whose GPUs are degraded."""
        name, selects = self.gpu_gate, {each.select for each in destinations}
        if destinations and all(name in each.of_chunks for each in destinations):
            return {}
        gives_gpus = any(each.gives_gpus for each in destinations)
        others = {key: text for key, text in asked.items() if key.lower() in self.of_hosts}
        if "nodes" in asked:  # It has no way to say False, and gets GPUs only from that default.
            if gives_gpus:
                filler = ChunkFiller(self.host_resources, destinations, self.pools)
                raise filler.beside_nodes(asked["nodes"], {name: "False"}, others)
            return {}
        select = asked.get("select") or (selects.pop() if len(selects) == 1 else None)
        if select:
            gated = gpu_gate.with_term(select, name, gives_gpus, self.pools)
            if gated != select and others and "select" not in asked:  # PBS would refuse both.
                where, fix = "under the queue's default select", f"-l select={gated}"
                raise select_advice.refusal(others, where, fix)
            return {"select": gated} if gated != select else {}
        gives_gpus = gives_gpus or any(each.gives_gpus_without_select for each in destinations)
        return {name: "False"} if gpu_gate.needs_term(asked, name, gives_gpus, self.pools) else {}

    def check_move(self, job: Dict[str, str], destinations: Sequence[Defaults]) -> None:
        """A made-up select gives way to the new queue's default, and a hook cannot mend that."""
        if self.has_made_up_select(job) and any(each.select for each in destinations):
            fix = f"qalter -l select={job['select']} first, or submit it there anew"
            raise select_advice.refusal(self.terms(job), "under that queue's default select", fix)

    def _seems_plain(self, job: Dict[str, str], destinations: Sequence[Defaults]) -> bool:
        """Guesses that the owner wrote no select. If that is wrong, PBS refuses the qalter."""
        chunks = select_advice.parse(job.get("select"))
        is_bare = [each.copies for each in chunks] == [1] and not self.terms(chunks[0].terms)
        return is_bare and job.get("place") == "pack" and not any(d.select for d in destinations)

    def has_made_up_select(self, job: Dict[str, str]) -> bool:
        """Says whether PBS made the select from plain `-l` values, as it does at each change."""
        chunks = select_advice.parse(job.get("select"))
        return any(chunk.terms.keys() & self.terms(job).keys() for chunk in chunks)
