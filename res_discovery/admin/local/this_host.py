"""The live machine as its hook sees it."""

import contextlib
import os
from typing import Optional

from ...base import pbs_conf
from ...base.errors import ConfigError
from ...bundle import builder
from ...config.file import Config
from ...host.live import Host
from ..ui.configs import load_config


def host() -> Host:
    return Host(pbs_conf.load())


def name() -> str:
    """What PBS calls the natural vnode."""
    return pbs_conf.load().get("PBS_MOM_NODE_NAME") or os.uname().nodename.split(".")[0]


def config(path: Optional[str]) -> Config:
    """The given file, or else the one that PBS has sent to this host, or else the defaults."""
    return _config(path, _hook_files("mom_priv"))


def site_config(path: Optional[str]) -> Config:
    """For a command that only needs the site's names. It looks on the server's side too."""
    try:
        return _config(path, _hook_files("server_priv") or _hook_files("mom_priv"))
    except ConfigError:
        if path:
            raise
        return Config()


def _hook_files(private: str) -> Optional[str]:
    """The installed hook's path less its suffix, if we may read it."""
    conf = pbs_conf.load()
    if "PBS_HOME" not in conf:
        return None
    home = pbs_conf.mom_home(conf) if private == "mom_priv" else conf["PBS_HOME"]
    stem = f"{home}/{private}/hooks/res_discovery"
    return stem if os.access(stem + ".CF", os.R_OK) else None


def _config(path: Optional[str], installed: Optional[str]) -> Config:
    if not installed:
        return load_config(path)
    kept = []
    with contextlib.suppress(OSError), open(installed + ".PY", "rb") as script:
        kept = builder.read_site(script.read()).kept
    return Config(load_config(path or installed + ".CF").data, kept)
