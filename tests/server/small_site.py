"""Both of the server's hooks together under the double of PBS, with vnodes, queues and jobs."""

import itertools
import json
import os
import subprocess
import time
from types import SimpleNamespace

from res_discovery.config.file import Config
from res_discovery.model import packed, values
from res_discovery.model.gpus import Gpu
from res_discovery.model.minimums import gpu_memories, ratings
from res_discovery.model.resources import FACTS, MATCH
from res_discovery.pbs import definitions, select_spec
from res_discovery.probes.gpu import naming
from res_discovery.server import words

from ..job_double import JobPbs, ResourceList, submitted_job
from ..server_double import BAD_TIME
from ..support import write_tree

PERIOD = 120
A100 = Gpu("nvidia", "", "NVIDIA A100-SXM4-40GB", "8.0", 40960, cuda="12.4")
V100 = Gpu("nvidia", "", "Tesla V100-SXM2-16GB", "7.0", 16384, cuda="12.4")
L40S = Gpu("nvidia", "", "NVIDIA L40S", "8.9", 46068, cuda="12.4")
SITES_OWN = {"cluster": ("string", "h"), "tags": ("string_array", "h"), "ngpus": ("long", "nh")}
TRIMMED = {"publish": ["gpu_cap"]}


class Refused(Exception):
    pass


def found_on(cards=(), **others):
    """Return by id what a host with these cards finds."""
    found = {"gpu_cap": None, "gpu_model": None, "gpu_mix": None, "gpu_mem": 0, "gpu_count": 0}
    found.update({"gpu_sliced": False, **naming.resources(cards), **others})
    found["gpu_mem_min"] = gpu_memories(found["gpu_mem"])
    found["spec_min"] = ratings(found.get("spec", 0))
    return found


