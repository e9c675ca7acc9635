"""The live machine as its hook sees it."""

import contextlib
import os
from typing import Callable, Dict, Optional

from ...base import pbs_conf, pbs_paths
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
    return _config(path, _with_the_hook(pbs_paths.mom_priv))


def site_config(path: Optional[str]) -> Config:
    """For a command that only needs the site's names. It looks on the server's side too."""
    try:
        return _config(path, _with_the_hook(pbs_paths.server_priv, pbs_paths.mom_priv))
    except ConfigError:
        if path:
            raise
        return Config()


def _with_the_hook(*choices: Callable[[Dict[str, str]], str]) -> Optional[str]:
    """The first of PBS's private folders in which we may read the hook's config."""
    conf = pbs_conf.load()
    folders = [choice(conf) for choice in choices] if "PBS_HOME" in conf else []
    return next((f for f in folders if os.access(pbs_paths.hook_file(f, "CF"), os.R_OK)), None)


def _config(path: Optional[str], private: Optional[str]) -> Config:
    if not private:
        return load_config(path)
    kept = []
    with contextlib.suppress(OSError), open(pbs_paths.hook_file(private, "PY"), "rb") as script:
        kept = builder.read_site(script.read()).kept
    return Config(load_config(path or pbs_paths.hook_file(private, "CF")).data, kept)
