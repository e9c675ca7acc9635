"""Names of release 1.0.0 that nothing else needs any more."""

import json

from ..discovery.settings import Settings
from ..model.values import to_text


def config_for_one_host(name: str, settings: Settings) -> bytes:
    """It knows the keys of that release. `Config.excerpt` knows all."""
    given = settings._asdict()
    resources = settings.all_resources()
    overrides = {k: to_text(resources[k].kind, value) for k, value in settings.overrides.items()}
    excluded = given["excluded_cgroups"]
    config = {
        **{
            k: given[k]
            for k in ("timeout", "os_aliases", "search_path", "cpu_flag_filter", "rename")
        },
        "disable": settings.left_alone,
        "overrides": {"^": overrides},
        "spec": {} if given["spec"] is None else {"^": given["spec"]},
        "cgroup_exclude_hosts": [name] if "all" in excluded else [],
        "cgroup": {key: {"exclude_hosts": [name]} for key in excluded if key != "all"},
        "gpu": {"exclude": given["gpu_exclude"], "set_ngpus": given["set_ngpus"]},
        "custom": {
            key: {**source, "command": source["command"][:1]} if "command" in source else source
            for key, source in given["custom"].items()
        },
    }
    return json.dumps(config, indent=2).encode()
