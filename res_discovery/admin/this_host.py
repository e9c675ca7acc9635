"""The live machine as its hook sees it."""

import os
from typing import Optional

from .. import pbs_conf
from ..config import Config
from ..host import Host
from .command import load_config


def host() -> Host:
    return Host(pbs_conf.load())


def name() -> str:
    """What PBS calls the natural vnode."""
    return pbs_conf.load().get("PBS_MOM_NODE_NAME") or os.uname().nodename.split(".")[0]


def config(path: Optional[str]) -> Config:
    """The given file, or else the one that PBS has sent to this host, or else the defaults."""
    conf = pbs_conf.load()
    if not path and "PBS_HOME" in conf:
        installed = pbs_conf.mom_home(conf) + "/mom_priv/hooks/res_discovery.CF"
        path = installed if os.access(installed, os.R_OK) else None
    return load_config(path)
