"""One run of the discovery hook: event -> config -> probes -> report -> publisher -> vnodes."""

import os
import time

from .. import BUILD
from ..base import pbs_paths
from ..base.errors import ConfigError
from ..base.hints import Any, Dict, List, Optional, Tuple
from ..base.text import printable
from ..discovery.catalogue import CATALOGUE
from ..discovery.settings import Settings
from ..health.fault_debounce import FaultHistory
from ..health.judge import with_verdict
from ..health.keys import CLEAR_AFTER, IGNORE
from ..host.live import Host
from ..model.report import FAILED, Outcome, Report
from ..model.resources import ERRORS, STAMP
from ..model.site_facts import SiteFacts
from ..probes.gpu.keys import ASSIGN, POOLS
from ..rules import definitions, host_name
from . import mom_log, state
from .logbook import Logbook, Logged
from .publisher import Delivery, Publisher, plan_delivery
from .state import ConfigCache, Probing, Store, refresh_slot


def run(pbs: Any, site: Optional[Dict[str, Any]] = None) -> None:
    _Run(pbs, SiteFacts(**(site or {}))).run()


class _Run:
    def __init__(self, pbs: Any, site: SiteFacts) -> None:
        self.started = time.monotonic()  # `timeout` counts from here, for all that follows.
        self.pbs, self.event, self.site = pbs, pbs.event(), site
        self.is_startup = self.event.type == pbs.EXECHOST_STARTUP
        self.node = str(pbs.get_local_nodename())
        self.mom_priv = pbs_paths.mom_priv(pbs.pbs_conf)
        self.attributes = pbs_paths.hook_file(self.mom_priv, "HK", self.event.hook_name)
        self.store = Store(self.mom_priv, self.node)
        self.state = state = self.store.load()
        if self.is_startup:
            state.change(Delivery, epoch=())
            state.change(Logged, logged_problems=[])
        if state.release != BUILD:
            state.release = BUILD
            state.change(ConfigCache, settings=())
            state.keep(state.part(Probing).without_caches())
        self.logbook = Logbook(pbs, state.part(Logged))

    def run(self) -> None:
        vnodes = list((self.event.vnode_list or {}).keys())
        natural = host_name.find_natural_vnode(self.node, vnodes)
        if natural is None:
            present = ", ".join(vnodes) or "none"
            self.logbook.problems([f"vnode {self.node} is not in vnode_list, which has: {present}"])
            self.save()
            return
        earlier = self.state.part(ConfigCache)
        try:
            settings = self.settings(natural)
        except ConfigError as error:
            # A typo must not overwrite what the config protects.
            self.state.keep(ConfigCache(config_was_invalid=True))
            self.publish(natural, _config_report(error), Settings())
            return
        writes_errors = settings.is_active() and ERRORS not in settings.left_alone
        self.let_go(natural, settings)
        if earlier.config_was_invalid and not writes_errors:
            self.publish(natural, _config_report(None), Settings())
        if settings.selected:
            is_new_config = earlier.config != self.state.part(ConfigCache).config
            self.publish(natural, self.report(settings, is_new_config), settings)
        else:
            self.save()

    def settings(self, natural: str) -> Settings:
        last = self.state.part(ConfigCache)
        cache = last.current(natural, self.started)
        if cache is not last:
            self.state.keep(cache)
            self.state.change(Delivery, epoch=())
        settings = cache.unpack()
        if settings[ASSIGN]:
            from ..discovery import gpu_duty

            settings = gpu_duty.settled(settings, self.mom_priv, self.node, self.store.folder or "")
        return settings.as_installed(self.site.kept, self.site.has_gate)

    def report(self, settings: Settings, is_new_config: bool) -> Report:
        if not settings[ASSIGN] or settings.log_only:
            return self.judge(self.discover(settings), settings, is_new_config)
        from ..discovery import assignable
        from . import assigning

        basis = assignable.basis(settings)
        report = self.judge(self.discover(settings), settings, is_new_config)
        folder = assignable.folder_of(self.mom_priv, self.node)
        return assigning.hand_over(report, settings, folder, basis)

    def discover(self, settings: Settings) -> Report:
        host, folder = Host(self.pbs.pbs_conf), self.store.lock_folder()
        host.identifies = settings[ASSIGN]
        report, now = state.discover(self.state.part(Probing), host, settings, folder, self.started)
        self.state.keep(now)
        return report

    def judge(self, report: Report, settings: Settings, is_new_config: bool) -> Report:
        """A new config is judged afresh, so that one which excuses a fault frees the host."""
        last = self.state.part(FaultHistory)
        now = last.after(report, settings[CLEAR_AFTER], self.is_startup, is_new_config)
        standing = [fault for fault in now.faults() if not fault.is_among(settings[IGNORE])]
        report = with_verdict(report, standing, settings)
        of_health = [k for k, each in report.resources.items() if each.probe == "health"]
        raised = [] if settings.log_only else [k for k in of_health if report.values[k]]
        raised += [] if settings.log_only else [k for k in settings[POOLS] if k in report.resources]
        self.state.keep(now._replace(raised=raised))
        return report

    def let_go(self, natural: str, settings: Settings) -> None:
        """A hold or a pool that the config no longer covers must not stay. It is cleared once."""
        raised = self.state.part(FaultHistory).raised
        if not raised:
            return
        written = settings.resources() if settings.is_active() else {}
        publisher = self.publisher(natural)
        texts = publisher.neutral([name for name in raised if name not in written])
        publisher.assign(publisher.place(texts))
        if texts:
            self.logbook.say(f"cleared {', '.join(texts)}, which the config now leaves alone")
        self.state.change(FaultHistory, raised=[name for name in raised if name in written])

    def publisher(self, natural: str) -> Publisher:
        return Publisher(
            self.pbs, natural, definitions.read(pbs_paths.mom_definitions(self.mom_priv))
        )

    def publish(self, natural: str, report: Report, settings: Settings) -> None:
        epoch = self.epoch(settings)
        if "\nenabled=false" in (Host(self.pbs.pbs_conf).read(self.attributes) or ""):
            return  # That happened during this run, perhaps to keep the hook off some value.
        publisher = self.publisher(natural)
        texts, skipped = publisher.texts(report, settings)
        self.logbook.problems([*report.complaints(), *skipped, *self.watch_the_mom()])
        on_server = self.site.values_of(natural)
        self.logbook.values(
            texts, lambda k: on_server.get(k) or publisher.shown(k), settings.log_only
        )

        last = self.state.part(Delivery)
        sent = {
            k: text
            for k, text in last.assigned.get(natural, {}).items()
            if k.lower() in publisher.types
        }
        # What is not known now still stands, and a restarted server loses it too.
        unknown = (
            k for k, each in report.resources.items() if each.is_place or k not in report.values
        )
        standing = {name: sent[name] for name in unknown if name in sent}
        wanted = {} if settings.log_only else publisher.place({**standing, **texts})
        if self.site.stamps and STAMP.name in publisher.types:
            stamp = self.site.stamp(BUILD, self.state.part(ConfigCache).config[0])
            wanted[natural] = {**wanted.get(natural, {}), STAMP.name: stamp}
        shown = publisher.disagreements(sent)
        if settings[ASSIGN]:  # The job hook may have lowered a counter, and that is no rival.
            others = last.disputed.keys() - settings.counters()
            last = last._replace(disputed={name: last.disputed[name] for name in others})
        pending, now = plan_delivery(last, wanted, epoch, natural, shown)
        self.state.keep(now)
        for line in publisher.assign(pending):
            self.logbook.say(line)

        if self.logbook.has_news or any(pending.values()) or not self.store.has_report():
            self.store.save_report(report)
        # Last of all, because a run that is killed after this has recorded what PBS never got.
        if not self.save():
            publisher.assign(wanted)  # The record that was read may be older than PBS's values.

    def watch_the_mom(self) -> List[str]:
        """Notes a restart of the server. It returns the reasons why no run can be a quiet one."""
        news = mom_log.since(mom_log.Bookmark(*self.state.bookmark), self.mom_priv)
        self.state.bookmark = tuple(news.bookmark)
        if news.server_may_have_restarted:
            self.state.change(Delivery, epoch=())
        reasons = []
        if not self.store.folder:
            reasons.append(f"no state is kept: {self.mom_priv} is not writable by root alone")
        if news.doubt and not self.is_startup:
            reasons.append(
                f"each run sends all values, as it could miss a server restart: {news.doubt}"
            )
        return reasons

    def epoch(self, settings: Settings) -> Tuple[int, int]:
        # While the hook was removed or disabled, anything may have become of its values.
        try:
            installed_at = os.stat(self.attributes).st_mtime_ns
        except OSError:
            installed_at = 0
        return refresh_slot(self.node, settings.refresh), installed_at

    def save(self) -> bool:
        self.state.keep(self.logbook.logged)
        return self.store.save(self.state)


def _config_report(error: Optional[ConfigError]) -> Report:
    probes = {"config": Outcome(FAILED, printable(str(error)))} if error else {}
    return Report({ERRORS: CATALOGUE[ERRORS]}, {ERRORS: list(probes)}, probes)
