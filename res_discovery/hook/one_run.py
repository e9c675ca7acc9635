"""One run of the discovery hook: event -> settings -> report -> vnodes."""

import os
import time

from .. import BUILD
from ..config.file import Config, read_config_file
from ..config.schema import GpuSettings, Settings
from ..discovery import runner
from ..discovery.catalogue import CATALOGUE
from ..health import judge
from ..host.live import Host
from ..model import packed
from ..model.faults import Fault
from ..model.report import ABSENT, FAILED, OK, Outcome, Report
from ..model.resources import ERRORS, FACTS, NGPUS, POOL, STAMP
from ..model.site_facts import SiteFacts
from ..pbs import definitions, host_name, paths
from ..system import packing
from ..system.errors import ConfigError
from ..system.hints import Any, Dict, List, Optional, Tuple
from ..system.text import printable
from . import delivery, question, safeguards
from .delivery import Decision, Delivery, Occasion
from .logbook import Logbook
from .publisher import Publisher
from .question import Answer, Placement
from .state import ConfigCache, Store


def run(pbs: Any, site: Optional[Dict[str, Any]] = None) -> None:
    """Run the hook once. `site` has the `SiteFacts` that `install` has written into the script."""
    _Run(pbs, SiteFacts(**(site or {}))).run()


def can_assign() -> bool:
    """Say whether this script has the code for `gpu.assign`. `install` sends it only for that."""
    try:
        from ..gpu_jobs import for_discovery  # noqa: F401
    except ImportError:
        return False
    return True


def effective_settings(
    settings: Settings, mom_priv: str, node: str, cache_folder: Optional[str] = None
) -> Settings:
    """Take `gpu.assign` out of the settings wherever this hook does not give the GPUs."""
    if not settings.gpu.assign:
        return settings
    if not can_assign():
        return settings.without_assigning().with_value(GpuSettings.pools, {})
    from ..gpu_jobs import for_discovery

    return for_discovery.effective_settings(settings, mom_priv, node, cache_folder)


