"""One run of the server's periodic hook.

It has the server save the values that hosts have changed, logs and records those changes,
sets the words of expressions, puts back what `install` has set, and starts a scheduling cycle when
a waiting job may now run.
"""

import contextlib
import json
import os
import signal
import sys
import time
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from ..config import public_outline
from ..model.faults import DEGRADED, FAULTS
from ..model.resources import ERRORS, INSTALLATION, MATCH, NGPUS, OUTLINE, UNSAVED
from ..model.site_facts import SiteFacts
from ..model.values import NEUTRAL, is_indirect, text_of_pbs_value
from ..pbs import consumables, definitions, paths, server
from ..pbs.sched_config import Scheduler
from ..requests import matching
from ..system.text import printable
from . import history, marking, news, record, schedulers, sizes, words
from .commands import Commands, NotDoneError, RunningServer, server_process
from .record import Record, Values
from .site import Site

# If PBS has not taken the words after so many runs in a row, hurrying does not help.
_MOST_HURRIED_RUNS = 10
# OpenPBS 23.06 saves every vnode after each qmgr command on one. This limits that work in one run.
_MOST_VNODES_SAVED = 2000


def run(pbs: Any, site: Dict[str, Any]) -> None:
    """Run the hook once. `site` has the `SiteFacts` that `install` has written into the script."""
    _Run(pbs, SiteFacts(**site)).run()


