"""What the hosts will publish under a new config, as far as the server can know.

A host works its values out with `resolve`, and its holds with `judge`. So does this, from the facts
that the server has and that the new config cannot change. Any other fact is unknown.
"""

import contextlib
import functools
from collections import defaultdict
from typing import Any, Dict, List, NamedTuple, Optional, Set, Tuple

from ...config.file import Config
from ...config.patterns import matches_host
from ...config.schema import KEYS, GpuSettings, Settings
from ...discovery.catalogue import CATALOGUE, PROBES
from ...discovery.resolve import resolve
from ...health import judge, words
from ...model import packed, values
from ...model.conditions import RuleSet
from ...model.faults import DEGRADED, FAULTS, GPU_DEGRADED, Fault
from ...model.key import Key
from ...model.report import Report
from ...model.resources import FACTS, NGPUS, Resource
from ...model.values import Value
from ...pbs.definitions import is_withheld, narrowed
from ...pbs.node_sets import few
from ...system import terminal
from ...system.text import whole_number
from ..cluster.model import Host, cached, packed_by_key, parse_faults, published_whole
from ..wording import count
from .node_values import Changes
from .site import FOUND, HostConfig, Site, names_by_vnode

_HOLDS = (DEGRADED, GPU_DEGRADED)
_CAUSES_SHOWN = 12
# Where a host's GPUs are whole and alike, these describe each of them.
_OF_EACH_GPU = ("gpu_model", "gpu_vendor", "gpu_cap", "gpu_mem", "gpu_mem_min", "gpu_sliced")
# FOUND, for a value within `discovery_facts`, where none can be empty.
FOUND_AND_PACKED = "?"


class _Health(NamedTuple):
    holds: Set[str]  # The ids of the holds that would be True.
    causes: List[str]
    unknown: List[str]  # The keys of `expect` that only the host can judge.


