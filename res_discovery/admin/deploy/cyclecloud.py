"""What Azure CycleCloud's autoscaler needs to start any node while the gate is on.

It makes each host resource of a request a constraint on its machine types, and one that a type does
not define fails. It also sets each one that it defines on a new node, and writes every boolean as
1.
"""

import json
from typing import Dict, List

from ...config.file import Config
from ...model.faults import DEGRADED, GPU_DEGRADED
from .hooks import Hook

CONFIG = "/opt/cycle/pbspro/autoscale.json"
_HOOK = "autoscale"


def lacking(live: Dict[str, Hook], config: Config) -> List[str]:
    """Return the gate's resources that the autoscaler, if there is one, is not ready for."""
    if _HOOK not in live or b"azpbs" not in live[_HOOK].script + live[_HOOK].config:
        return []
    health = config.shared.health_names()
    names = [health[origin] for origin in (DEGRADED, GPU_DEGRADED) if origin in health]
    try:
        with open(CONFIG, "rb") as file:
            settings = json.loads(file.read())
        defined = [entry["name"] for entry in settings["default_resources"]]
        left_alone = settings["pbspro"]["read_only_resources"]
    except (OSError, ValueError, KeyError, TypeError):
        return names
    return [name for name in names if name not in defined or name not in left_alone]


def problem(names: List[str]) -> str:
    return f"CycleCloud's autoscaler starts no node for a job that asks for {names[0]}=False"


def advice(names: List[str]) -> List[str]:
    entries = [json.dumps({"select": {}, "name": name, "value": False}) for name in names]
    return [
        f"# in {CONFIG}, add to default_resources: {', '.join(entries)}",
        f"# and add to read_only_resources under pbspro: {', '.join(map(json.dumps, names))}",
    ]
