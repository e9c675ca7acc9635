"""What each command wants the server to have. Working that out changes nothing."""

from collections import defaultdict
from typing import Dict, List, NamedTuple, Optional

from ...bundle import builder
from ...config import public_outline
from ...config.file import Config
from ...config.outline import outline_of
from ...config.schema import GPU_JOBS, GpuSettings
from ...model.resources import (
    INSTALLATION,
    JOB_RESOURCES,
    MATCH,
    OUTLINE,
    STAMP,
    UNSAVED,
    USAGE_RESOURCES,
    WITH_SUBMIT_HOOK,
    ByName,
    Resource,
)
from ...model.site_facts import SiteFacts
from ...model.values import NEUTRAL, STRING
from ...pbs.node_sets import few
from ...system.errors import CommandError, ConfigError
from ..cluster.model import BLANK
from ..local.config_warnings import hidden_patterns
from . import gate, leftovers, our_hooks, ownership, suspension
from .backup import Values
from .hooks import DISCOVERY, NO_HOOK, PREVIOUS, Hook
from .leftovers import Leftovers, Withdrawal
from .node_values import Changes
from .site import ALL_JOB_HOOKS, NO_JOB_HOOKS, SUBMIT_ONLY, Site
from .suspension import Suspension

_PATTERNS_SHOWN = 10


class Desired(NamedTuple):
    # True for `clear` and `retype`, which leave alone all that the next six fields are about.
    keeps_the_hooks: bool = False
    # The hooks that are to exist under our names.
    hooks: Dict[str, Hook] = {}
    # That of our discovery hook. With None, that hook goes.
    config: Optional[Config] = None
    # The name by which hosts tell whether their hook is the present one.
    installation: Optional[str] = None
    # What users' commands are told of that config.
    outline: Optional[str] = None
    # The resource that the gate goes by. With None, it is off.
    gate: Optional[str] = None
    suspension: Suspension = Suspension()

    # The resources that are to be defined, on each scheduler's line, deleted, and of another type.
    defined: List[Resource] = []
    heeded: List[str] = []
    deleted: List[str] = []
    retyped: Optional[Resource] = None

    # The values that the command sets itself, and does not leave to the hosts.
    old_stamps: Changes = {}
    emptied_pools: Changes = {}
    summed_numbers: Changes = {}
    released_holds: Changes = {}
    cleared_words: Changes = {}
    restored_values: Optional[Changes] = None
    withdrawal: Withdrawal = Withdrawal()
    # The hook's values that may go with a definition.
    own_values: Values = {}
    # What the backup is to have on record, before the withdrawal.
    leftovers: Leftovers = Leftovers()


class Options(NamedTuple):
    """The options of `install`. None keeps what is installed."""

    job_hooks: Optional[str] = None
    freq: Optional[int] = None
    keep: bool = False
    wait: bool = False


def config_for_the_site(
    site: Site, given: Config, has_gate: Optional[bool], keep: bool = False
) -> Config:
    """Add to a config the names that the site keeps, and the gate. None leaves that as it is."""
    if has_gate is None:
        has_gate = site.gate is not None
    kept_names = ownership.names_to_keep(site, given) + ownership.unpublished_names_of_the_site(
        site, given, keep
    )
    return site.tried_on_the_hosts(Config(given.data, kept_names, has_gate))


