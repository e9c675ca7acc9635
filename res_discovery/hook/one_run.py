"""One run of the discovery hook: event -> config -> probes -> report -> publisher -> vnodes."""

import os
import time

from .. import BUILD
from ..discovery.catalogue import CATALOGUE
from ..discovery.settings import Settings
from ..health.fault_debounce import FaultHistory
from ..health.judge import missing_gpus, with_verdict
from ..health.keys import CLEAR_AFTER, IGNORE
from ..host.live import Host
from ..model.report import ABSENT, FAILED, OK, Outcome, Report
from ..model.resources import ERRORS, STAMP
from ..model.site_facts import SiteFacts
from ..model.values import is_indirect
from ..pbs import definitions, host_name, paths
from ..probes.gpu.keys import ASSIGN, BIND, POOLS
from ..system.errors import ConfigError
from ..system.hints import Any, Dict, List, Optional, Tuple
from ..system.text import printable
from . import delivery, question, state
from .delivery import Delivery, Occasion
from .logbook import Logbook, Logged
from .publisher import Publisher
from .question import Answer, OnServer, Placement
from .state import ConfigCache, Probing, Store, refresh_slot


def run(pbs: Any, site: Optional[Dict[str, Any]] = None) -> None:
    _Run(pbs, SiteFacts(**(site or {}))).run()


