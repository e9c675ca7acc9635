# SHIM: this whole file.
from ..system.hints import Tuple
from .host_state import take_fingerprint

basis = take_fingerprint  # SHIM


def folder_of(mom_priv: str, node: str) -> Tuple[str, str]:  # SHIM
    return mom_priv, node
