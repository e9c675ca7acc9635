"""Where the modules and names of releases 1.0.0 and 1.1.0 are now.

Each row is a module of one of those releases. Its words are the modules that have its names now,
and `old=new` for a name that has changed. A method is written `Class.old=new`.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, Dict, List, Optional, Tuple

_PACKAGE = "res_discovery."
MOVED = {
    "admin.advice": "admin.fit.advice",
    "admin.archive": "admin.local.archive",
    "admin.backup": "admin.change.backup",
    "admin.bundle": "admin.commands.bundle",
    "admin.bundler": "bundle.builder config.file",
    "admin.capture": "admin.commands.capture compat.retired",
    "admin.cgroups_checks": "admin.diagnosis.cgroups_checks",
    "admin.change.gpu_givers": "admin.change.gpu_assign",
    "admin.change.retyping": "rules.definitions",
    "admin.change.takeover": "admin.change.ownership",
    "admin.check_config": "admin.commands.check_config",
    "admin.checks": "admin.diagnosis.checks",
    "admin.command": "admin.ui.command base.errors",
    "admin.commands.match": "compat.retired",
    "admin.comparison": "admin.fleet.comparison",
    "admin.doctor": "admin.commands.doctor",
    "admin.drift": "admin.fleet.drift",
    "admin.durable": "admin.pbs.server_files",
    "admin.fit.advice": "compat.retired",
    "admin.fit.explanation": "compat.retired",
    "admin.fit.menu": "admin.fit.offers Menu=Offers",
    "admin.fit.pool": "Pool.places=by_holder",
    "admin.fit.reach": "admin.fit.placement_sets",
    "admin.fit.refusals": "admin.fit.request of_the_form=form_refusal of_the_queue=queue_refusal",
    "admin.fit.verdict": "Prospect=Judgement ailing=host_troubles",
    "admin.fit.wording": "compat.retired",
    "admin.fleet.causes": "health.words",
    "admin.fleet.prometheus": "compat.retired",
    "admin.fleet.site_names": "admin.fleet.profiles SiteNames.inward=to_catalogue "
    "SiteNames.outward=to_server",
    "admin.hooks": "admin.pbs.hooks",
    "admin.install": "admin.commands.install",
    "admin.inventory": "admin.commands.inventory",
    "admin.job_hooks": "admin.change.job_hooks",
    "admin.match": "admin.commands.match",
    "admin.matching": "admin.fit.matching",
    "admin.nodes": "admin.pbs.nodes admin.pbs.listing",
    "admin.pbs.durable": "admin.pbs.server_files",
    "admin.pbs.hook_scripts": "admin.pbs.hooks",
    "admin.pbs.lock": "admin.pbs.server_files held=locked",
    "admin.pbs.node_values": "lifted=values_restored_after can_return=can_be_set_again",
    "admin.plan": "admin.pbs.plan",
    "admin.profiles": "admin.fleet.profiles",
    "admin.ranges": "admin.ui.ranges",
    "admin.recording": "admin.local.recording",
    "admin.sched_config": "admin.pbs.sched_config",
    "admin.server": "admin.pbs.server",
    "admin.show": "admin.commands.show",
    "admin.situation": "admin.diagnosis.situation",
    "admin.takeover": "admin.change.ownership",
    "admin.terminal": "admin.ui.terminal",
    "admin.this_host": "admin.local.this_host",
    "admin.ui.configs": "admin.ui.command",
    "admin.ui.progress": "admin.ui.terminal",
    "admin.ui.result": "admin.ui.command",
    "admin.uninstall": "admin.commands.uninstall",
    "base.trees": "jobs.mom.mps",
    "captured": "host.captured",
    "changes": "hook.logbook",
    "commands": "host.programs",
    "config.file": "Config.distrust=drop_uncaptured_keys",
    "config_field": "model.field",
    "definitions": "rules.definitions",
    "discovery.judge": "health.judge rules.matching",
    "helpers": "base.supervisor",
    "hints": "base.hints",
    "hook.config_cache": "hook.state",
    "hook.delivery": "hook.publisher plan=plan_delivery",
    "hook.probing": "hook.state",
    "hook.publisher": "rules.host_name",
    "hook.standing": "health.fault_debounce Standing=FaultHistory",
    "host": "host.programs",
    "host.output": "host.programs",
    "jobs": "base.errors",
    "jobs.as_user": "jobs.mom.as_user",
    "jobs.assignment": "jobs.mom.cgroups_record",
    "jobs.choosing": "jobs.mom.allocate",
    "jobs.cleaning": "jobs.mom.cleaning",
    "jobs.compute_mode": "jobs.mom.compute_mode",
    "jobs.demand": "rules.exec_vnode",
    "jobs.fence": "jobs.mom.fence",
    "jobs.giving": "jobs.mom.allocate",
    "jobs.gpu_files": "jobs.mom.gpu_files",
    "jobs.gpus": "jobs.mom.events jobs.mom.start_and_end",
    "jobs.job_settings": "jobs.mom.job_settings",
    "jobs.limits": "jobs.mom.limits",
    "jobs.mps": "jobs.mom.mps",
    "jobs.placing": "rules.select_advice Placer=ChunkFiller",
    "jobs.queues": "jobs.submit destinations=defaults_ahead",
    "jobs.records": "jobs.mom.records",
    "jobs.requests": "jobs.submit.checks",
    "jobs.rules": "jobs.submit.checks",
    "loader": "bundle.loader",
    "locks": "host.locks",
    "minimums": "model.minimums discovery.catalogue",
    "model.cgroups_config": "rules.cgroups_config",
    "model.changes": "hook.logbook",
    "model.definitions": "rules.definitions",
    "pbs_conf": "base.pbs_conf base.pbs_paths",
    "probes.gpu.exclusion": "probes.gpu.models",
    "probes.gpu.fitness": "health.gpu_faults",
    "probes.gpu.pci": "is_a_guests=is_passed_to_guest",
    "probes.gpu.records": "model.gpus",
    "probes.gpu.roll_call": "probes.gpu.expected_cards",
    "probes.health_keys": "health.keys",
    "probes.neighbour": "probes.ib_switch",
    "processes": "base.processes",
    "publish": "hook.publisher",
    "report": "model.report",
    "requests.select_spec": "rules.select_spec",
    "resources": "model.resources discovery.catalogue probes.cgroups",
    "runner": "discovery.runner",
    "safe_files": "base.safe_files",
    "select_spec": "rules.select_spec",
    "settings": "discovery.settings",
    "spelling": "requests.spelling",
    "state": "hook.state",
    "strict_json": "config.strict_json",
    "text": "base.text",
    "values": "model.values",
}


def _row(module: str) -> Tuple[List[str], Dict[str, str]]:
    words = MOVED[module[len(_PACKAGE) :]].split()
    renamed = dict(word.split("=") for word in words if "=" in word)
    return [_PACKAGE + word for word in words if "=" not in word], renamed


class _OlderModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        """Python calls this only for a name that the module does not have."""
        heirs, renamed = _row(self.__name__)
        for heir in [self.__name__, *heirs] if name[:2] != "__" else []:
            found = vars(importlib.import_module(heir))
            if renamed.get(name, name) in found:
                return found[renamed.get(name, name)]
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OlderModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        heirs, renamed = _row(module.__name__)
        if self.path:
            super().exec_module(module)
        elif (
            len(heirs) == 1 and not renamed
        ):  # The very same module, so that a change shows in both.
            sys.modules[module.__name__] = importlib.import_module(heirs[0])
        for old in (old for old in renamed if "." in old):
            owner = getattr(module, old.partition(".")[0])
            setattr(owner, old.partition(".")[2], getattr(owner, renamed[old]))


def find_spec(name: str, path: Any = (), _: object = None) -> Optional[ModuleSpec]:
    """This module stands first among Python's finders."""
    if not name.startswith(_PACKAGE) or name[len(_PACKAGE) :] not in MOVED:
        return None
    spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
    spec.loader = _Loader(name, spec.origin or "")
    return spec
