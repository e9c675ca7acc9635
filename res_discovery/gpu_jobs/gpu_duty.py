# SHIM: this whole file.
from ..config.schema import Settings
from .for_discovery import effective_settings


def settled(settings: Settings, mom_priv: str, node: str, folder: str = "") -> Settings:  # SHIM
    return effective_settings(settings, mom_priv, node, folder or None)
