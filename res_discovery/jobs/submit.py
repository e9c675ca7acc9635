"""The submit hook's dealings with PBS. It runs inside the server, for every job."""

import functools
import os
from typing import Any, Dict

from ..config import Config
from ..settings import read_config_file
from . import JobError
from .requests import Rules


@functools.lru_cache(maxsize=1)
def _rules(path: str, stamp: object) -> Rules:
    return Rules(Config(read_config_file(path)) if stamp else Config())


def _current_rules(pbs: Any) -> Rules:
    path = pbs.pbs_conf["PBS_HOME"] + "/server_priv/hooks/res_discovery.CF"
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return _rules(path, None)
    return _rules(path, (status.st_mtime_ns, status.st_size))


def _texts(resources: Any, rules: Rules) -> Dict[str, str]:
    found = {name: resources[name] for name in resources.keys() if rules.concerns(name)}  # noqa: SIM118
    return {
        name: str(bool(value) if rules.is_boolean(name) else value)
        for name, value in found.items()
        if value is not None and value != ""
    }


def run(pbs: Any) -> None:
    event, rules = pbs.event(), _current_rules(pbs)
    resources = event.job.Resource_List
    asked = _texts(resources, rules)
    if not asked:
        return
    try:
        rules.check(asked)
    except JobError as error:
        event.reject(str(error))
    earlier_select = None
    if event.type == pbs.MODIFYJOB and "select" not in asked:
        earlier_select = _texts(event.job_o.Resource_List, rules).get("select")
    rewrite = rules.rewrite(asked, earlier_select)
    if rewrite:
        resources["select"] = pbs.select(rewrite.select)
        for name in rewrite.moved:
            resources[name] = None
