"""The submit hook's dealings with PBS. It runs inside the server, for every job."""

import functools
import os
from typing import Any, Callable, Dict, List, Optional, Tuple

from ...config.file import Config, read_config_file
from ...model.site_facts import SiteFacts
from ...pbs import definitions, paths
from ...requests.select_advice import Defaults
from ...system.errors import ConfigError, JobError
from ...system.text import printable
from .checks import Checks
from .event import Queues, check_booleans, check_text, have, texts_of
from .rewriting import Rewrite, Rewriter

_Names = Tuple[str, ...]
_Stamp = Optional[Tuple[int, int]]


def run(pbs: Any, site: Optional[Dict[str, Any]] = None) -> None:
    try:
        _Request(pbs, SiteFacts(**(site or {}))).judge()
    except JobError as error:
        pbs.event().reject(printable(str(error)))


class _Site:
    """What the config and the definitions mean for requests."""

    def __init__(self, server_priv: str, kept: _Names, has_gate: bool, heeded: _Names) -> None:
        path = paths.server_definitions(server_priv)
        self.types, flags = definitions.read(path), definitions.read(path, "flag")
        has_gpu_hooks = os.path.exists(_gpu_hook(server_priv))
        self.problem = ""  # It is logged once.
        try:
            config = _config(paths.hook_file(server_priv, "CF"), kept, has_gate)
        except ConfigError as error:
            self.problem = f"the config is invalid, so the last one installed is used: {error}"
            config = _last_config(server_priv, kept, has_gate)
        self.checks = Checks(config, self.types, flags, has_gpu_hooks)
        self.fences_gpus = has_gpu_hooks and config.shared.gpu.assign
        self.rewriter = Rewriter(config, self.types, flags, heeded)


def _config(path: str, kept: Tuple[str, ...], has_gate: bool) -> Config:
    return Config(read_config_file(path) if os.path.exists(path) else b"{}", kept, has_gate)


def _last_config(server_priv: str, kept: Tuple[str, ...], has_gate: bool) -> Config:
    try:
        return Config(read_config_file(paths.last_config(server_priv)), kept, has_gate)
    except ConfigError:
        return Config(b'{"publish": []}')


@functools.lru_cache(maxsize=1)
def _site(server_priv: str, kept: _Names, has_gate: bool, heeded: _Names, *stamps: _Stamp) -> _Site:
    """The server's interpreter lives on, so the files are read again only when they change."""
    return _Site(server_priv, kept, has_gate, heeded)


def _gpu_hook(server_priv: str) -> str:
    return paths.hook_file(server_priv, "HK", "res_discovery_gpu_start")


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_mtime_ns, status.st_size