def installed(site: Site, config: Config, options: Options) -> Desired:
    """Return what `install` wants. Raise CommandError or ConfigError if the site cannot have it.

    `config` must come from `config_for_the_site`.
    """
    has_gate = config.has_gate
    job_hooks = options.job_hooks or _job_hooks_by_default(site)
    _check_the_site(site, config)
    gate_name = gate.name_under(config) if has_gate else None
    has_stamps = _has_stamps(site, options.wait)
    _check_the_job_hooks(config, job_hooks, has_gate)

    released_holds = leftovers.released_holds(site, config)
    emptied_pools = leftovers.emptied_pools(site, config)
    left = leftovers.after_a_change(site, site.hook, config)
    left = left.with_neutral(released_holds).with_neutral(emptied_pools)
    withdrawal = leftovers.withdrawal_of(site, left.stale(site), options.keep)
    summed = ownership.summed_values(site, config)

    facts = _facts_for_the_hosts(site, config, job_hooks, has_stamps, withdrawal.changes)
    on_suspend = suspension.desired_under(site, config)
    consumables = on_suspend.known_consumables
    hooks = our_hooks.build(site, config, facts, job_hooks, has_gate, consumables, options.freq)
    previous = our_hooks.previous_hook(site, config)
    if previous:
        hooks[PREVIOUS] = previous

    deleted = []
    if site.job_hooks() == ALL_JOB_HOOKS and job_hooks != ALL_JOB_HOOKS:
        # With no hook to act on them, PBS had better refuse these than ignore them.
        deleted = [name for name in JOB_RESOURCES if name in site.backup.added_resources]
    return Desired(
        hooks=hooks,
        config=config,
        installation=facts.installation,
        outline=_outline(site, config, facts, job_hooks),
        gate=gate_name,
        suspension=on_suspend,
        defined=_resources(site, config, job_hooks, has_stamps),
        heeded=_heeded(site, config, job_hooks),
        deleted=deleted,
        old_stamps=_old_stamps(site, hooks[DISCOVERY]),
        emptied_pools=emptied_pools,
        summed_numbers={vnode: dict.fromkeys(texts) for vnode, texts in summed.items()},
        released_holds=released_holds,
        withdrawal=withdrawal,
        leftovers=left,
    )


def as_last_installed(site: Site, config: Config) -> Desired:
    """Return what `doctor` expects: this release, with the choices that the last `install` made."""
    facts = (site.hook or NO_HOOK).facts()
    job_hooks = _job_hooks_by_default(site)
    has_gate = site.gate is not None
    consumables = suspension.consumables_last_seen(site)
    left = leftovers.after_a_change(site, site.hook, site.in_force)
    return Desired(
        hooks=our_hooks.build(site, config, facts, job_hooks, has_gate, consumables),
        config=config,
        installation=facts.installation or None,  # A bundle that was imported by hand has none.
        gate=site.gate,
        suspension=suspension.desired_under(site, config),
        defined=_resources(site, config, job_hooks, has_stamps=False),
        heeded=our_hooks.names_for_jobs(config, job_hooks),
        withdrawal=leftovers.withdrawal_of(site, left.stale(site)),
        leftovers=left,
    )


def uninstalled(site: Site, purge: bool, restore: bool) -> Desired:
    """Return what `uninstall` wants. To restore is to purge too."""
    backup = site.backup
    ours = site.hooks_to_uninstall()
    if purge and ours and not backup.exists:
        raise CommandError(f"there is no record of what was added or replaced: {backup.path}")
    left = leftovers.after_a_change(site, ours.get(DISCOVERY), None)
    desired = Desired(
        suspension=suspension.desired_under(site, None),
        own_values=left.all(),
        cleared_words=_cleared_words(site, purge),
        leftovers=left,
    )
    if purge:
        added = [name for name in backup.added_resources if name in site.definitions]
        desired = desired._replace(deleted=added)
    if restore:
        return desired._replace(hooks=backup.hooks, restored_values=_restored_values(site, left))
    released = leftovers.released_holds(site, None)
    return desired._replace(released_holds=released, leftovers=left.with_neutral(released))


def cleared(site: Site, names: List[str], keep: bool, unset: bool) -> Desired:
    """Return what `clear` wants for these resources, or for all if none is named."""
    for name in names:
        if name not in site.definitions:
            raise CommandError(f"the server has no resource named {name}")
    chosen = {name.lower() for name in names or site.definitions}
    left = leftovers.after_a_change(site, site.hook, site.in_force)
    stale = {}
    for vnode, texts in left.stale(site, with_blank=unset).items():
        stale[vnode] = {name: text for name, text in texts.items() if name.lower() in chosen}
    withdrawal = leftovers.withdrawal_of(site, stale, keep, unset)
    return Desired(keeps_the_hooks=True, withdrawal=withdrawal, leftovers=left)