class _Run:
    def __init__(self, pbs: Any, site: SiteFacts) -> None:
        self.started = time.monotonic()  # `timeout` counts from here, for all that follows.
        self.pbs, self.event, self.site = pbs, pbs.event(), site
        self.is_startup = self.event.type == pbs.EXECHOST_STARTUP
        self.node = str(pbs.get_local_nodename())
        self.mom_priv = paths.mom_priv(pbs.pbs_conf)
        self.attributes = paths.hook_file(self.mom_priv, "HK", self.event.hook_name)
        self.store = Store(self.mom_priv, self.node)
        self.state = state = self.store.load()
        if self.is_startup:
            state.change(Delivery, epoch=())
            state.change(Logged, logged_problems=[])
            state.change(OnServer, questions_left=question.QUESTIONS_AFTER_A_START)
        if state.release != BUILD:
            state.release = BUILD
            state.change(ConfigCache, settings=())
            state.keep(state.part(Probing).without_caches())
        self.logbook = Logbook(pbs, state.part(Logged))
        self.answers: List[Optional[Answer]] = []  # The server is asked once at most.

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
            self.publish(natural, self.report(natural, settings, is_new_config), settings)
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
            from ..gpu_jobs import gpu_duty

            settings = gpu_duty.settled(settings, self.mom_priv, self.node, self.store.folder or "")
        return settings.as_installed(self.site.kept, self.site.has_gate)

    def report(self, natural: str, settings: Settings, is_new_config: bool) -> Report:
        if not settings[ASSIGN] or settings.log_only:
            report = self.with_missing_gpus(self.discover(settings), settings, natural)
            return self.judge(report, settings, is_new_config)
        from ..gpu_jobs import assignable, assigning

        if settings[BIND]:
            self.ask_for_sharing(natural, settings)
        basis = assignable.basis(settings)
        report = self.with_missing_gpus(self.discover(settings), settings, natural)
        report = self.judge(report, settings, is_new_config)
        folder = assignable.folder_of(self.mom_priv, self.node)
        return assigning.hand_over(report, settings, folder, basis)

    def ask_for_sharing(self, natural: str, settings: Settings) -> None:
        left = self.state.part(OnServer).questions_left
        if left and not self.is_startup:
            self.ask(self.publisher(natural), settings)
            self.state.change(OnServer, questions_left=left - 1)

    def discover(self, settings: Settings) -> Report:
        host, folder = Host(self.pbs.pbs_conf), self.store.lock_folder()
        host.identifies = settings[ASSIGN]
        report, now = state.discover(self.state.part(Probing), host, settings, folder, self.started)
        self.state.keep(now)
        return report

    def with_missing_gpus(self, report: Report, settings: Settings, natural: str) -> Report:
        """Only the site's own `ngpus` shows a card that was lost before this boot."""
        gpus = report.probes.get("gpu")
        is_judged = gpus and "health" in report.probes and not settings.log_only
        if (
            not (gpus and is_judged)
            or gpus.status not in (OK, ABSENT)
            or "ngpus" in report.resources
        ):
            return report
        found = gpus.values.get("gpu_count") or 0
        count: Any = settings.overrides.get(settings.names()["gpu_count"], found)
        count = max(count, len(gpus.devices))
        is_due = self.epoch(settings) != self.state.part(Delivery).epoch
        if is_due or missing_gpus(count, self.state.part(OnServer).ngpus_on_server):
            self.ask(self.publisher(natural), settings)
        missing = missing_gpus(count, self.state.part(OnServer).ngpus_on_server)
        return report._replace(faults=[*report.faults, *missing])

    def epoch(self, settings: Settings) -> Tuple[int, int]:
        return refresh_slot(self.node, settings.refresh), self.installed_at()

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
        placement = publisher.place(texts)
        answer = self.ask(publisher, settings) if texts else None
        if answer and not delivery.is_current(self.site.installation, answer):
            return
        publisher.assign(_without_indirect(placement, answer))
        if texts:
            self.logbook.say(f"cleared {', '.join(texts)}, which the config now leaves alone")
        self.state.change(FaultHistory, raised=[name for name in raised if name in written])

    def publisher(self, natural: str) -> Publisher:
        return Publisher(self.pbs, natural, definitions.read(paths.mom_definitions(self.mom_priv)))

    def publish(self, natural: str, report: Report, settings: Settings) -> None:
        epoch = self.epoch(settings)
        publisher = self.publisher(natural)
        texts, skipped = publisher.texts(report, settings)
        sent = self.last_sent(natural, publisher)
        occasion = Occasion(
            wanted=self.wanted(report, texts, sent, publisher, settings),
            natural=natural,
            shown=publisher.disagreements(sent),
            epoch=epoch,
            installed_at=epoch[1],
            installation=self.site.installation,
            types=publisher.types,
        )
        last = self.last_delivery(settings)
        decision = delivery.decide(last, occasion, lambda: self.ask(publisher, settings))
        if self.is_disabled():
            return  # That happened during this run, perhaps to keep the hook off some value.
        self.state.keep(decision.record)

        self.logbook.problems([*report.complaints(), *skipped, *self.obstacles(decision)])
        if decision.problem not in (delivery.REMOVED, delivery.OUT_OF_DATE):
            self.log_values(texts, publisher, settings)
        for line in publisher.assign(decision.pending):
            self.logbook.say(line)
        if self.logbook.has_news or any(decision.pending.values()) or not self.store.has_report():
            self.store.save_report(report)
        # Last of all, because a run that is killed after this has recorded what PBS never got.
        if not self.save():
            # The record that was read may be older than PBS's values.
            blank = Delivery(indirect=decision.record.indirect)
            again = delivery.decide(blank, occasion, lambda: self.ask(publisher, settings))
            publisher.assign(again.pending)

    def last_sent(self, natural: str, publisher: Publisher) -> Dict[str, str]:
        assigned = self.state.part(Delivery).assigned.get(natural, {})
        return {name: text for name, text in assigned.items() if name.lower() in publisher.types}

    def wanted(
        self,
        report: Report,
        texts: Dict[str, str],
        sent: Dict[str, str],
        publisher: Publisher,
        settings: Settings,
    ) -> Placement:
        """Gives all that the host's vnodes should have."""
        standing = {}
        for name, resource in report.resources.items():
            is_unknown = resource.is_place or name not in report.values
            if is_unknown and name in sent and name not in settings.unplaced():
                standing[name] = sent[name]
        wanted = {} if settings.log_only else publisher.place({**standing, **texts})
        if self.site.stamps and STAMP.name in publisher.types:
            stamp = self.site.stamp(BUILD, self.state.part(ConfigCache).config[0])
            wanted[publisher.natural] = {**wanted.get(publisher.natural, {}), STAMP.name: stamp}
        return wanted

    def last_delivery(self, settings: Settings) -> Delivery:
        last = self.state.part(Delivery)
        if not settings[ASSIGN]:
            return last
        # The job hook may have lowered a counter, and that is no rival.
        others = last.disputed.keys() - settings.counters()
        return last._replace(disputed={name: last.disputed[name] for name in others})

    def ask(self, publisher: Publisher, settings: Settings) -> Optional[Answer]:
        if not self.answers:
            vnodes, deadline = list(publisher.vnodes.keys()), self.started + settings.timeout
            answer = question.ask(self.pbs, vnodes, publisher.types, deadline)
            self.answers.append(answer)
            if answer:
                self.state.keep(self.state.part(OnServer).after(answer))
        return self.answers[0]

    def obstacles(self, decision: delivery.Decision) -> List[str]:
        """Says what keeps values from being sent, or runs from being quiet."""
        found = [decision.problem] if decision.problem else []
        for vnode, texts in decision.record.indirect.items():
            found += [f"skipped {name} on {vnode}: it is {text}" for name, text in texts.items()]
        if not self.store.folder:
            found.append(f"no state is kept: {self.mom_priv} is not writable by root alone")
        return found

    def log_values(self, texts: Dict[str, str], publisher: Publisher, settings: Settings) -> None:
        on_server = self.site.values_of(publisher.natural)
        self.logbook.values(
            texts, lambda name: on_server.get(name) or publisher.shown(name), settings.log_only
        )

    def is_disabled(self) -> bool:
        return "\nenabled=false" in (Host(self.pbs.pbs_conf).read(self.attributes) or "")

    def installed_at(self) -> int:
        """While the hook was removed or disabled, anything may have become of its values."""
        try:
            return os.stat(self.attributes).st_mtime_ns
        except OSError:
            return 0

    def save(self) -> bool:
        self.state.keep(self.logbook.logged)
        return self.store.save(self.state)


def _without_indirect(placement: Placement, answer: Optional[Answer]) -> Placement:
    direct: Placement = {}
    for vnode, texts in placement.items():
        present = answer.values.get(vnode, {}) if answer else {}
        direct[vnode] = {
            name: text
            for name, text in texts.items()
            if not is_indirect(present.get(name.lower(), ""))
        }
    return direct


def _config_report(error: Optional[ConfigError]) -> Report:
    probes = {"config": Outcome(FAILED, printable(str(error)))} if error else {}
    return Report({ERRORS: CATALOGUE[ERRORS]}, {ERRORS: list(probes)}, probes)
