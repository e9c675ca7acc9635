"""The submit hook's dealings with PBS. It runs inside the server, for every job."""

import functools
import os
from typing import Any, Dict, Optional, Tuple

from .. import definitions
from ..config import Config
from ..settings import read_config_file
from . import JobError
from .requests import Rules

_CONFIG, _DEFINITIONS = "/server_priv/hooks/res_discovery.CF", "/server_priv/resourcedef"


def _stamp(path: str) -> Optional[Tuple[int, int]]:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_mtime_ns, status.st_size


@functools.lru_cache(maxsize=1)
def _rules(home: str, config_stamp: object, definitions_stamp: object) -> Rules:
    flags = definitions.read(home + _DEFINITIONS, "flag")
    job_wide = [k for k in definitions.read(home + _DEFINITIONS) if "h" not in flags.get(k, "")]
    return Rules(Config(read_config_file(home + _CONFIG)) if config_stamp else Config(), job_wide)


def _texts(resources: Any, rules: Rules) -> Dict[str, str]:
    found = {name: resources[name] for name in resources.keys() if rules.concerns(name)}  # noqa: SIM118
    return {
        name: str(bool(value) if rules.is_boolean(name) else value)
        for name, value in found.items()
        if value is not None and value != ""
    }


def _written_select(resources: Any) -> Optional[str]:
    """None if PBS made the select up from plain `-l` values, as it will then do again."""
    select = str(resources["select"] or "")
    one_chunk = select.startswith("1:") and "+" not in select
    made_up = resources["nodes"] or (one_chunk and str(resources["place"]) == "pack")
    return None if made_up else select


def run(pbs: Any) -> None:
    event, home = pbs.event(), pbs.pbs_conf["PBS_HOME"]
    rules = _rules(home, _stamp(home + _CONFIG), _stamp(home + _DEFINITIONS))
    resources = event.job.Resource_List
    asked = _texts(resources, rules)
    if not asked:
        return
    try:
        rules.check(asked)
    except JobError as error:
        event.reject(str(error))
    altered = event.type == pbs.MODIFYJOB and "select" not in asked
    rewrite = rules.rewrite(asked, _written_select(event.job_o.Resource_List) if altered else None)
    if rewrite:
        resources["select"] = pbs.select(rewrite.select)
        for name in rewrite.moved:
            resources[name] = None