class _Request:
    def __init__(self, pbs: Any, facts: SiteFacts) -> None:
        self.pbs, self.event = pbs, pbs.event()
        self.server_priv = private = paths.server_priv(pbs.pbs_conf)
        config = paths.hook_file(private, "CF")
        files = (config, paths.server_definitions(private), _gpu_hook(private))
        kept, heeded = tuple(facts.kept), tuple(facts.host_resources)
        self.site = _site(private, kept, facts.has_gate, heeded, *map(_stamp, files))
        if self.site.problem:
            pbs.logmsg(pbs.LOG_ERROR, printable(f"res_discovery_submit: {self.site.problem}"))
            self.site.problem = ""
        self.rewriter = self.site.rewriter
        self.request = self.event.resv if self.event.type == pbs.RESVSUB else self.event.job

    def judge(self) -> None:
        kind, pbs = self.event.type, self.pbs
        if kind == pbs.MOVEJOB:
            self.judge_move()
            return
        if kind == pbs.QUEUEJOB:
            check_text(self.request)
        check_booleans(self.request, self.site.types)
        asked = self.asked()
        self.site.checks.check(asked, self.some_vnode_has)
        if kind == pbs.MODIFYJOB:
            self.apply(self.alteration(asked))
        elif self.rewriter.has_misplaced(asked):  # Most jobs have none, and the server is spared.
            self.apply(self.rewriter.submission(asked, self.destinations(asked), self.is_a_node))
        if self.rewriter.gpu_gate:
            self.add_the_gate()
        if self.site.fences_gpus and kind != pbs.RESVSUB:
            self.rule_out_checkpoints()

    def rule_out_checkpoints(self) -> None:
        """PBS runs no hook for a job that restarts from one, so it could use other jobs' GPUs."""
        asked, wish = self.asked(), str(self.request.Checkpoint or "")
        is_altered = self.event.type == self.pbs.MODIFYJOB
        if wish == "n" or (is_altered and not (wish or self.rewriter.changes_the_chunks(asked))):
            return
        if is_altered:
            asked = {**texts_of(self.event.job_o.Resource_List, self.site.types), **asked}
        if not self.rewriter.may_get_gpus(asked, self.destinations(asked)):
            return
        if wish.startswith(("c", "w")):
            raise JobError(f"a job with GPUs cannot restart from a checkpoint here; drop -c {wish}")
        self.request.Checkpoint = self.pbs.checkpoint("n")

    def alteration(self, asked: Dict[str, str]) -> Optional[Rewrite]:
        if not self.rewriter.changes_the_chunks(asked):
            return None
        earlier = texts_of(self.event.job_o.Resource_List, self.site.types)
        here = self.queues().of(str(self.event.job_o.queue or ""))
        job = self.rewriter.stored(earlier, here, str(self.event.job_o.Submit_arguments or ""))
        return self.rewriter.alteration(asked, job, self.destinations(earlier), self.is_a_node)

    def judge_move(self) -> None:
        stored = self.asked()
        if self.rewriter.ours(stored):
            here = self.queues().of(str(self.event.src_queue or ""))
            job = self.rewriter.stored(stored, here, str(self.request.Submit_arguments or ""))
            self.rewriter.check_move(job, self.destinations(stored))

    def add_the_gate(self) -> None:
        asked = self.asked()
        destinations = self.destinations(asked)
        if self.event.type == self.pbs.MODIFYJOB:
            if not asked.keys() & {"select", "nodes", *self.rewriter.counters}:
                return  # Only those change its GPUs.
            destinations = [each._replace(select=None) for each in destinations]  # It has one.
        self.apply(self.rewriter.gated(asked, destinations, self.is_a_node))

    def apply(self, rewrite: Optional[Rewrite]) -> None:
        if rewrite is None:
            return
        resources = self.request.Resource_List
        for name in rewrite.removed:
            if self.event.type == self.pbs.MODIFYJOB:
                resources[name] = None
            else:
                delattr(resources, name)  # With None, PBS would still take a number for asked.
        makers: Dict[str, Callable[[str], Any]] = {
            "select": self.pbs.select,
            "place": self.pbs.place,
            self.rewriter.gpu_gate: lambda text: text == "True",
        }
        for name, text in rewrite.added.items():
            resources[name] = makers[name](text)

    def asked(self) -> Dict[str, str]:
        return texts_of(self.request.Resource_List, self.site.types)

    def queues(self) -> Queues:
        return Queues(self.pbs.server(), self.site.types, self.rewriter.pools)

    def destinations(self, asked: Dict[str, str]) -> List[Defaults]:
        if self.event.type == self.pbs.RESVSUB:
            return [self.queues().of("")]
        job = self.event.job_o if self.event.type == self.pbs.MODIFYJOB else self.request
        queue = str(job.queue or "")
        if self.event.type != self.pbs.MOVEJOB:
            queue = queue.split("@")[0]  # It is here, whatever its owner has called this server.
        return self.queues().ahead(queue, asked)

    def is_a_node(self, name: str) -> bool:
        return self.pbs.server().vnode(name) is not None

    def some_vnode_has(self, name: str, value: str) -> bool:
        return have(self.pbs.server(), self.server_priv, name, value)