class SmallSite:
    def __init__(self, home, monkeypatch, kept=(), defined=(), **keys):
        self.home, self.server_priv = home, str(home / "server_priv")
        self.settings = Config(json.dumps(keys).encode(), kept).shared
        self.packed = self.settings.packed()
        named = [self.settings.names.by_name.get(each.name) for each in self.packed.values()]
        ours = [*self.settings.published().values(), *filter(None, named), MATCH]
        self.defined = {each.name: (each.kind, each.flag) for each in ours}
        self.defined.update({**SITES_OWN, "discovery_install": ("string", "r"), **dict(defined)})
        lines = [f"{name} type={kind} flag={flag}\n" for name, (kind, flag) in self.defined.items()]
        hooks = {"res_discovery.CF": json.dumps(keys), "res_discovery.HK": ""}
        write_tree(home / "server_priv", {"resourcedef": "".join(lines), "hooks": hooks})
        self.facts = {"kept": list(kept), "host_resources": [each.name for each in ours]}
        self.facts["period"] = PERIOD
        self.vnodes, self.queues, self.jobs, self.reservations = {}, {}, {}, {}
        self.attributes = {}  # The server's own.
        self.commands, self.questions, self.numbers = [], [], itertools.count(1)
        self.loses_commands = self.drops_answers = False
        self._qmgr(["qmgr", "-c", words.period_command(PERIOD)])
        monkeypatch.setattr(subprocess, "check_output", self._qmgr)
        monkeypatch.setattr(subprocess, "Popen", self._qmgr_in_the_background)
        monkeypatch.setattr(os.path, "samefile", lambda *_: False)
        self.seconds_ahead, real_time = 0, time.time
        monkeypatch.setattr(time, "time", lambda: real_time() + self.seconds_ahead)
        monkeypatch.setattr("res_discovery.server.submit.vnodes._LOOK_SECONDS", 60)

    # The hosts.

    def add(self, name, found=None, vnodes=(), **by_hand):
        """Add a host, or replace it. As its hook does, that takes its words away."""
        texts, facts = {}, {}
        for key, value in (found or {}).items():
            resource = self.settings.names.by_id[key]
            if key in self.packed:
                known_as = self.settings.names.name_of(key) or packed.NAMELESS + key
                facts[known_as] = values.to_text(resource.kind, value)
            elif self.settings.published().get(resource.name) is resource:
                kind, is_single = self.defined[resource.name][0], key in self.settings.single_value
                texts[resource.name] = definitions.fit(resource, value, kind, is_single)
        if facts:
            texts[FACTS] = packed.join_facts(facts)
        types = {key: kind for key, (kind, _) in self.defined.items()}
        for vnode, share in definitions.place(texts, types, name, [name, *vnodes]).items():
            self.vnodes[vnode] = {"host": name, "vnode": vnode, **share, **by_hand}
            for key, text in share.items():
                if types[key] == values.BOOLEAN:
                    self.vnodes[vnode][key] = text == "True"

    def hosts_for(self, job):
        """Let the words be set, and name the vnodes that PBS would find for the first chunk."""
        self.settle()
        terms = select_spec.parse(job.schedselect)[0].terms
        return {name for name, vnode in self.vnodes.items() if self._fits(vnode, terms)}

    def _fits(self, vnode, terms):
        for name, text in terms.items():
            kind = self.defined.get(name, ("string",))[0]
            offered = str(vnode.get(name, ""))
            if name == "ncpus":
                continue
            if kind in values.NUMBERS or kind == values.BOOLEAN:
                have = values.parse(kind, offered or values.NEUTRAL[kind])
                wanted = values.parse(kind, text)
                if have != wanted if kind == values.BOOLEAN else have < wanted:
                    return False
            elif text not in offered.split(","):
                return False
        return True

    def words_on(self, vnode):
        return self.vnodes[vnode].get(MATCH.name, "None")

    # The users' commands. A request is as after `-l`, with a space between its values.

    def qsub(self, request, queue="workq", user="ann", **attributes):
        job = submitted_job(_values(request), queue)
        vars(job).update(attributes)
        self._submit_hook("QUEUEJOB", job=job, requestor=user)
        job.id, job.job_state = f"{next(self.numbers)}.head", JobPbs.JOB_STATE_QUEUED
        job.Job_Owner, job.own = job.Job_Owner or f"{user}@head", _texts(job.Resource_List)
        self.jobs[job.id] = job
        return self._store(job)

    def qalter(self, job, request):
        change = submitted_job(_values(request), None)
        self._submit_hook("MODIFYJOB", job=change, job_o=job, requestor="operator")
        for name in change.Resource_List.keys():  # noqa: SIM118
            job.own.pop(name, None)
        job.own.update(_texts(change.Resource_List))
        return self._store(job)

    def qmove(self, job, queue):
        moving = SimpleNamespace(**{**vars(job), "queue": queue})
        self._submit_hook("MOVEJOB", job=moving, src_queue=job.queue)
        job.queue = queue
        return self._store(job)

    def rsub(self, request):
        reservation = submitted_job(_values(request))
        self._submit_hook("RESVSUB", resv=reservation, requestor="ann")
        reservation.Reserve_Owner = "ann@head"
        self.reservations[f"R{next(self.numbers)}.head"] = reservation
        return reservation.Resource_List["select"]

    def _store(self, job):
        """Give the job the select and the defaults that PBS would."""
        queue = {**self.attributes, **self.queues.get(job.queue, {})}
        stored = {**_section(queue, "resources_default"), **job.own}
        if "nodes" in stored and "select" not in stored:
            chunks, stored["place"] = select_spec.parse_nodes(stored["nodes"], bool)
            stored["select"] = select_spec.join(chunks)
        if "select" not in stored:
            stored = {"ncpus": "1", "place": "pack", **stored}
            of_hosts = {*self.defined, "ncpus", "host", "vnode"} & stored.keys()
            terms = {name: stored[name] for name in sorted(of_hosts)}
            stored["select"] = str(select_spec.Chunk(1, terms))
        chunks = select_spec.parse(stored["select"])
        for name, text in _section(queue, "default_chunk").items():
            for chunk in chunks:
                chunk.terms.setdefault(name, text)
        job.schedselect = select_spec.join(chunks)
        job.select, job.Resource_List = stored.get("select"), ResourceList(stored, stored=True)
        return job

    # The hooks.

    def _pbs(self, kind, vnodes, **event):
        pbs = JobPbs(self.home, kind, self.queues, vnodes, **event)
        pbs.pbs_conf["PBS_EXEC"] = "/no/such"
        pbs.attributes, pbs.server_state.jobs = self.attributes, self.jobs
        pbs.server_state.own["discovery_install"] = "i"
        self.questions, self.commands, self.log = pbs.questions, [], pbs.log
        return pbs

    def _submit_hook(self, kind, **event):
        pbs = self._pbs(kind, self.vnodes, **event).run("submit.py", SITE=self.facts)
        assert pbs.log == []
        if pbs.refusal:
            raise Refused(pbs.refusal)

    def period(self, after=0):
        """Run the periodic hook, so many seconds later. Return the vnodes whose words it set."""
        self.seconds_ahead += after
        copies = {name: dict(vnode) for name, vnode in self.vnodes.items()}
        pbs = self._pbs("PERIODIC", copies, resv_list=self.reservations)
        pbs.run("server.py", parent_started=1, SITE=self.facts)
        if not self.drops_answers:
            for name, written in pbs.written.items():
                self.vnodes[name].update(written)
        return {name for name, written in pbs.written.items() if MATCH.name in written}

    def settle(self):
        """Run it for as long as it is hurried."""
        for _ in range(5):
            if not self.is_hurried():
                return
            self.period()
            assert all("has changed" in line for line in self.log)
        raise AssertionError("it stays hurried")

    def is_hurried(self):
        return words.is_hurried(self.server_priv)

    def has_started_a_cycle(self):
        return "set sched default scheduling=True" in self.commands

    def _qmgr(self, argv, **_):
        if argv[0].endswith("/pbs_rsub"):
            raise subprocess.CalledProcessError(1, argv, BAD_TIME.encode())
        command = argv[2]
        self.commands.append(command)
        if " freq=" in command:
            attributes = {f"server_priv/hooks/{words.PERIODIC_HOOK}.HK": command.split()[-1]}
            write_tree(self.home, attributes)
        return b"Sched default\n    scheduling = True\n\n"

    def _qmgr_in_the_background(self, argv, **_):
        if not self.loses_commands:
            self._qmgr(argv)
        return SimpleNamespace(poll=lambda: 0)


def _values(request):
    if isinstance(request, dict):
        return request
    return dict(part.split("=", 1) for part in request.split())


def _texts(resources):
    return {name: str(value) for name, value in resources.values.items() if value not in (None, "")}


def _section(attributes, prefix):
    return {key.split(".")[1]: text for key, text in attributes.items() if key.startswith(prefix)}
