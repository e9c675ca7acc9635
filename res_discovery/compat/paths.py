"""Where the modules and names of releases 1.0.0 and 1.1.0 are now.

Each row starts with modules of those releases. Its words are the modules that have their names now,
and `old=new` for a name that has changed. A method is written `Class.old=new`. A module that kept
its own name in another folder is written `folder.*`.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, Dict, List, Optional, Tuple

_PACKAGE = "res_discovery."
_ROWS = {
    "admin.advice admin.matching": "admin.fit.*",
    "admin.archive admin.recording admin.this_host": "admin.local.*",
    "admin.backup admin.job_hooks": "admin.change.*",
    "admin.bundle admin.check_config admin.doctor admin.install": "admin.commands.*",
    "admin.bundler": "bundle.builder config.file",
    "admin.capture": "admin.commands.capture compat.retired",
    "admin.cgroups_checks admin.checks admin.situation": "admin.diagnosis.*",
    "admin.change.gpu_givers": "admin.change.gpu_assign",
    "admin.change.retyping definitions model.definitions": "rules.definitions",
    "admin.change.takeover admin.takeover": "admin.change.ownership",
    "admin.command": "admin.ui.command base.errors",
    "admin.commands.match admin.fit.advice admin.fit.explanation": "compat.retired",
    "admin.comparison admin.drift admin.profiles": "admin.fleet.*",
    "admin.durable admin.pbs.durable": "admin.pbs.server_files",
    "admin.fit.menu": "admin.fit.offers Menu=Offers",
    "admin.fit.pool": "Pool.places=by_holder",
    "admin.fit.reach": "admin.fit.placement_sets",
    "admin.fit.refusals": "admin.fit.request of_the_form=form_refusal of_the_queue=queue_refusal",
    "admin.fit.verdict": "Prospect=Judgement ailing=host_troubles",
    "admin.fit.wording admin.fleet.prometheus": "compat.retired",
    "admin.fleet.causes": "health.words",
    "admin.fleet.site_names": "admin.fleet.profiles SiteNames.inward=to_catalogue "
    "SiteNames.outward=to_server",
    "admin.hooks admin.plan admin.sched_config admin.server": "admin.pbs.*",
    "admin.inventory admin.match admin.show admin.uninstall": "admin.commands.*",
    "admin.nodes": "admin.pbs.nodes admin.pbs.listing",
    "admin.pbs.hook_scripts": "admin.pbs.hooks",
    "admin.pbs.server bundle.builder": "compat.retired",
    "admin.pbs.lock": "admin.pbs.server_files held=locked",
    "admin.pbs.node_values": "lifted=values_restored_after can_return=can_be_set_again",
    "admin.ranges admin.terminal": "admin.ui.*",
    "admin.ui.configs admin.ui.result": "admin.ui.command",
    "admin.ui.progress": "admin.ui.terminal",
    "base.trees": "jobs.mom.mps",
    "captured locks": "host.*",
    "changes model.changes": "hook.logbook",
    "commands host host.output": "host.programs",
    "config.file": "Config.distrust=drop_uncaptured_keys",
    "config_field": "model.field",
    "discovery.judge": "health.judge rules.matching",
    "helpers": "base.supervisor",
    "hints processes safe_files text": "base.*",
    "hook.config_cache hook.probing state": "hook.state",
    "hook.delivery": "hook.publisher plan=plan_delivery",
    "hook.mom_log": "compat.retired",
    "hook.publisher": "rules.host_name",
    "hook.standing": "health.fault_debounce Standing=FaultHistory",
    "jobs": "base.errors",
    "jobs.as_user jobs.cleaning jobs.compute_mode jobs.fence jobs.gpu_files": "jobs.mom.*",
    "jobs.assignment": "jobs.mom.cgroups_record",
    "jobs.choosing jobs.giving": "jobs.mom.allocate",
    "jobs.demand": "rules.exec_vnode",
    "jobs.gpus": "jobs.mom.events jobs.mom.start_and_end",
    "jobs.job_settings jobs.limits jobs.mps jobs.records": "jobs.mom.*",
    "jobs.placing": "rules.select_advice Placer=ChunkFiller",
    "jobs.queues": "jobs.submit destinations=defaults_ahead",
    "jobs.requests jobs.rules": "jobs.submit.checks",
    "loader": "bundle.loader",
    "minimums": "model.minimums discovery.catalogue",
    "model.cgroups_config requests.select_spec select_spec": "rules.*",
    "pbs_conf": "base.pbs_conf base.pbs_paths",
    "probes.gpu.exclusion": "probes.gpu.models",
    "probes.gpu.fitness": "health.gpu_faults",
    "probes.gpu.pci": "is_a_guests=is_passed_to_guest",
    "probes.gpu.records": "model.gpus",
    "probes.gpu.roll_call": "probes.gpu.expected_cards",
    "probes.health_keys": "health.keys",
    "probes.neighbour": "probes.ib_switch",
    "publish": "hook.publisher",
    "report values": "model.*",
    "resources": "model.resources discovery.catalogue probes.cgroups",
    "runner settings": "discovery.*",
    "spelling": "requests.spelling",
    "strict_json": "config.strict_json",
}
MOVED = {
    module: words.replace("*", module.rpartition(".")[2])
    for modules, words in _ROWS.items()
    for module in modules.split()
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
        elif len(heirs) == 1 and not renamed:  # The same module, so that a change shows in both.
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