def retyped(site: Site, name: str) -> Desired:
    """Return what `retype` wants."""
    resource = site.in_force.shared.names.by_name.get(name) if site.in_force else None
    if resource is None or not site.types.get(name):
        raise CommandError(f"{name} is not a resource that the installed hook has defined")
    return Desired(keeps_the_hooks=True, retyped=resource)


# What `install` refuses, whatever its options.


def _check_the_site(site: Site, config: Config) -> None:
    hidden = hidden_patterns(config, site.natural_names)
    if hidden:
        raise ConfigError("\n".join(hidden[:_PATTERNS_SHOWN]))

    for resource in (INSTALLATION, MATCH, OUTLINE, UNSAVED):
        our_definition = {"type": resource.kind, "flag": resource.flag}
        if site.definitions.get(resource.name, our_definition) != our_definition:
            raise CommandError(f"the site has defined {resource.name}, which the hook needs")

    # A cgroups hook would count a pool's GPUs in `ngpus`, and give them to any job.
    clashing = []
    for host in filter(site.cgroups_gives_gpus, site.hosts):
        settings = config.for_host(host.natural.name)
        has_a_pool = any(rule.when for pool in settings.gpu.pools.values() for rule in pool.rules)
        has_no_gpus = host.on(host.natural).get(settings.names.name_of("gpu_count")) == "0"
        if has_a_pool and settings.is_active() and not has_no_gpus:
            clashing.append(host.name)
    if clashing:
        cgroups = ownership.gpu_givers(site, config).cgroups_hooks
        raise CommandError(
            f"gpu.pools cannot work on {few(clashing)}, where {cgroups} "
            "gives jobs their GPUs; turn discover_gpus off there in its config, or give each "
            'pool a "hostname" that leaves those hosts out'
        )


def _check_the_job_hooks(config: Config, job_hooks: str, has_gate: bool) -> None:
    for key in (GpuSettings.assign, GpuSettings.usage):
        if config.shared[key] and job_hooks != ALL_JOB_HOOKS:
            raise CommandError(f"{key.path} needs the job hooks: give --job-hooks, or remove it")
    holds_only_gpu_jobs = has_gate and config.shared.health.gpu_faults_hold == GPU_JOBS
    if holds_only_gpu_jobs and job_hooks == NO_JOB_HOOKS:
        raise CommandError("to hold only GPU jobs, the gate needs --job-hooks=submit")


# The parts.


def _job_hooks_by_default(site: Site) -> str:
    """Keep the job hooks that are installed. With none, add the submit hook if not refused."""
    if site.job_hooks() == NO_JOB_HOOKS and not site.backup.without_job_hooks:
        return SUBMIT_ONLY
    return site.job_hooks()


def _has_stamps(site: Site, wait: bool) -> bool:
    """Say whether hosts publish a stamp: from the first `--wait` on, while that stays defined."""
    if STAMP.name not in site.definitions:
        return wait
    if STAMP.name in site.backup.added_resources:
        return True
    if wait:
        raise CommandError(f"--wait needs the name {STAMP.name}, which the site has defined")
    return False


def _resources(site: Site, config: Config, job_hooks: str, has_stamps: bool) -> List[Resource]:
    resources = [
        *config.published().values(),
        *our_hooks.for_requests(config, job_hooks),
        INSTALLATION,
        OUTLINE,
        UNSAVED,
    ]
    if has_stamps:
        resources.append(STAMP)
    if job_hooks == ALL_JOB_HOOKS:
        resources += JOB_RESOURCES.values()
        # Where the site has defined one of these, its flags do not matter.
        usage = our_hooks.usage_names(site, config)
        resources += [USAGE_RESOURCES[name] for name in usage if name not in site.definitions]
    return resources


