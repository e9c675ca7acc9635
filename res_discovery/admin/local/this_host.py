"""The live machine as its hook sees it, and the config that is installed on it."""

import contextlib
import os
import re
from typing import Any, Callable, Dict, Iterator, Optional

from ...bundle import header
from ...config.file import Config
from ...config.schema import Settings
from ...hook import one_run, state
from ...host.live import Host
from ...model.site_facts import SiteFacts
from ...model.values import ARRAY, STRING
from ...pbs import definitions, host_name, paths
from ...system.files import is_trusted
from ..command import load_config


def host() -> Host:
    live = Host(paths.load_conf())
    live.memory = hooks_memory()
    return live


def hooks_memory() -> Dict[str, Any]:
    """Return what only the hook can know: the cards that it saw earlier in this boot."""
    mom_priv = folder_with_the_hook(paths.mom_priv)
    if not mom_priv:
        return {}
    return state.peek(mom_priv, _mom_name()).probing.without_caches().probe_memory


@contextlib.contextmanager
def moms_environment() -> Iterator[None]:
    """Give this process, for a while, the variables that the MoM gives its hooks."""
    before = dict(os.environ)
    with contextlib.suppress(KeyError, OSError):  # No PBS here.
        path = paths.mom_environment(paths.load_conf())
        if is_trusted(path):
            os.environ.update(re.findall(r"(?m)^(\w+)=([^\0\n]*)$", Host().read(path) or ""))
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def name() -> str:
    """Return the name that the hook applies the config to."""
    mom_priv = folder_with_the_hook(paths.mom_priv)
    return host_name.last_used(mom_priv, _mom_name()) if mom_priv else _mom_name()


def _mom_name() -> str:
    return paths.load_conf().get("PBS_MOM_NODE_NAME") or os.uname().nodename.split(".")[0]


def settings(config: Config, name: str) -> Settings:
    """Return the host's settings, with what the site's definitions and hooks change about them."""
    settings = config.for_host(name)
    mom_priv = folder_with_the_hook(paths.mom_priv)
    if not mom_priv:
        return settings
    settings = one_run.effective_settings(settings, mom_priv, _mom_name())
    types = definitions.read(paths.mom_definitions(mom_priv))
    single = list(settings.single_value)
    for resource in settings.published().values():
        if resource.kind == ARRAY and types.get(resource.name) == STRING:
            single.append(resource.id)
    return settings.with_value(Settings.single_value, single)


def config(path: Optional[str], private: Optional[str] = None) -> Config:
    """Return the given config, or else the one that PBS has here, or else the defaults.

    `private` is PBS's folder that has the hook. By default it is the MoM's.
    """
    private = private or folder_with_the_hook(paths.mom_priv)
    if not private:
        return load_config(path)
    site = SiteFacts()
    with contextlib.suppress(OSError), open(paths.hook_file(private, "PY"), "rb") as script:
        site = header.read_site(script.read())
    data = load_config(path or paths.hook_file(private, "CF")).data
    return Config(data, site.kept, site.has_gate)


def folder_with_the_hook(private_folder: Callable[[Dict[str, str]], str]) -> Optional[str]:
    """Return that private folder of PBS, if we may read the hook's config in it."""
    conf = paths.load_conf()
    if "PBS_HOME" not in conf:
        return None
    folder = private_folder(conf)
    return folder if os.access(paths.hook_file(folder, "CF"), os.R_OK) else None
