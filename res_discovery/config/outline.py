"""An outline is all that judging a request takes from a config: the site's names and words.

It has no host, pattern, path, command or condition, so every user may read it.
"""

from typing import Any, Dict, List, NamedTuple

from .file import Config
from .schema import Settings


class Outline(NamedTuple):
    settings: Settings = Settings()
    # By id, each value or element that an override gives on some host. None is for a null one.
    overridden: Dict[str, List[Any]] = {}
    # Whether the config has `log_only` or `only_hosts`.
    is_rolling_out: bool = False
    # Whether it has `exclude_hosts`.
    leaves_hosts_out: bool = False


def outline_of(config: Config) -> Outline:
    overridden: Dict[str, List[Any]] = {}
    for _, overrides in config.by_host(Settings.overrides):
        for resource_id, value in overrides.items():
            elements = value if isinstance(value, list) else [value]
            overridden.setdefault(resource_id, []).extend(elements)
    return Outline(
        settings=config.shared,
        overridden=overridden,
        is_rolling_out=config.shared.log_only or bool(config.by_host(Settings.is_included)),
        leaves_hosts_out=bool(config.by_host(Settings.is_excluded)),
    )
