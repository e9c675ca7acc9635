"""Looks for a value on the vnodes, which a host that the hook leaves alone can have by hand."""

import time
from typing import Any

from .. import record

# The server does nothing else meanwhile.
SEARCH_SECONDS = 0.05


def have(server: Any, server_priv: str, name: str, value: str) -> bool:
    """On a large cluster, the answer can be one period of the server's hook out of date."""
    seen = record.read(server_priv).values
    if any(value in texts.get(name, "").split(",") for texts in seen.values()):
        return True
    give_up = time.monotonic() + SEARCH_SECONDS
    for vnode in server.vnodes():
        if value in str(vnode.resources_available[name]).split(","):
            return True
        if time.monotonic() > give_up:
            return not seen  # With nothing to go by, the job is let in.
    return False
