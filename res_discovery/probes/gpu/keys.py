"""Declares the keys of the config's `gpu` section."""

from ...base.hints import List, Optional
from ...model.key import Key

EXCLUDE: Key[List[str]] = Key(
    "gpu.exclude", lambda field: [each.pattern for each in field.patterns()], default=[]
)
ASSIGN = Key("gpu.assign", lambda field: field.flag(), default=False)
VISIBLE_AS = Key("gpu.visible_as", lambda field: field.choice(("uuid", "index"), "form"), "uuid")
# A capture comes from elsewhere, and must not choose a library for this machine to load.
NVML_LIBRARY: Key[Optional[str]] = Key(
    "gpu.nvml_library",
    lambda field: field.path_or_name(),
    default=None,
    setting="nvml_library",
    captured=None,
)
# Among the probe's facts: how many of the GPUs can be given to jobs.
GIVABLE = "givable"
