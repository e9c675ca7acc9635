"""Publishes the speed rating that the site's config gives this host."""

from ..model.minimums import ratings
from ..model.values import ARRAY, FLOAT
from ..system.hints import Optional
from . import Finding, Host, HostKey, Options, Probe, Resource

RATING: HostKey[Optional[float]] = HostKey(
    "spec",
    lambda field: [(hosts, rating.typed(FLOAT)) for hosts, rating in field.by_host()],
    choose=lambda matches: matches[0] if matches else None,
)


def discover(host: Host, settings: Options) -> Finding:
    return Finding({"spec": settings[RATING]})


_SPEC = Resource("spec", FLOAT, meaning="the site's speed rating")
_MINIMUMS = Resource(
    "spec_min", ARRAY, meaning="each whole rating up to the host's", follows=("spec", ratings)
)
PROBE = Probe("spec", discover, [_SPEC, _MINIMUMS], keys=[RATING])
