"""The discovery hook's settings, for a job's hook. Each job's start would else pay for parsing."""

from .. import BUILD
from ..config.file import Config, read_config_file
from ..config.schema import Settings
from ..pbs import host_name, paths
from ..system import packing
from ..system.errors import ConfigError
from ..system.files import load, save
from . import gpu_duty


def current(mom_priv: str, node: str, folder: str) -> Settings:
    """Under an invalid config the last good ones stand, so that jobs stay fenced in."""
    stored = load(folder + "/settings")
    source, packed = stored if isinstance(stored, tuple) else ((b"{}", node, None), b"")
    name = host_name.last_used(mom_priv, node)
    try:
        data = read_config_file(paths.hook_file(mom_priv, "CF"))
        if source != (data, name, BUILD):
            packed = packing.pack(Config(data).for_host(name).values)
            save(folder + "/settings", ((data, name, BUILD), packed))
        settings = Settings(packing.unpack(packed))
    except ConfigError:  # Discovery reports that.
        settings = Config(source[0]).for_host(source[1])
    if not settings.is_active():
        return settings.without_assigning()
    return gpu_duty.settled(settings, mom_priv, node, folder) if settings.gpu.assign else settings
