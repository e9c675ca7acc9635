"""The settings that the config gave last time. Parsing takes longer than all of a steady run."""

import os

from ..base.hints import Any, NamedTuple, Tuple
from ..discovery.settings import Settings, read_config_file


class ConfigCache(NamedTuple):
    # The file and the host's name, and the items of the Settings that they gave.
    config: Tuple[bytes, str] = (b"", "")
    settings: Tuple[Tuple[str, Any], ...] = ()
    config_was_invalid: bool = False

    def current(self, natural: str, started: float) -> "ConfigCache":
        """This one, if the file is the same. Raises ConfigError."""
        path = os.environ.get("PBS_HOOK_CONFIG_FILE")
        data = read_config_file(path) if path else b"{}"
        if self.settings and self.config == (data, natural):
            return self
        from ..config.file import Config

        settings = Config(data).for_host_in_time(natural, started)
        return ConfigCache((data, natural), tuple(settings._asdict().items()))

    def unpack(self) -> Settings:
        return Settings(**dict(self.settings))