class _Run:
    def __init__(self, pbs: Any, site: SiteFacts) -> None:
        self.started = time.monotonic()  # `timeout` counts from here, for all that follows.
        self.pbs = pbs
        self.site = site
        event = pbs.event()
        self.is_startup = event.type == pbs.EXECHOST_STARTUP
        self.node = str(pbs.get_local_nodename())
        self.vnodes = list((event.vnode_list or {}).keys())
        self.mom_priv = paths.mom_priv(pbs.pbs_conf)
        self.attributes = paths.hook_file(self.mom_priv, "HK", event.hook_name)
        self.store = Store(self.mom_priv, self.node)
        self.state = self.store.load()
        self.forget_what_is_out_of_date()
        self.logbook = Logbook(pbs, self.state.logged)
        self.problems: List[str] = []
        self.has_asked = False
        self.answer: Optional[Answer] = None

    def forget_what_is_out_of_date(self) -> None:
        state = self.state
        if self.is_startup:
            state.send_all_again()
            state.logged = state.logged._replace(logged_problems=[])
            questions = question.QUESTIONS_AFTER_A_START
            state.on_server = state.on_server._replace(questions_left=questions)
        if state.release != BUILD:
            state.release = BUILD
            state.config = state.config._replace(settings=b"")
            state.probing = state.probing.without_caches()

    def run(self) -> None:
        natural = host_name.find_natural_vnode(self.node, self.vnodes)
        if natural is None:
            present = ", ".join(self.vnodes) or "none"
            self.logbook.problems([f"vnode {self.node} is not in vnode_list, which has: {present}"])
            self.save()
            return
        self.natural = natural
        earlier = self.state.config
        try:
            settings = self.settings()
        except ConfigError as error:
            # Nothing else is published, since a typo must not overwrite what the config protects.
            self.state.config = ConfigCache(config_was_invalid=True)
            self.publish(_config_report(error), Settings())
            return
        self.clear_what_is_left_alone(settings)
        publishes_errors = settings.is_active() and ERRORS not in settings.disable
        if earlier.config_was_invalid and not publishes_errors:
            self.publish(_config_report(None), Settings())
        if not settings.selected:
            self.save()
            return
        is_new_config = earlier.config != self.state.config.config
        if settings.gpu.assign and not settings.log_only:
            report = self.examine_for_gpu_jobs(settings, is_new_config)
        else:
            report = self.examine(settings, is_new_config)
        self.publish(report, settings)

    # The settings.

    def settings(self) -> Settings:
        """Return this host's settings. The file is parsed only when it has changed."""
        path = os.environ.get("PBS_HOOK_CONFIG_FILE")
        data = read_config_file(path) if path else b"{}"
        cache = self.state.config
        if cache.settings and cache.config == (data, self.natural):
            settings = Settings(packing.unpack(cache.settings))
        else:
            settings = Config(data).for_host(self.natural)
            self.state.config = ConfigCache((data, self.natural), packing.pack(settings.values))
            self.state.send_all_again()
        if settings.gpu.assign and not can_assign():
            self.problems.append("gpu.assign is off until you run `res-discovery install`")
        settings = effective_settings(settings, self.mom_priv, self.node, self.store.folder)
        return settings.as_installed(self.site.kept, self.site.has_gate)

    # The report.

    def examine(self, settings: Settings, is_new_config: bool) -> Report:
        report = self.probe(settings)
        report = report._replace(faults=report.faults + self.missing_gpus(report, settings))
        report = self.debounce(report, settings, is_new_config)
        self.state.faults = self.state.faults._replace(raised=_raised(report, settings))
        return report

    def examine_for_gpu_jobs(self, settings: Settings, is_new_config: bool) -> Report:
        """With `gpu.assign`, also tell the job hook which GPUs it can give."""
        from ..gpu_jobs import for_discovery

        questions = self.state.on_server.questions_left
        if settings.gpu.bind and questions and not self.is_startup:
            self.ask(settings)  # For the vnodes' `sharing`.
            self.state.on_server = self.state.on_server._replace(questions_left=questions - 1)
        listed_jobs: Optional[Dict[str, Any]] = None
        if not self.is_startup:  # Only a periodic run is told them.
            listed_jobs = self.pbs.event().job_list or {}
        return for_discovery.offer_gpus(
            lambda: self.examine(settings, is_new_config),
            settings,
            self.mom_priv,
            self.node,
            listed_jobs,
        )

    def probe(self, settings: Settings) -> Report:
        last = self.state.probing
        host = Host(self.pbs.pbs_conf)
        host.identifies = settings.gpu.assign
        host.memory = dict(last.probe_memory)
        folder = self.store.lock_folder()
        report = runner.discover(host, settings, folder, self.started, last.last_chance())
        self.state.probing = last.after(report, host.memory)
        return report

    def missing_gpus(self, report: Report, settings: Settings) -> List[Fault]:
        """Hold the cards against the site's own `ngpus`. Only that shows one lost before a boot."""
        if settings.log_only or NGPUS in report.resources or judge.NAME not in report.probes:
            return []
        gpus = report.probes.get("gpu")
        if gpus is None or gpus.status not in (OK, ABSENT):
            return []
        stated: Any = settings.overrides.get("gpu_count", gpus.values.get("gpu_count") or 0)
        count = max(stated, len(gpus.devices))
        is_all_due = self.epoch(settings) != self.state.delivery.epoch
        if is_all_due or judge.missing_gpus(count, self.state.on_server.ngpus_on_server):
            self.ask(settings)
        return judge.missing_gpus(count, self.state.on_server.ngpus_on_server)

    def debounce(self, report: Report, settings: Settings, is_new_config: bool) -> Report:
        """Add the faults that have not cleared yet. A new config can excuse one at once."""
        clear_after = settings.health.clear_after
        history = self.state.faults.after(report, clear_after, self.is_startup, is_new_config)
        self.state.faults = history
        return judge.with_verdict(report, history.faults(), settings)

    # The vnodes.

    def clear_what_is_left_alone(self, settings: Settings) -> None:
        """Clear, once, each hold or pool that the config no longer covers."""
        raised = self.state.faults.raised
        if not raised:
            return
        covered = settings.published() if settings.is_active() else {}
        publisher = self.publisher()
        texts = publisher.neutral([name for name in raised if name not in covered])
        if texts:
            answer = self.ask(settings)
            if answer and not delivery.is_current(self.site.installation, answer):
                return
            publisher.assign(delivery.without_indirect(publisher.place(texts), answer))
            self.logbook.say(f"cleared {', '.join(texts)}, which the config now leaves alone")
        still_raised = [name for name in raised if name in covered]
        self.state.faults = self.state.faults._replace(raised=still_raised)

    def publish(self, report: Report, settings: Settings) -> None:
        publisher = self.publisher()
        texts, skipped = publisher.texts(report, settings)
        last_facts = self.state.delivery.assigned.get(self.natural, {}).get(FACTS, "")
        texts.update(publisher.facts(report, settings, last_facts))
        occasion = self.occasion(report, texts, publisher, settings)
        last = self.last_delivery(settings)
        decision = delivery.decide(last, occasion, lambda: self.ask(settings))
        if self.is_disabled():
            return  # That happened during this run, perhaps to keep the hook off some value.
        self.state.delivery = decision.record

        self.log_problems(report, skipped, decision)
        if decision.problem not in (delivery.REMOVED, delivery.OUT_OF_DATE):
            self.log_values(texts, publisher, settings)
        pending = safeguards.with_words_cleared(decision.pending, occasion, self.answer)
        before = self.answer.values if self.answer else last.assigned
        pending = safeguards.with_new_cards_saved(
            pending, occasion, before.get(self.natural, {}), settings.names
        )
        for line in publisher.assign(pending):
            self.logbook.say(line)
        if self.logbook.has_news or any(decision.pending.values()) or self.store.lacks_a_report():
            self.store.save_report(report)
        # Last of all, because a run that is killed after this has recorded what PBS never got.
        if not self.save():
            # The record that was read may be older than PBS's values, so all are sent.
            blank = Delivery(indirect=decision.record.indirect)
            pending = delivery.decide(blank, occasion, lambda: self.ask(settings)).pending
            publisher.assign(safeguards.with_words_cleared(pending, occasion, self.answer))

    def publisher(self) -> Publisher:
        types = definitions.read(paths.mom_definitions(self.mom_priv))
        return Publisher(self.pbs, self.natural, types)

    def occasion(
        self, report: Report, texts: Dict[str, str], publisher: Publisher, settings: Settings
    ) -> Occasion:
        assigned = self.state.delivery.assigned.get(self.natural, {})
        sent = {name: text for name, text in assigned.items() if name in publisher.types}
        wanted: Placement = {}
        if not settings.log_only:
            wanted = publisher.place({**_standing(sent, report, settings), **texts})
        if self.site.stamps and STAMP.name in publisher.types:
            stamp = self.site.stamp(BUILD, self.state.config.config[0])
            wanted[self.natural] = {**wanted.get(self.natural, {}), STAMP.name: stamp}
        epoch = self.epoch(settings)
        return Occasion(
            wanted=wanted,
            natural=self.natural,
            shown=publisher.disagreements(sent),
            epoch=epoch,
            installed_at=epoch[1],
            installation=self.site.installation,
            types=publisher.types,
        )

    def epoch(self, settings: Settings) -> Tuple[int, int]:
        """Return what changes whenever all values are due again."""
        try:  # While the hook was removed or disabled, anything may have become of its values.
            installed_at = os.stat(self.attributes).st_mtime_ns
        except OSError:
            installed_at = 0
        return delivery.refresh_slot(self.node, settings.refresh), installed_at

    def last_delivery(self, settings: Settings) -> Delivery:
        last = self.state.delivery
        if not settings.gpu.assign:
            return last
        # The job hook may have lowered a counter, and that is no rival.
        others = last.disputed.keys() - settings.counters()
        return last._replace(disputed={name: last.disputed[name] for name in others})

    def ask(self, settings: Settings) -> Optional[Answer]:
        """Return what the server has. It is asked once in a run at most."""
        if not self.has_asked:
            self.has_asked = True
            deadline = self.started + settings.timeout
            self.answer = question.ask(self.pbs, self.vnodes, self.publisher().types, deadline)
            if self.answer:
                self.state.on_server = self.state.on_server.after(self.answer)
        return self.answer

    def is_disabled(self) -> bool:
        return "\nenabled=false" in (Host().read(self.attributes) or "")

    # The log and the state.

    def log_problems(self, report: Report, skipped: List[str], decision: Decision) -> None:
        problems = list(self.problems)
        for probe, outcome in report.troubles().items():
            problems.append(f"{probe}: {outcome.status}: {outcome.detail}")
        problems += skipped
        if decision.problem:
            problems.append(decision.problem)
        for vnode, texts in decision.record.indirect.items():
            problems += [f"skipped {name} on {vnode}: it is {text}" for name, text in texts.items()]
        if not self.store.folder:
            problems.append(f"no state is kept: {self.mom_priv} is not writable by root alone")
        self.logbook.problems(problems)

    def log_values(self, texts: Dict[str, str], publisher: Publisher, settings: Settings) -> None:
        on_server = self.site.values_of(self.natural)
        in_facts = packed.split_facts(texts.get(FACTS, ""))

        def present(name: str) -> Optional[str]:
            if name not in publisher.types or name in in_facts:
                return None
            return on_server.get(name) or publisher.shown(name)

        texts = {**texts, **in_facts}
        texts.pop(FACTS, None)
        self.logbook.values(texts, present, settings.log_only)

    def save(self) -> bool:
        self.state.logged = self.logbook.logged
        return self.store.save(self.state)


def _standing(sent: Dict[str, str], report: Report, settings: Settings) -> Dict[str, str]:
    """Return the values of earlier runs that stay unless this run has found others."""
    standing = {}
    for resource in report.resources.values():
        if resource.id in report.packed:
            continue
        may_stay = resource.is_place or resource.id not in report.values
        if may_stay and resource.name in sent and resource.id not in settings.unplaced():
            standing[resource.name] = sent[resource.name]
    return standing


def _raised(report: Report, settings: Settings) -> List[str]:
    """Name the holds and pools that this run publishes. They must not outlast their config."""
    if settings.log_only:
        return []
    names = []
    for resource in report.resources.values():
        is_a_hold = resource.probe == judge.NAME and report.values[resource.id]
        if resource.id in report.packed:
            continue
        if is_a_hold or resource.id.startswith(POOL):
            names.append(resource.name)
    return names


def _config_report(error: Optional[ConfigError]) -> Report:
    probes = {}
    if error:
        probes["config"] = Outcome(FAILED, printable(str(error)))
    return Report({ERRORS: CATALOGUE[ERRORS]}, {ERRORS: list(probes)}, probes)
