"""One run of the discovery hook: event -> config -> probes -> report -> publisher -> vnodes."""

import os
import sys

from .. import __version__
from ..base.errors import ConfigError
from ..base.hints import Any, Dict, List, Optional
from ..base.pbs_paths import mom_home
from ..base.text import printable
from ..discovery import runner
from ..discovery.catalogue import CATALOGUE
from ..discovery.settings import Settings, read_config_file
from ..host.live import Host
from ..model import changes, definitions
from ..model.changes import shorten
from ..model.report import FAILED, TIMEOUT, Outcome, Report
from ..model.resources import ERRORS
from ..model.site_facts import SiteFacts
from . import mom_log
from .publisher import Placement, Publisher, find_natural_vnode
from .state import Store, refresh_slot

TIMEOUTS_TO_WITHDRAW = 3
RELEASE = getattr(sys.modules[__name__].__loader__, "build", __version__)


def run(pbs: Any, site: Optional[Dict[str, Any]] = None) -> None:
    _Run(pbs, SiteFacts(**(site or {}))).run()


class _Run:
    def __init__(self, pbs: Any, site: SiteFacts) -> None:
        self.pbs, self.event, self.site = pbs, pbs.event(), site
        self.node = str(pbs.get_local_nodename())
        self.mom_priv = mom_home(pbs.pbs_conf) + "/mom_priv"
        self.store = Store(self.mom_priv, self.node)
        self.state = self.store.load()
        self.noteworthy = False
        if self.event.type == pbs.EXECHOST_STARTUP:
            self.state.epoch, self.state.logged_problems = (), []
        if self.state.release != RELEASE:
            self.state.release, self.state.settings, self.state.probe_memory = RELEASE, (), {}

    def log(self, line: str) -> None:
        self.noteworthy = True
        self.pbs.logmsg(self.pbs.LOG_WARNING, "res_discovery: " + printable(line))

    def run(self) -> None:
        vnodes = list((self.event.vnode_list or {}).keys())
        natural = find_natural_vnode(self.node, vnodes)
        if natural is None:
            present = ", ".join(vnodes) or "none"
            self.log_problems([f"vnode {self.node} is not in vnode_list, which has: {present}"])
            self.store.save(self.state)
            return
        try:
            settings = self.settings(natural)
        except ConfigError as error:
            # A typo must not overwrite what the config protects.
            self.state.settings, self.state.config_was_invalid = (), True
            self.publish(natural, _config_report(error), Settings())
            return
        if self.state.config_was_invalid:
            self.state.config_was_invalid = False
            if settings.log_only or not settings.selected or ERRORS in settings.left_alone:
                self.publish(natural, _config_report(None), Settings())  # Nothing else would.
        if settings.selected:
            self.publish(natural, self.discover(settings), settings)
        else:
            self.store.save(self.state)

    def settings(self, natural: str) -> Settings:
        path = os.environ.get("PBS_HOOK_CONFIG_FILE")
        data = read_config_file(path) if path else b"{}"
        if (data, natural) != self.state.config or not self.state.settings:
            from ..config.file import Config

            self.state.settings = tuple(Config(data).for_host_in_time(natural)._asdict().items())
            self.state.config, self.state.assigned = (data, natural), {}
        settings = Settings(**dict(self.state.settings))
        return settings._replace(kept=settings.kept + self.site.kept)

    def discover(self, settings: Settings) -> Report:
        host = Host(self.pbs.pbs_conf)
        host.memory = dict(self.state.probe_memory)
        report = runner.discover(host, settings, self.store.lock_folder())
        self.state.probe_memory = host.memory
        streaks = self.state.timeouts_in_a_row = {
            name: min(self.state.timeouts_in_a_row.get(name, 0) + 1, TIMEOUTS_TO_WITHDRAW)
            for name, outcome in report.probes.items()
            if outcome.status == TIMEOUT
        }
        for name, resource in report.resources.items():
            if streaks.get(resource.probe) == TIMEOUTS_TO_WITHDRAW:
                report.values.setdefault(name, None)
        return report

    def publish(self, natural: str, report: Report, settings: Settings) -> None:
        types = definitions.read(self.mom_priv + "/hooks/resourcedef")
        publisher = Publisher(self.pbs, natural, types)
        texts, skipped = publisher.texts(report, settings)
        failures = [f"{k}: {each.status}: {each.detail}" for k, each in report.troubles().items()]
        if not self.store.folder:
            skipped.append(f"no state is kept: {self.mom_priv} is not writable by root alone")
        news = mom_log.since(mom_log.Bookmark(*self.state.bookmark), self.mom_priv)
        self.state.bookmark = tuple(news.bookmark)
        if news.doubt and self.event.type == self.pbs.EXECHOST_PERIODIC:
            skipped.append(f"each run sends all, as a server restart would not show: {news.doubt}")
        self.log_problems(failures + skipped)
        self.log_changes(texts, publisher, settings.log_only)
        # What a probe that timed out last gave still stands, and a restarted server loses it too.
        last = self.state.assigned.get(natural, {})
        unknown = report.resources.keys() - report.values.keys()
        standing = {k: last[k] for k in unknown if k in last and k.lower() in types}
        wanted = {} if settings.log_only else publisher.place({**standing, **texts})
        if news.server_may_have_restarted:
            self.state.epoch = ()
        pending = self.plan(wanted, publisher, refresh_slot(self.node, settings.refresh))
        for line in publisher.assign(pending):
            self.log(line)
        if self.noteworthy or any(pending.values()) or not self.store.has_report():
            self.store.save_report(report)
        # Last of all, because a run that is killed after this has recorded what PBS never got.
        if not self.store.save(self.state):
            publisher.assign(wanted)

    def installed_at(self) -> int:
        """While the hook was removed or disabled, anything may have become of its values."""
        try:
            return os.stat(f"{self.mom_priv}/hooks/{self.event.hook_name}.HK").st_mtime_ns
        except OSError:
            return 0

    def plan(self, wanted: Placement, publisher: Publisher, slot: int) -> Placement:
        """What to assign now. The state then records all of `wanted` as assigned."""
        state, epoch = self.state, (slot, self.installed_at())
        assigned = state.assigned if epoch == state.epoch else {}
        own = wanted.get(publisher.natural, {})
        sent = {k: text for k, text in assigned.get(publisher.natural, {}).items() if k in own}
        disputed = publisher.disagreements(sent)
        # A MoM shows nothing until the server has taken its first update, and that is no dispute.
        state.mom_has_shown_values |= any(disputed.get(name) != "" for name in sent)
        disputed = disputed if state.mom_has_shown_values else {}
        # Once for each dispute, so that two hooks do not fight every period.
        again = {name for name, text in disputed.items() if state.disputed.get(name) != text}
        state.epoch, state.disputed = epoch, disputed
        state.assigned = wanted
        return changes.unsent(wanted, assigned, again)

    def log_problems(self, problems: List[str]) -> None:
        for problem in problems:
            if problem not in self.state.logged_problems:
                self.log(problem)
        self.noteworthy |= problems != self.state.logged_problems
        self.state.logged_problems = problems

    def log_changes(self, texts: Dict[str, str], publisher: Publisher, log_only: bool) -> None:
        logged = self.state.logged_values if log_only == self.state.log_only else {}
        on_server = self.site.values_of(publisher.natural)
        for name, text in texts.items():
            old = logged.get(name) or on_server.get(name) or publisher.shown(name)
            if old != text:
                # A host cannot see a value that was set with qmgr, so it never says "unset".
                change = changes.describe(name, old, text) if old else f"{name}: {shorten(text)}"
                verb = "change" if old else "set"
                self.log(f"log_only: would {verb} {change}" if log_only else change)
        self.state.logged_values, self.state.log_only = {**logged, **texts}, log_only


def _config_report(error: Optional[ConfigError]) -> Report:
    probes = {"config": Outcome(FAILED, printable(str(error)))} if error else {}
    return Report({ERRORS: CATALOGUE[ERRORS]}, {ERRORS: list(probes)}, probes)
