"""What both of the server's hooks read of the installation: the config, and the definitions."""

import os
from typing import Optional, Sequence

from ..config.file import Config, read_config_file
from ..config.outline import outline_of
from ..config.public_outline import Definitions
from ..model.resources import ByName
from ..pbs import definitions, paths
from ..requests.matching import Vocabulary
from ..system.errors import ConfigError


class Site:
    def __init__(self, server_priv: str, kept: Sequence[str], has_gate: bool) -> None:
        self.problem: Optional[str] = None
        path = paths.hook_file(server_priv, "CF")
        try:
            data = read_config_file(path) if os.path.exists(path) else b"{}"
            self.config = Config(data, kept, has_gate)
        except ConfigError as error:
            self.problem = f"the config is invalid, so the last one installed is used: {error}"
            self.config = _last_config(server_priv, kept, has_gate)
        resourcedef = paths.server_definitions(server_priv)
        types = {}
        if os.path.exists(resourcedef):
            types = definitions.read_as_spelt(resourcedef, "type")
        self.types = ByName(types)
        self.flags = definitions.read(resourcedef, "flag")
        self.definitions = Definitions(types, self.flags)
        self.outline = outline_of(self.config)
        self.vocabulary = Vocabulary(self.outline, types, self.flags)


def _last_config(server_priv: str, kept: Sequence[str], has_gate: bool) -> Config:
    try:
        return Config(read_config_file(paths.last_config(server_priv)), kept, has_gate)
    except ConfigError:
        return Config(b'{"publish": [], "disable": "discovery_facts"}')
