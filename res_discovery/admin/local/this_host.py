"""The live machine as its hook sees it."""

import contextlib
import os
import re
from typing import Any, Callable, Dict, Iterator, Optional

from ...bundle import header
from ...config.file import Config
from ...config.schema import Settings
from ...gpu_jobs import gpu_duty
from ...hook import state
from ...host.live import Host
from ...model.site_facts import SiteFacts
from ...model.values import ARRAY, STRING
from ...pbs import definitions, host_name, paths
from ...server import record
from ...system.errors import ConfigError
from ...system.files import is_trusted
from ..command import load_config


def host() -> Host:
    live = Host(paths.load_conf())
    live.memory = hooks_memory()
    return live


def hooks_memory() -> Dict[str, Any]:
    """What only the hook can know: the cards that it saw earlier in this boot."""
    private = _with_the_hook(paths.mom_priv)
    if not private:
        return {}
    return state.peek(private, _mom_name()).probing.without_caches().probe_memory


def values_before_faults() -> record.Values:
    """What only the server's hook can know. Only root can read it, on the server's host."""
    private = _with_the_hook(paths.server_priv)
    return record.read(private).before_fault if private else {}


@contextlib.contextmanager
def moms_environment() -> Iterator[None]:
    """Within it, this process has the variables that the MoM gives its hooks."""
    before = dict(os.environ)
    with contextlib.suppress(KeyError, OSError):  # No PBS here.
        path = paths.mom_environment(paths.load_conf())
        text = Host().read(path) if is_trusted(path) else None
        os.environ.update(re.findall(r"(?m)^(\w+)=([^\0\n]*)$", text or ""))
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def settings(config: Config, host_name: str) -> Settings:
    """Return the host's settings, with what the site's definitions and hooks change about them."""
    settings = config.for_host(host_name)
    private = _with_the_hook(paths.mom_priv)
    if not private:
        return settings
    if settings.gpu.assign:
        settings = gpu_duty.settled(settings, private, _mom_name())
    types = definitions.read(paths.mom_definitions(private))
    single = list(settings.single_value)
    for resource in settings.published().values():
        if resource.kind == ARRAY and types.get(resource.name) == STRING:
            single.append(resource.id)
    return settings.with_value(Settings.single_value, single)


def name() -> str:
    """Gives the name that the hook applies the config to."""
    private = _with_the_hook(paths.mom_priv)
    return host_name.last_used(private, _mom_name()) if private else _mom_name()


def _mom_name() -> str:
    return paths.load_conf().get("PBS_MOM_NODE_NAME") or os.uname().nodename.split(".")[0]


def config(path: Optional[str]) -> Config:
    """The given file, or else the one that PBS has sent to this host, or else the defaults."""
    return _config(path, _with_the_hook(paths.mom_priv))


def site_config(path: Optional[str]) -> Config:
    """For a command that only needs the site's names. It looks on the server's side too."""
    try:
        return _config(path, _with_the_hook(paths.server_priv, paths.mom_priv))
    except ConfigError:
        if path:
            raise
        return Config()


def _with_the_hook(*choices: Callable[[Dict[str, str]], str]) -> Optional[str]:
    """The first of PBS's private folders in which we may read the hook's config."""
    conf = paths.load_conf()
    folders = [choice(conf) for choice in choices] if "PBS_HOME" in conf else []
    return next((f for f in folders if os.access(paths.hook_file(f, "CF"), os.R_OK)), None)


def _config(path: Optional[str], private: Optional[str]) -> Config:
    if not private:
        return load_config(path)
    site = SiteFacts()
    with contextlib.suppress(OSError), open(paths.hook_file(private, "PY"), "rb") as script:
        site = header.read_site(script.read())
    data = load_config(path or paths.hook_file(private, "CF")).data
    return Config(data, site.kept, site.has_gate)
