"""Each module path of release 1.0.0 that has gone, and where its names are now."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Optional

_PACKAGE = "res_discovery."
MOVED = {
    "captured": ["host.captured"],
    "changes": ["model.changes"],
    "commands": ["host.programs"],
    "config_field": ["model.field"],
    "definitions": ["model.definitions"],
    "helpers": ["base.supervisor"],
    "hints": ["base.hints"],
    "jobs.requests": ["jobs.rules"],
    "loader": ["bundle.loader"],
    "locks": ["host.locks"],
    "minimums": ["model.minimums", "discovery.catalogue"],
    "pbs_conf": ["base.pbs_conf", "base.pbs_paths"],
    "processes": ["base.processes"],
    "publish": ["hook.publisher"],
    "report": ["model.report"],
    "resources": ["model.resources", "discovery.catalogue", "probes.cgroups"],
    "runner": ["discovery.runner"],
    "safe_files": ["base.safe_files"],
    "select_spec": ["requests.select_spec"],
    "settings": ["discovery.settings"],
    "spelling": ["requests.spelling"],
    "state": ["hook.state"],
    "strict_json": ["config.strict_json"],
    "text": ["base.text"],
    "values": ["model.values"],
    "admin.advice": ["admin.fit.advice"],
    "admin.archive": ["admin.local.archive"],
    "admin.backup": ["admin.change.backup"],
    "admin.bundle": ["admin.commands.bundle"],
    "admin.bundler": ["bundle.builder", "config.file"],
    "admin.capture": ["admin.commands.capture", "compat.retired"],
    "admin.cgroups_checks": ["admin.diagnosis.cgroups_checks"],
    "admin.check_config": ["admin.commands.check_config"],
    "admin.checks": ["admin.diagnosis.checks"],
    "admin.command": ["admin.ui.result", "admin.ui.configs", "base.errors"],
    "admin.comparison": ["admin.fleet.comparison"],
    "admin.doctor": ["admin.commands.doctor"],
    "admin.drift": ["admin.fleet.drift"],
    "admin.durable": ["admin.pbs.durable"],
    "admin.hooks": ["admin.pbs.hooks"],
    "admin.install": ["admin.commands.install"],
    "admin.inventory": ["admin.commands.inventory"],
    "admin.job_hooks": ["admin.change.job_hooks"],
    "admin.match": ["admin.commands.match"],
    "admin.matching": ["admin.fit.matching"],
    "admin.nodes": ["admin.pbs.nodes", "admin.pbs.listing"],
    "admin.plan": ["admin.pbs.plan"],
    "admin.profiles": ["admin.fleet.profiles"],
    "admin.ranges": ["admin.ui.ranges"],
    "admin.recording": ["admin.local.recording"],
    "admin.sched_config": ["admin.pbs.sched_config"],
    "admin.server": ["admin.pbs.server"],
    "admin.show": ["admin.commands.show"],
    "admin.situation": ["admin.diagnosis.situation"],
    "admin.takeover": ["admin.change.takeover"],
    "admin.terminal": ["admin.ui.terminal"],
    "admin.this_host": ["admin.local.this_host"],
    "admin.uninstall": ["admin.commands.uninstall"],
}


class _Forwarder:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        paths = MOVED[module.__name__[len(_PACKAGE) :]]
        heirs = [importlib.import_module(_PACKAGE + path) for path in paths]
        if len(heirs) == 1:  # The very same module, so that a change to one shows in the other.
            sys.modules[module.__name__] = heirs[0]
            return
        for heir in reversed(heirs):
            vars(module).update((k, value) for k, value in vars(heir).items() if k[:2] != "__")


def find_spec(name: str) -> Optional[ModuleSpec]:
    if name[len(_PACKAGE) :] not in MOVED:
        return None
    return ModuleSpec(name, _Forwarder())  # type: ignore[arg-type]