def _heeded(site: Site, config: Config, job_hooks: str) -> List[str]:
    wanted = our_hooks.names_for_jobs(config, job_hooks)
    names = our_hooks.host_resources(site, config, job_hooks)
    return [name for name in names if name in wanted or name in site.definitions]


def _outline(site: Site, config: Config, facts: SiteFacts, job_hooks: str) -> str:
    """Return the text that the server's hook will work out too."""
    outline = outline_of(Config(config.data, facts.kept, facts.has_gate))
    types = {name: site.types[name] for name in site.defined_names}
    flags = ByName({name: site.definitions[name].get("flag", "") for name in types})
    definitions = public_outline.Definitions(types, flags)
    ours = our_hooks.host_resources(site, config, job_hooks)
    return public_outline.text_of(outline, definitions, site.schedulers, ours)


def _facts_for_the_hosts(
    site: Site, config: Config, job_hooks: str, has_stamps: bool, withdrawn: Changes
) -> SiteFacts:
    """Return what goes into the discovery hook's script, with the name that follows from it."""
    kept_names = ownership.names_to_keep(site, config)
    kept_names += [name for name in config.shared.kept if name in config.shared.packed()]
    kept_names = list(dict.fromkeys(kept_names))
    facts = SiteFacts(kept=kept_names, has_gate=config.has_gate, stamps=has_stamps)
    facts = facts._replace(assigns_gpus=config.shared.gpu.assign)
    if config.shared.log_only:
        facts = facts._replace(server_has=_hand_set_values(site, config, withdrawn))
    installation = facts.stamp(builder.build_name(), our_hooks.importable(config))
    if job_hooks != NO_JOB_HOOKS:
        installation += WITH_SUBMIT_HOOK
    return facts._replace(installation=installation)


def _hand_set_values(site: Site, config: Config, withdrawn: Changes) -> Dict[str, Dict[str, str]]:
    """Return `SiteFacts.server_has`, for the hosts to log what they would overwrite."""
    published = config.published()
    holders: Dict[str, Dict[str, List[str]]] = defaultdict(lambda: defaultdict(list))
    for host in site.hosts:
        vnode = host.natural
        texts = {**vnode.available, **withdrawn.get(vnode.name, {})}
        for name in sorted(texts.keys() & published.keys()):
            text = texts[name]
            if text and text not in BLANK:
                holders[name][text].append(vnode.name)
    server_has = {}
    for name, vnodes_by_text in holders.items():
        server_has[name] = {text: " ".join(vnodes) for text, vnodes in vnodes_by_text.items()}
    return server_has


def _old_stamps(site: Site, new: Hook) -> Changes:
    """Clear each stamp that would pass for proof. A host keeps its stamp while it is left out."""
    stamp = new.proof_of_a_run()
    if site.hook and site.hook.proof_of_a_run() == stamp:
        return {}
    holders = [vnode for vnode in site.vnodes if vnode.available.get(STAMP.name) == stamp]
    return {vnode.name: {STAMP.name: NEUTRAL[STRING]} for vnode in holders}


def _cleared_words(site: Site, purge: bool) -> Changes:
    """Take the words off the vnodes. No hook would keep them true, so their jobs must wait."""
    changes: Changes = {}
    for vnode in site.vnodes:
        words = vnode.available.get(MATCH.name)
        if words and purge:
            changes[vnode.name] = {MATCH.name: None}
        elif words and words not in BLANK:
            changes[vnode.name] = {MATCH.name: NEUTRAL[MATCH.kind]}
    return changes


def _restored_values(site: Site, left: Leftovers) -> Changes:
    """Return the values from before the hook. One that someone has changed since stays."""
    changes: Changes = {}
    for vnode in site.vnodes:
        saved = site.backup.node_values.get(vnode.name, {})
        written = left.certain.get(vnode.name, {})
        still_ours = [name for name, text in written.items() if vnode.available.get(name) == text]
        lost = [name for name in saved if name not in vnode.available and name in site.definitions]
        changes[vnode.name] = {name: saved.get(name) for name in sorted({*still_ours, *lost})}
    return changes