class _HostForecast:
    def __init__(self, site: Site, host: Host, config: Config) -> None:
        self.host = host
        self.types = site.types
        self.before = site.footprint(site.in_force).on(host)
        self.after = site.footprint(config).on(host)
        self.present = host.on(host.natural)
        # Without our hook, a resource named like one of these is the site's own.
        self.present_health_names = self.before.settings.health_names() if site.in_force else {}

    def texts(self) -> Dict[str, str]:
        """Return what the hook will write, or FOUND, less what it writes in that way already."""
        texts = {}
        for name, text in self.after.texts.items():
            resource = self.after.published[name]
            if name == FACTS:
                texts[name] = packed.join_facts(self._packed_texts())
                continue
            if self._is_written_as_before(resource):
                continue
            new_text: Optional[str] = text
            if text == FOUND and resource.rule_words:
                new_text = self.after.text_of(resource, self._known_values())
            elif text == FOUND and name == NGPUS and self._has_ngpus_as_the_hook_would():
                new_text = self.present[NGPUS]
            if new_text is not None:
                texts[name] = new_text
        return texts

    def _packed_texts(self) -> Dict[str, str]:
        """Return what `discovery_facts` will have."""
        keys_before = {resource.id: key for key, resource in self._lasting().items()}
        texts = {}
        for key, resource in packed_by_key(self.after.settings).items():
            if resource.id in keys_before:
                text = self.present.get(keys_before[resource.id], "")
            elif resource.id in self.after.fixed:
                value = self.after.fixed[resource.id]
                text = "" if is_withheld(resource, value) else values.to_text(resource.kind, value)
            else:
                text = FOUND_AND_PACKED
            if text:
                texts[key] = text
        return texts

    def _is_written_as_before(self, resource: Resource) -> bool:
        earlier = self.before.written.get(resource.name)
        if earlier is None or earlier._replace(follows=None) != resource._replace(follows=None):
            return False
        was_single = resource.id in self.before.settings.single_value
        is_single = resource.id in self.after.settings.single_value
        return was_single == is_single and self._keeps_its_value(resource.id)

    def _keeps_its_value(self, resource_id: str) -> bool:
        if resource_id not in self.after.settings.names.by_id:
            return False
        before = _deciding(self.before, resource_id, self._pools_that_may_apply(self.before))
        after = _deciding(self.after, resource_id, self._pools_that_may_apply(self.after))
        return before == after

    @cached
    def _pools_that_may_apply(self, config: HostConfig) -> Dict[str, RuleSet]:
        """Leave out the pools that can take no GPU of this host. They change none of its values."""
        pools = {}
        for name, pool in config.settings.gpu.pools.items():
            if _may_apply(pool, self._facts_of_each_gpu()):
                pools[name] = pool
        return pools

    @cached
    def _facts_of_each_gpu(self) -> Dict[str, str]:
        """Return by id what is known to hold for every GPU here, whatever its pool."""
        before = self.before.settings
        after = self.after.settings
        if not before.is_active() or before.gpu.exclude != after.gpu.exclude:
            return {}
        if any(key in before.overrides or key in after.overrides for key in _OF_EACH_GPU):
            return {}
        # The published values say nothing of the GPUs that are in a pool already.
        if any(_may_apply(pool, {}) for pool in before.gpu.pools.values()):
            return {}
        facts = self.host.facts(published_whole(before, self.types))
        if facts.get("gpu_mix") != "None" or facts.get("gpu_sliced") != "False":
            return {}
        return {key: facts[key] for key in _OF_EACH_GPU if key in facts}

    def _has_ngpus_as_the_hook_would(self) -> bool:
        settings = self.after.settings
        facts = {**self._facts(), **settings.overrides}
        has_pools = bool(self._pools_that_may_apply(self.after))
        gives_each_gpu = facts.get("gpu_vendor") != "intel" and not has_pools
        return gives_each_gpu and str(facts.get("gpu_count")) == self.present.get(NGPUS)

    @cached
    def _lasting(self) -> Dict[str, Resource]:
        """Return what the hook has sent whole, and would find again under the new config."""
        sent = set(self.before.written)
        if FACTS in sent:
            sent.update(packed_by_key(self.before.settings))
        lasting = {}
        for name, resource in published_whole(self.before.settings, self.types).items():
            if name in sent and self._keeps_its_value(resource.id):
                lasting[name] = resource
        return lasting

    @cached
    def _facts(self) -> Dict[str, Value]:
        """Return the values of those by id."""
        resources = self.after.settings.names.by_id
        facts = {}
        for resource_id, text in self.host.facts(self._lasting()).items():
            with contextlib.suppress(ValueError):  # It was set by hand.
                facts[resource_id] = values.parse(resources[resource_id].kind, text)
        return facts

    @cached
    def _known_values(self) -> Dict[str, Value]:
        """Return by id each value that the host is known to get, published or not."""
        settings = self.after.settings
        # The server can have a value that is made from others, such as gpu_mem_min, without those.
        # As an override, it is taken as it is.
        overrides = dict(settings.overrides)
        for resource_id, value in self._facts().items():
            resource = settings.names.by_id[resource_id]
            if (resource.follows or resource.rule_words) and resource_id not in self.after.fixed:
                overrides[resource_id] = value
        settings = settings.with_value(Settings.overrides, overrides)
        return resolve({**self._facts(), **self.after.facts}, settings).values

    def present_holds(self) -> Set[str]:
        names = self.present_health_names
        return {
            hold for hold in _HOLDS if hold in names and self.present.get(names[hold]) == "True"
        }

    def health(self) -> _Health:
        settings = self.after.settings
        names = settings.health_names()
        if not settings.is_active() or DEGRADED not in names:
            return _Health(set(), [], [])
        faults, unknown = self._faults()
        published = {resource.id: resource for resource in self.after.published.values()}
        report = judge.with_verdict(Report(published, self.after.fixed, {}), faults, settings)
        holds = [hold for hold in _HOLDS if hold in names and report.values[hold]]
        blocking = [fault for fault in report.faults if fault.blocks(settings.health.block)]
        causes = [words.explain(fault.element()).what for fault in blocking]
        causes += [
            f"an override sets {names[hold]}" for hold in holds if hold in settings.overrides
        ]
        return _Health(set(holds), causes, unknown)

    def _faults(self) -> Tuple[List[Fault], List[str]]:
        """Return the faults that the host would have, and the keys of `expect` that are unknown.

        Those that it reports stand, except where an expectation or its input changes.
        """
        before = self.before.settings
        after = self.after.settings
        reported = ""
        if before.is_active() and FAULTS in self.present_health_names:
            reported = self.present.get(self.present_health_names[FAULTS], "")
        judged_already = {}
        to_judge = {}
        for resource_id, wanted in after.expect.items():
            has_same_input = before.overrides.get(resource_id) == after.overrides.get(resource_id)
            if reported and before.expect.get(resource_id) == wanted and has_same_input:
                resource = after.names.by_id[resource_id]
                judged_already[resource.name] = resource
            else:
                to_judge[resource_id] = wanted

        faults = []
        for fault in parse_faults(reported):
            if not fault.is_shortfall:
                faults.append(fault)
            elif fault.check in judged_already:
                faults.append(fault._replace(probe=judged_already[fault.check].probe))
        faults = faults or self._missing_gpus()
        if not to_judge:
            return faults, []
        known = dict(self._known_values())
        for resource_id in known.keys() & after.single_value:
            known[resource_id] = narrowed(after.names.by_id[resource_id], known[resource_id])
        faults += judge.shortfalls(known, after.with_value(Settings.expect, to_judge))
        return faults, [after.names.by_id[key].name for key in to_judge if key not in known]

    def _missing_gpus(self) -> List[Fault]:
        """Hold the cards against an `ngpus` that the site has set."""
        before = self.before.settings
        if not before.is_active():  # Its count has been withdrawn.
            return []
        cards = whole_number(self.present.get(before.names.name_of("gpu_count")))
        if cards is None or NGPUS in self.before.published or NGPUS in self.after.published:
            return []
        return judge.missing_gpus(cards, self.host.total(NGPUS))


