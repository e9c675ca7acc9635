"""The name that the config's host patterns are applied to: that of the host's natural vnode.

It can differ from the MoM's own, such as `node1.gpu.example.org` on a MoM named `node1`.
"""

from ..system.files import load
from ..system.hints import Dict, List, Optional
from ..system.text import safe


def find_natural_vnode(node: str, vnodes: List[str]) -> Optional[str]:
    if node in vnodes:
        return node
    alike = [vnode for vnode in vnodes if is_one_host(node, vnode)]
    return alike[0] if len(alike) == 1 else None


def is_one_host(one: str, other: str) -> bool:
    """Say whether two names are of one host. A short name stands for any full one."""
    one, other = one.lower(), other.lower()
    return one == other or one == other.split(".")[0] or other == one.split(".")[0]


def folder_name(node: str) -> str:
    return safe(node).lstrip(".") or "_"


def state_path(mom_priv: str, node: str) -> str:
    return f"{mom_priv}/res_discovery/hosts/{folder_name(node)}/state"


def sharing_on_server(mom_priv: str, node: str) -> Dict[str, str]:
    """Return the `sharing` of each exclusive vnode, which only the discovery hook has asked for."""
    state = load(state_path(mom_priv, node))
    if isinstance(state, dict):
        return dict(state.get("sharing", {}))
    return {}


def last_used(mom_priv: str, node: str) -> str:
    """Return the name that the discovery hook has used. A job's hook cannot find it itself."""
    state = load(state_path(mom_priv, node))
    if not isinstance(state, dict):
        return node
    _, name = state.get("config", (b"", ""))
    return str(name or node)
