"""The outline as one text on the server, so that a user's `match` and `offers` answer as root's do.

    rename.gpu_model~gpu_name/custom.gpu_type~string|rules/words.gpu_type~A100|T4

It also names the site's resources that each scheduler ignores, since only root can read
`sched_config`. `install` sets the text, and the server's hook keeps it true.
"""

from typing import Any, Dict, Iterable, List, Mapping, NamedTuple, Optional
from urllib.parse import quote, unquote

from ..discovery.catalogue import CATALOGUE
from ..model.conditions import RuleSet
from ..model.resources import OUTLINE, ByName
from ..model.values import ARRAY, BOOLEAN, STRING
from ..pbs import sched_config
from .custom import Source
from .outline import Outline
from .schema import GPU_JOBS, KEPT, GpuSettings, HealthSettings, Settings

ATTRIBUTE = f"resources_available.{OUTLINE.name}"
# Every `qstat -Bf` prints it. Past this length, users' commands guess as they do with `--from`.
_LIMIT = 2**16
_LISTS = (Settings.disable.path, Settings.single_value.path, KEPT)
_SWITCHES = (Settings.log_only.path, GpuSettings.assign.path, GpuSettings.set_ngpus.path)
_Terms = Dict[str, List[str]]


class Published(NamedTuple):
    outline: Outline
    ignored: Dict[str, List[str]]  # By the name of the scheduler.


class Definitions(NamedTuple):
    """The resources that the server has, under the names as they were defined."""

    types: Mapping[str, str]
    flags: ByName[str]

    def is_hidden(self, name: str) -> bool:
        return "i" in self.flags.get(name, "")


def text_of(
    outline: Outline,
    definitions: Definitions,
    schedulers: Iterable[sched_config.Scheduler],
    ours: Iterable[str],
) -> str:
    """`ours` names the resources that are kept on each scheduler's line."""
    terms = {**_of_keys(outline), **_of_names(outline.settings)}
    terms.update(_of_words(outline, definitions))
    to_be_listed = _to_be_listed(definitions, ByName(dict.fromkeys(ours)))
    for scheduler in schedulers:
        ignored = sched_config.missing(scheduler.text or "", to_be_listed)
        if ignored:
            terms[f"ignored.{scheduler.name}"] = ignored

    parts = []
    for key, words in sorted(terms.items()):
        parts.append(quote(key, safe="") + "~" + "|".join(quote(word, safe="~") for word in words))
    text = "/".join(parts) or "defaults"
    return text if len(text) <= _LIMIT else "None"


def _of_keys(outline: Outline) -> _Terms:
    settings = outline.settings
    terms = {path: sorted(settings.values[path]) for path in _LISTS if settings.values.get(path)}
    if settings.publish is not None:
        terms["publish"] = sorted(set(settings.publish))
    switches = {path: settings.values.get(path) for path in _SWITCHES}
    switches[GPU_JOBS] = settings.health.gpu_faults_hold == GPU_JOBS
    switches["rolling_out"] = outline.is_rolling_out
    switches["hosts_left_out"] = outline.leaves_hosts_out
    if any(switches.values()):
        terms["on"] = [name for name, is_on in switches.items() if is_on]
    return terms


def _of_names(settings: Settings) -> _Terms:
    terms = {f"rename.{old}": [new] for old, new in settings.rename.items()}
    if settings.gpu.pools:
        terms["pools"] = list(settings.gpu.pools)
    for name, source in settings.custom.items():
        traits = [source.kind]
        if source.is_consumable:
            traits.append("consumable")
        if source.way == "hostname":
            traits.append("location")
        if source.rules:
            traits.append("rules")
        if source.rules and source.rules.reads_only_gpus:
            traits.append("of_gpus")
        terms[f"custom.{name}"] = traits
    return terms


def _of_words(outline: Outline, definitions: Definitions) -> _Terms:
    """List the words that a request may name though no host has them."""
    terms = {}
    for name, resource in outline.settings.names.by_name.items():
        if definitions.is_hidden(name):
            continue
        if resource.rule_words:
            terms[f"words.{name}"] = list(resource.rule_words)
        given = outline.overridden.get(resource.id, [])
        if None in given:
            terms.setdefault("left_alone", []).append(resource.id)
        if given and resource.kind in (STRING, ARRAY):
            terms[f"overridden.{resource.id}"] = sorted(set(filter(None, given)))
    return terms


def _to_be_listed(definitions: Definitions, ours: ByName[None]) -> List[str]:
    names = []
    for name, kind in sorted(definitions.types.items()):
        is_of_hosts = "h" in definitions.flags.get(name, "") and not definitions.is_hidden(name)
        if is_of_hosts and kind != BOOLEAN and name not in ours:
            names.append(name)
    return names


def read(text: str) -> Optional[Published]:
    """Return what `text_of` has written, or None if the server has no outline."""
    if text in ("", "None"):
        return None
    terms: _Terms = {}
    for part in text.split("/"):
        key, _, words = part.partition("~")
        terms[unquote(key)] = [unquote(word) for word in words.split("|") if word]

    overridden: Dict[str, List[Any]] = dict(_section(terms, "overridden"))
    for resource_id in terms.get("left_alone", []):
        overridden.setdefault(resource_id, []).append(None)
    switches = terms.get("on", [])
    outline = Outline(
        settings=_settings(terms),
        overridden=overridden,
        is_rolling_out="rolling_out" in switches,
        leaves_hosts_out="hosts_left_out" in switches,
    )
    return Published(outline, _section(terms, "ignored"))


def _settings(terms: _Terms) -> Settings:
    switches = terms.get("on", [])
    values: Dict[str, Any] = {path: terms[path] for path in (*_LISTS, "publish") if path in terms}
    values.update((path, True) for path in _SWITCHES if path in switches)
    if GPU_JOBS in switches:
        values[HealthSettings.gpu_faults_hold.path] = GPU_JOBS
    renamed = _section(terms, "rename")
    values[Settings.rename.path] = {old: renamed[old][0] for old in CATALOGUE if renamed.get(old)}
    values[GpuSettings.pools.path] = dict.fromkeys(terms.get("pools", []), RuleSet(BOOLEAN))
    sources = {}
    for name, traits in _section(terms, "custom").items():
        if traits:
            sources[name] = _source(traits, terms.get(f"words.{name}", []))
    values[Settings.custom.path] = sources
    return Settings(values)


def _source(traits: List[str], words: List[str]) -> Source:
    """Make a source that describes the resource, and could not find its value."""
    kind = traits[0]
    source = Source(kind, way="", is_consumable="consumable" in traits)
    if "location" in traits:
        return source._replace(way="hostname")
    if "rules" in traits:
        rules = RuleSet(kind, words=tuple(words), reads_only_gpus="of_gpus" in traits)
        return source._replace(way="rules", rules=rules)
    return source


def _section(terms: _Terms, name: str) -> _Terms:
    prefix = name + "."
    return {key[len(prefix) :]: words for key, words in terms.items() if key.startswith(prefix)}
