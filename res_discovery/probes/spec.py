"""Publishes the speed rating that the site's config gives this host."""

from ..model.minimums import ratings
from ..model.values import ARRAY, FLOAT
from . import Finding, Host, Probe, Resource, Settings


def discover(host: Host, settings: Settings) -> Finding:
    return Finding({"spec": settings.spec})


_SPEC = Resource("spec", FLOAT, meaning="the site's speed rating")
_MINIMUMS = Resource(
    "spec_min", ARRAY, meaning="each whole rating up to the host's", follows=("spec", ratings)
)
PROBE = Probe("spec", discover, [_SPEC, _MINIMUMS])