class _Run:
    def __init__(self, pbs: Any, site: SiteFacts) -> None:
        self.pbs = pbs
        self.site = site
        self.vnodes = pbs.event().vnode_list or {}
        self.server_priv = paths.server_priv(pbs.pbs_conf)
        self.types = definitions.read(paths.server_definitions(self.server_priv))
        # The type of each resource that hosts publish and the server has defined.
        self.ours = {name: self.types[name] for name in site.host_resources if name in self.types}
        self.last = record.read(self.server_priv)
        known_server = RunningServer(*self.last.server) if self.last.server else None
        self.commands = Commands(pbs.pbs_conf, known_server)
        self.ours.pop(MATCH.name, None)
        self.values = {}
        for name, vnode in self.vnodes.items():
            self.values[name] = matching.with_facts(_texts(vnode, self.ours))
        self.changed = [
            name for name, values in self.values.items() if values != self.last.values.get(name, {})
        ]
        self.hosts = {}  # By vnode.
        self.naturals: Dict[str, str] = {}
        for name, vnode in self.vnodes.items():
            self.hosts[name] = str(vnode.resources_available["host"] or name)
            self.naturals.setdefault(self.hosts[name], name)  # The natural vnode comes first.
        self.sizes = sizes.read(self.vnodes, self.hosts, self.last.sizes)
        self.cycle_is_due = self.last.cycle_is_due
        self.problems: List[str] = []
        self.notes = words.Notes(self.server_priv)
        self.words: Optional[marking.Words] = None
        self.marked: List[str] = []  # The vnodes whose words this run sets.
        self.marking_runs = self.last.marking_runs

    def run(self) -> None:
        try:
            saving = self.have_changes_saved()
            self.unset_the_marks_of_new_cards()
            holds = self.log_news()
            self.note_changes_that_may_help_a_job(holds)
            self.tell_of_indirect_values()
            installed = Site(self.server_priv, self.site.kept, self.site.has_gate)
            self.set_words(installed.vocabulary)
            known = schedulers.find(self.site.schedulers, self.pbs.pbs_conf["PBS_HOME"])
            self.keep_names_in_sched_config(known)
            self.keep_outline(installed, known)
            self.keep_installation()
            self.end_the_default_for_earlier_gpu_jobs()
            released = self.release_new_consumables()
            self.start_cycle_if_due()
        except Exception:
            self.slow_down()  # Or else the fault would be repeated every second.
            raise
        self.add_to_the_history()
        self.set_period()
        self.log_new_problems()
        self.remember(saving, holds, released)
        if not saving and not self.marked:
            _end_without_an_answer()

    # What the hosts have changed.

    def have_changes_saved(self) -> List[str]:
        """Have the server save each changed vnode, and return their names.

        PBS saves a whole vnode when a server's hook sets a value, but not when a host's does.
        """
        saving = set(self.changed)
        if self.last.saving and self.last.asked_by != self.identity():
            saving.update(self.vnodes.keys() & set(self.last.saving))
        for name in saving:
            # It sets none of our own values, which may have changed again since this run began.
            available = self.vnodes[name].resources_available
            available["arch"] = str(available["arch"] or "linux")
        return sorted(saving)

    def unset_the_marks_of_new_cards(self) -> None:
        """Unset `discovery_unsaved`, so that it is new to the vnode at the next change too."""
        if UNSAVED.name not in self.types:
            return
        marked = []
        for name, vnode in self.vnodes.items():
            if vnode.resources_available[UNSAVED.name] and server.is_plain_name(name):
                marked.append(name)
        if not marked:
            return
        # Never `@default`: PBS deletes a vnode's stored resources before it writes them again.
        for name in marked[: max(1, _MOST_VNODES_SAVED // len(self.values))]:
            with self.if_qmgr_fails(f"cannot unset {UNSAVED.name} on {name}"):
                self.qmgr(f"unset node {name} resources_available.{UNSAVED.name}")

    def identity(self) -> Tuple[int, ...]:
        """Return what differs once the server has restarted or the hook has been changed.

        PBS drops the answer of a run that has not ended by then.
        """
        attributes = paths.hook_file(self.server_priv, "HK", self.pbs.event().hook_name)
        return (*server_process(), os.stat(attributes).st_mtime_ns)

    def log_news(self) -> news.Holds:
        """Log which hosts have changed, and which are held or freed. Return the present holds."""
        before = {host: self.last.values.get(vnode, {}) for host, vnode in self.naturals.items()}
        hosts = {host: self.values[vnode] for host, vnode in self.naturals.items()}
        holds = news.holds(hosts, self.site.health_names)
        lines = news.of_changes(before, hosts)
        if self.site.health_names:
            lines += news.of_holds(self.last.holds, holds, hosts, self.site.health_names)
        for line in lines:
            self.log(line)
        return holds

    def note_changes_that_may_help_a_job(self, holds: news.Holds) -> None:
        """Ask for a cycle if a host has changed that can take some job."""
        if any(holds.get(self.hosts[vnode]) != DEGRADED for vnode in self.changed):
            self.cycle_is_due = True

    def add_to_the_history(self) -> None:
        now = time.time()
        changes = []
        has_news = self.changed or self.sizes != self.last.sizes
        if has_news and self.last.naturals:  # With no record, nothing is known to have changed.
            before = _of_hosts(self.last.naturals, self.last.values, self.last.sizes)
            after = _of_hosts(self.naturals, self.values, self.sizes)
            changes = history.between(before, after, now)
        try:
            history.add(self.server_priv, changes, now)
        except OSError as error:
            self.problems.append(f"cannot add to the history of changes: {error}")

    def tell_of_indirect_values(self) -> None:
        """Have the hosts ask the server again if there is a new indirect value.

        A host must know of one before the server is next down, when it sends without asking.
        """
        cannot_tell = "cannot tell the hosts of a new indirect value"
        vnodes = self.changed
        told = self.last.values
        if any(problem.startswith(cannot_tell) for problem in self.last.problems):
            vnodes = list(self.values)
            told = {}
        new = []
        for vnode in vnodes:
            before = told.get(vnode, {})
            for name, text in self.values[vnode].items():
                if is_indirect(text) and before.get(name) != text:
                    new.append(f"{name} on {vnode}")
        if not new:
            return
        with self.if_qmgr_fails(cannot_tell):
            # Any change to the discovery hook has each host ask, and this one changes nothing.
            self.qmgr(f"set hook {paths.HOOK_NAME} user=pbsadmin")
            self.log(f"the hosts will leave these indirect values alone: {', '.join(new)}")

    # The words of expressions.

    def set_words(self, vocabulary: matching.Vocabulary) -> None:
        """Give each vnode the words that it satisfies, and tell the submit hook of the vnodes."""
        if MATCH.name not in self.types:
            return
        views = self.views(vocabulary)
        present = {}
        for name, vnode in self.vnodes.items():
            present[name] = marking.words_of(str(vnode.resources_available[MATCH.name]))
        live = self.find_live_words({word for held in present.values() for word in held})
        missing = self.mark(marking.wanted(views, live, vocabulary), present)
        if missing:
            self.cycle_is_due = True
        summary = words.Summary(
            survey=matching.survey(views.values(), vocabulary),
            ready=sorted(set(live) - missing),
            default_groups=marking.default_groups(self.pbs.server()),
        )
        try:
            words.write_summary(self.server_priv, summary)
        except OSError as error:
            self.problems.append(f"cannot tell the submit hook of the vnodes: {error}")

    def views(self, vocabulary: matching.Vocabulary) -> Values:
        """Return all that a request is judged by. Our own values have been read already."""
        unread = [name for name in vocabulary.to_read() if name not in self.ours]
        types = {name: self.types.get(name, "") for name in unread}
        values = {}
        for name, vnode in self.vnodes.items():
            values[name] = {**_texts(vnode, types), **self.values[name]}
        return matching.views(values, vocabulary.our_names())

    def find_live_words(self, on_vnodes: Set[str]) -> List[str]:
        last = marking.Words(*self.last.words) if self.last.words else None
        self.words = marking.live_words(self.pbs, self.notes, last, on_vnodes)
        if last and not self.words.idle_since.keys() <= last.idle_since.keys():
            # A new word is no sign that PBS drops the answers. The turns of the cycles go on.
            self.marking_runs %= 2
        return list(self.words.idle_since)

    def mark(self, wanted: Dict[str, Set[str]], present: Dict[str, Set[str]]) -> Set[str]:
        """Set the words of each vnode that has others. Return those that some vnode has lacked."""
        missing: Set[str] = set()
        for name, vnode in self.vnodes.items():
            if wanted[name] == present[name] or any(map(is_indirect, present[name])):
                continue
            text = ",".join(sorted(wanted[name])) or NEUTRAL[MATCH.kind]
            vnode.resources_available[MATCH.name] = text
            self.marked.append(name)
            missing |= wanted[name] - present[name]
        return missing

    def awaits_words(self) -> bool:
        """Say whether PBS has yet to take this run's words. It does so once the run has ended."""
        return bool(self.marked) and self.marking_runs < _MOST_HURRIED_RUNS

    def set_period(self) -> None:
        """Run again at once to check the words and start a cycle, or else go back to the period."""
        if not self.awaits_words():
            self.slow_down()
        # The submit hook does not hurry this one while it seems to be hurried already.
        if self.awaits_words() or self.has_new_notes():
            self.change_period(words.HURRIED)

    def slow_down(self) -> None:
        self.change_period(self.site.period)

    def has_new_notes(self) -> bool:
        if self.words is None:
            return False
        return any(need.word not in self.words.idle_since for need in self.notes.read())

    def change_period(self, seconds: int) -> None:
        if self.site.period <= words.HURRIED:
            return
        if words.is_hurried(self.server_priv) != (seconds == words.HURRIED):
            with self.if_qmgr_fails("cannot set this hook's period"):
                self.qmgr(words.period_command(seconds))

    # What `install` has set.

    def keep_names_in_sched_config(self, known: List[Scheduler]) -> None:
        upkeep = schedulers.keep_names(known, self.heeded())
        for line in upkeep.repairs:
            self.log(line)
        self.problems += upkeep.problems

    def heeded(self) -> List[str]:
        return [name for name in self.site.host_resources if name in self.types]

    def keep_outline(self, installed: Site, known: List[Scheduler]) -> None:
        """Tell users' commands of a config, a resource or a `sched_config` that has changed."""
        if OUTLINE.name not in self.types:
            return
        ours = self.site.host_resources
        text = public_outline.text_of(installed.outline, installed.definitions, known, ours)
        if text != str(self.pbs.server().resources_available[OUTLINE.name] or ""):
            with self.if_qmgr_fails(f"cannot set {OUTLINE.name}"):
                self.qmgr(f"set server {public_outline.ATTRIBUTE}={server.quote(text)}")

    def keep_installation(self) -> None:
        """Put back the installation's name. Without it, a host takes its hook for a removed one."""
        name = INSTALLATION.name
        is_defined = name in self.types
        if is_defined and self.pbs.server().resources_available[name]:
            return
        with self.if_qmgr_fails(f"cannot set {name}, without which no host publishes"):
            if not is_defined:
                self.qmgr(server.creation(INSTALLATION))
            self.qmgr(f"set server resources_available.{name}={self.site.installation}")
            self.log(f"put back the server's {name}, without which no host publishes")

    def end_the_default_for_earlier_gpu_jobs(self) -> None:
        """Unset it once the last of those jobs has ended."""
        earlier = record.read_earlier_gpu_jobs(self.server_priv)
        if not earlier or any(self.is_unfinished(job_id) for job_id in earlier.jobs):
            return
        with self.if_qmgr_fails(f"cannot unset default_chunk.{earlier.resource}"):
            if earlier.resource in self.types:
                self.qmgr(f"unset server default_chunk.{earlier.resource}")
            record.forget_earlier_gpu_jobs(self.server_priv)
            self.log(
                "the GPU jobs from before the gate have ended, so a GPU's fault holds no CPU job"
            )
            self.cycle_is_due = True

    def is_unfinished(self, job_id: str) -> bool:
        job = self.pbs.server().job(job_id)
        ended = (self.pbs.JOB_STATE_FINISHED, self.pbs.JOB_STATE_MOVED)
        return job is not None and job.job_state not in ended

    def release_new_consumables(self) -> List[str]:
        """Have a suspended job give back each consumable that the site has defined since `install`.

        Return all that have been added so. Each is added once, so the site can take it off again.
        """
        if self.site.consumables is None:
            return []
        defined = consumables.of_the_site(paths.server_definitions(self.server_priv))
        released = [name for name in self.last.released if name in defined]
        for name in defined:
            if name in self.site.consumables or name in released or name.lower() == NGPUS:
                continue
            if name in self.defined_by_install():  # A newer hook will know whether it is a pool.
                continue
            if not getattr(self.pbs.server(), consumables.ATTRIBUTE):
                continue  # With no list, everything is given back.
            with self.if_qmgr_fails(f"a suspended job keeps its {name}"):
                self.qmgr(f"set server {consumables.ATTRIBUTE}+={name}")
                self.log(f"a suspended job now gives back {name}, which the site has defined")
                released.append(name)
        return released

    def defined_by_install(self) -> List[str]:
        with open(paths.backup(self.server_priv), encoding="utf-8") as file:
            names: List[str] = json.load(file)["added_resources"]
        return names

    # The end of the run.

    def start_cycle_if_due(self) -> None:
        # With words that keep changing, each second run starts one.
        must_wait = self.awaits_words() and not self.marking_runs % 2
        if self.cycle_is_due and not must_wait:
            with self.if_qmgr_fails("cannot start a scheduling cycle"):
                # First, since `wake` must set `scheduling` just after it has read it.
                self.commands.make_sure_of_a_job_id()
                server.wake(self.qmgr)
                self.cycle_is_due = bool(self.marked)

    def log_new_problems(self) -> None:
        for problem in self.problems:
            if problem not in self.last.problems:
                self.log(problem)

    def remember(self, saving: List[str], holds: news.Holds, released: List[str]) -> None:
        now = Record(
            values=self.values,
            saving=saving,
            asked_by=self.identity() if saving else (),
            holds=holds,
            cycle_is_due=self.cycle_is_due,
            problems=self.problems,
            released=released,
            before_fault=self.values_before_faults(),
            words=tuple(self.words) if self.words else None,
            marking_runs=self.marking_runs + 1 if self.marked else 0,
            naturals=self.naturals,
            sizes=self.sizes,
            server=tuple(self.commands.server),
        )
        if now != self.last:
            record.write(self.server_priv, now)

    def values_before_faults(self) -> Values:
        """Return what each vnode that has a fault had before it.

        A host withdraws what has failed, so only this can tell `offers` what kind it is.
        """
        faults = self.site.health_names.get(FAULTS, FAULTS)
        before_fault = {}
        for vnode, texts in self.values.items():
            if texts.get(faults, "None") == "None" and texts.get(ERRORS, "None") == "None":
                continue
            if vnode in self.last.before_fault:
                before_fault[vnode] = self.last.before_fault[vnode]
            else:
                before_fault[vnode] = self.last.values.get(vnode, {})
        return before_fault

    # For every step.

    def qmgr(self, command: str) -> bytes:
        """Run one command, and return its output. Call it under `if_qmgr_fails`."""
        return self.commands.qmgr(command)

    @contextlib.contextmanager
    def if_qmgr_fails(self, problem: str) -> Iterator[None]:
        """Skip the rest of the block if qmgr fails in it, and note the problem."""
        try:
            yield
        except NotDoneError as error:
            self.problems.append(f"{problem}: {error}")

    def log(self, line: str) -> None:
        self.pbs.logmsg(self.pbs.LOG_WARNING, printable(f"res_discovery_server: {line}"))


def _texts(vnode: Any, types: Dict[str, str]) -> Dict[str, str]:
    """Return the vnode's values of these resources."""
    available = vnode.resources_available
    texts = {}
    for name, kind in types.items():
        value = available[name]
        if value is not None:
            # With `intern`, the record holds each long value once.
            texts[name] = sys.intern(text_of_pbs_value(value, kind))
    return texts


def _of_hosts(naturals: Dict[str, str], values: Values, of_pbs: sizes.Sizes) -> Values:
    """Return what the history follows on each host. It is empty until the host has reported."""
    hosts: Values = {}
    for host, vnode in naturals.items():
        hosts[host] = {}
        if values[vnode]:
            hosts[host] = {**values[vnode], **sizes.as_texts(of_pbs[host])}
    return hosts


def _end_without_an_answer() -> None:
    """End this run, which is a forked copy of the server, in the one way that costs nothing.

    After an accepted run, OpenPBS 23.06 writes every vnode to its database. After a rejected one
    or a plain exit, it logs.
    """
    try:
        is_a_copy = os.path.samefile("/proc/self/exe", f"/proc/{os.getppid()}/exe")
    except OSError:
        is_a_copy = False
    if is_a_copy:
        os.kill(os.getpid(), signal.SIGKILL)