def _may_apply(pool: RuleSet, facts: Dict[str, str]) -> bool:
    verdict = pool.apply(facts)
    return bool(verdict.value) or not verdict.is_sure


def _deciding(config: HostConfig, resource_id: str, pools: Dict[str, RuleSet]) -> List[object]:
    """Return all in the config that decides the resource's value on that host."""
    settings = config.settings
    if resource_id in config.fixed:
        return ["fixed", config.fixed[resource_id]]
    resource = settings.names.by_id[resource_id]
    source = settings.custom.get(resource.name) if resource.is_sites_own() else None
    if source is None:
        keys = _keys_that_affect(resource_id, resource.probe)
        return [pools if key is GpuSettings.pools else settings[key] for key in keys]
    inputs = source.rules.inputs if source.rules else {}
    return [source, *(_deciding(config, input_id, pools) for input_id in inputs)]


@functools.lru_cache(maxsize=None)
def _keys_that_affect(resource_id: str, probe: str) -> List[Key[Any]]:
    keys = []
    for key in KEYS:
        is_the_probes_own = probe in PROBES and key in PROBES[probe].keys and not key.affects
        affects_the_probe = probe in key.affects and probe not in CATALOGUE
        if resource_id in key.affects or affects_the_probe or is_the_probes_own:
            keys.append(key)
    return keys


class Forecast:
    def __init__(self, site: Site, config: Config) -> None:
        self._has_gate = config.has_gate
        self._hosts = [_HostForecast(site, host, config) for host in site.hosts]
        self._held: List[str] = []
        self._newly_held: List[str] = []
        self._freed: List[str] = []
        self._hosts_by_cause: Dict[str, List[str]] = defaultdict(list)
        self._hosts_by_unknown_key: Dict[str, List[str]] = defaultdict(list)
        for forecast in self._hosts:
            self._add(forecast, is_gate_new=config.has_gate and site.gate is None)
        self._idle_patterns = []
        for pattern, _ in config.by_host(Settings.expect):
            if not any(matches_host(pattern, name) for name in site.natural_names):
                self._idle_patterns.append(pattern.pattern)

    def _add(self, forecast: _HostForecast, is_gate_new: bool) -> None:
        host = forecast.host.name
        health = forecast.health()
        present_holds = forecast.present_holds()
        for key in health.unknown:
            self._hosts_by_unknown_key[key].append(host)
        if not health.holds:
            if present_holds:
                self._freed.append(host)
            return
        self._held.append(host)
        # A host that goes from taking CPU jobs to taking none is newly held too. And without a
        # gate, being degraded has cost a host nothing so far.
        is_held_more = DEGRADED not in present_holds and not health.holds <= present_holds
        if is_held_more or is_gate_new:
            self._newly_held.append(host)
            for cause in health.causes:
                self._hosts_by_cause[cause].append(host)

    def changes(self) -> Changes:
        """Return the values that the hosts will set. Under log_only, those that they would."""
        changes: Changes = {}
        for forecast in self._hosts:
            if not forecast.after.settings.selected:
                continue
            texts = forecast.texts()
            for vnode, names in names_by_vnode(forecast.host, forecast.after.published):
                changes[vnode.name] = {name: text for name, text in texts.items() if name in names}
        return changes

    def refusal(self) -> List[str]:
        """Say why `install` stops, if the gate would hold so many that it looks like a mistake."""
        held = len(self._held)
        if not self._has_gate or len(self._newly_held) < 2:
            return []
        if not words.are_many(held, len(self._hosts)):
            return []
        text = f"With this config the gate would hold {held:,} of {len(self._hosts):,} hosts."
        return terminal.wrap(f"{text} If that is meant, give --force.")

    def lines_on_holds(self) -> List[str]:
        lines = []
        rows = [(few(hosts, 40), cause) for cause, hosts in self._hosts_by_cause.items()]
        if rows:
            verb = "would be held by the gate" if self._has_gate else "would be degraded"
            lines += terminal.heading(f"{count(len(self._newly_held), 'more host')} {verb}")
            lines += terminal.table(rows[:_CAUSES_SHOWN], 2)
        if self._freed:
            lines += terminal.wrap(f"No longer degraded: {few(self._freed)}")
        for key, hosts in self._hosts_by_unknown_key.items():
            text = (
                f"Only the host can tell {key} under this config, so check {few(hosts)} yourself."
            )
            lines += terminal.wrap(f"{text} A host that falls short will be degraded.")
        for pattern in self._idle_patterns:
            lines += terminal.wrap(f"No host matches the pattern {pattern} of `expect`.")
        if lines:
            lines.append("")
        return lines

    def holds_to_json(self) -> Dict[str, Any]:
        causes = [{"hosts": hosts, "cause": cause} for cause, hosts in self._hosts_by_cause.items()]
        return {
            "would_hold": causes,
            "would_free": self._freed,
            "not_known": self._hosts_by_unknown_key,
        }
