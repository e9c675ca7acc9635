"""Declares the keys of the config's `gpu` section."""

from ...model.key import Key
from ...system.hints import TYPE_CHECKING, Any, Dict, List, Optional

if TYPE_CHECKING:
    from ...model.field import Field

# For each pool, the boolean rules by which a card or slice belongs to it, as `site_rules` has them.
Pools = Dict[str, Dict[str, Any]]

EXCLUDE: Key[List[str]] = Key(
    "gpu.exclude", lambda field: [each.pattern for each in field.patterns()], default=[]
)
ASSIGN = Key("gpu.assign", lambda field: field.flag(), default=False)
VISIBLE_AS = Key("gpu.visible_as", lambda field: field.choice(("index", "uuid"), "form"), "index")
BIND = Key("gpu.bind", lambda field: field.flag(), default=False, captured=None)
USAGE = Key("gpu.usage", lambda field: field.flag(), default=False, captured=None)
# It has no effect, and is known so that a config of release 1.2.0 loads.
EPILOGUE = Key("gpu.epilogue", lambda field: field.flag(), default=False, captured=None)
# A capture comes from elsewhere, and must not choose a library for this machine to load.
NVML_LIBRARY: Key[Optional[str]] = Key(
    "gpu.nvml_library",
    lambda field: field.path_or_name(),
    default=None,
    setting="nvml_library",
    captured=None,
)


def _read_pools(field: "Field") -> Pools:
    from .. import rules_config

    return {name: rules_config.read_pool(entry) for name, entry in field.entries().items()}


def _excerpt_of_pools(field: "Field", host: str) -> Dict[str, Any]:
    from .. import rules_config

    return {name: rules_config.excerpt_of_pool(k, host) for name, k in field.entries().items()}


def _pools_on(pools: Pools, host: str) -> Pools:
    from .. import rules_config

    return {k: dict(v, rules=rules_config.for_host(v["rules"], host)) for k, v in pools.items()}


POOLS: Key[Pools] = Key("gpu.pools", _read_pools, {}, "", _excerpt_of_pools, _pools_on)
# Among the probe's facts: the usable cards, and for `ngpus` and each pool how many of its GPUs
# can be given to jobs.
CARDS, GIVABLE = "cards", "givable"
