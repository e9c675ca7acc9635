"""The name that the config's host patterns are applied to: that of the host's natural vnode.

It can differ from the MoM's own, such as `node1.gpu.example.org` on a MoM named `node1`.
"""

from ..system.files import load
from ..system.hints import Dict, List, Optional, Tuple
from ..system.text import safe


def find_natural_vnode(node: str, vnodes: List[str]) -> Optional[str]:
    if node in vnodes:
        return node
    name = node.lower()
    alike = [v for v in vnodes if name in _forms(v.lower()) or v.lower() in _forms(name)]
    return alike[0] if len(alike) == 1 else None


def _forms(name: str) -> Tuple[str, str]:
    return name, name.split(".")[0]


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
    """By the discovery hook. A job's hook is shown only the job's vnodes, and cannot find it."""
    state = load(state_path(mom_priv, node))
    return str(isinstance(state, dict) and state.get("config", (b"", ""))[1] or node)
