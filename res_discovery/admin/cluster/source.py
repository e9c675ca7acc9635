"""Where a command gets the cluster from: the server or a saved listing, and the site's config."""

import argparse
import contextlib
import os
from typing import Callable, Dict, Optional

from ...bundle import builder
from ...config.file import Config
from ...model.site_facts import SiteFacts
from ...pbs import paths, policy, server
from ...server import record
from ...system.errors import ConfigError
from ..command import load_config
from .model import Cluster
from .site_resources import guess_pools


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from", dest="source", metavar="FILE", help="saved text of `pbsnodes -av` (- for stdin)"
    )
    parser.add_argument("--config", metavar="FILE", help="the site's config, for its own names")


def read_policy(path: Optional[str]) -> policy.Policy:
    """Ask the server for its queues and defaults, unless the cluster is in a saved listing."""
    return policy.Policy() if path else policy.read()


def read_cluster(
    path: Optional[str], config: Config, definitions: Optional[server.Listing] = None
) -> Cluster:
    """Read the listing at `path`, or else ask the server."""
    cluster = Cluster(server.read_vnodes(path), config.shared, definitions)
    if not cluster.resources.pools:
        cluster.resources.pools = guess_pools(cluster.natural_values(), cluster.resources)
    return cluster


def site_config(path: Optional[str]) -> Config:
    """Return the given config, or else the installed one if it can be read, or the defaults."""
    private = _folder_with_the_hook(paths.server_priv) or _folder_with_the_hook(paths.mom_priv)
    if private is None:
        return load_config(path)
    site = SiteFacts()
    with contextlib.suppress(OSError), open(paths.hook_file(private, "PY"), "rb") as script:
        site = builder.read_site(script.read())
    if path:
        return Config(load_config(path).data, site.kept, site.has_gate)
    try:
        return Config(load_config(paths.hook_file(private, "CF")).data, site.kept, site.has_gate)
    except ConfigError:  # `doctor` reports it. These commands need only the site's names.
        return Config()


def values_before_faults() -> record.Values:
    """Return what each vnode with a fault had before it. Only root on the server can read that."""
    private = _folder_with_the_hook(paths.server_priv)
    if private is None:
        return {}
    return record.read(private).before_fault


def _folder_with_the_hook(private_folder: Callable[[Dict[str, str]], str]) -> Optional[str]:
    """Return that private folder of PBS, if we may read the hook's config in it."""
    conf = paths.load_conf()
    if "PBS_HOME" not in conf:
        return None
    folder = private_folder(conf)
    return folder if os.access(paths.hook_file(folder, "CF"), os.R_OK) else None
