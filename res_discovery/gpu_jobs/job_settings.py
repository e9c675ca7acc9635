"""The discovery hook's settings, for a job's hook. Each job's start would else pay for parsing."""

from .. import BUILD
from ..discovery.settings import Settings, read_config_file
from ..pbs import host_name, paths
from ..probes.gpu.keys import ASSIGN
from ..system.errors import ConfigError
from ..system.files import load, save
from . import gpu_duty


def current(mom_priv: str, node: str, folder: str) -> Settings:
    """Under an invalid config the last good ones stand, so that jobs stay fenced in."""
    stored = load(folder + "/settings")
    source, fields = stored if isinstance(stored, tuple) else (None, {})
    try:
        data = read_config_file(paths.hook_file(mom_priv, "CF"))
        name = host_name.last_used(mom_priv, node)
        if source != (data, name, BUILD):
            from ..config.file import Config

            fields = Config(data).for_host_in_time(name)._asdict()
            save(folder + "/settings", ((data, name, BUILD), fields))
    except ConfigError:  # Discovery reports that.
        pass
    settings = Settings(**{k: fields[k] for k in Settings()._asdict() if k in fields})
    if not settings.is_active():
        return settings.without_assigning()
    return gpu_duty.settled(settings, mom_priv, node, folder) if settings[ASSIGN] else settings
