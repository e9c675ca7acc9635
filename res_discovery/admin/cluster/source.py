"""Where a command gets the cluster from: the server or a saved listing, and the site's config."""

import argparse
from typing import List, Optional

from ...config import public_outline
from ...config.file import Config
from ...config.outline import outline_of
from ...config.schema import Settings
from ...pbs import paths, policy, server
from ...server import record
from ...system.errors import ConfigError
from ..local import this_host
from .model import Cluster
from .request import Submission
from .site_resources import guess_pools


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from", dest="source", metavar="FILE", help="saved text of `pbsnodes -av` (- for stdin)"
    )
    parser.add_argument("--config", metavar="FILE", help="default: the installed config")


def read_policy(path: Optional[str]) -> policy.Policy:
    """Ask the server for its queues and defaults, unless the cluster is in a saved listing."""
    return policy.Policy() if path else policy.read()


def read_submission(arguments: argparse.Namespace, rules: policy.Policy) -> Submission:
    """Read all that it takes to judge a request."""
    outline = outline_of(site_config(arguments.config))
    published = public_outline.read(rules.server.get(public_outline.ATTRIBUTE, "").strip('"'))
    if published:
        rules.ignored = published.ignored
    if published and not has_the_config(arguments):
        outline = published.outline
    cluster = read_cluster(arguments.source, outline.settings, rules.definitions)
    return Submission(cluster, rules, outline)


def read_cluster(
    path: Optional[str], settings: Settings, definitions: Optional[server.Listing] = None
) -> Cluster:
    """Read the listing at `path`, or else ask the server."""
    cluster = Cluster(server.read_vnodes(path), settings, definitions)
    if not cluster.resources.pools:
        cluster.resources.pools = guess_pools(cluster.natural_values(), cluster.resources)
    return cluster


def site_config(path: Optional[str]) -> Config:
    """Return the given config, or else the installed one if it can be read, or the defaults."""
    try:
        return this_host.config(path, this_host.folder_with_the_hook(paths.server_priv))
    except ConfigError:
        if path:
            raise
        return Config()  # `doctor` reports it. These commands need only the site's names.


def has_the_config(arguments: argparse.Namespace) -> bool:
    """Say whether one was given, or the installed one can be read."""
    return bool(arguments.config or this_host.folder_with_the_hook(paths.server_priv))


def warnings_for_a_draft(arguments: argparse.Namespace) -> List[str]:
    """Warn if a draft lacks the site's config, since installing it would drop that."""
    if has_the_config(arguments) or arguments.source:
        return []
    return ["the installed config cannot be read here, so its keys are missing; give --config"]


def values_before_faults() -> record.Values:
    """Return what each vnode with a fault had before it. Only root on the server can read that."""
    private = this_host.folder_with_the_hook(paths.server_priv)
    if private is None:
        return {}
    return record.read(private).before_fault
