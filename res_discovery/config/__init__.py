"""Reads and checks the config file."""

from ..base.errors import ConfigError as ConfigError
from ..discovery.settings import REFRESH_LIMIT as REFRESH_LIMIT
from ..discovery.settings import TIMEOUT_LIMIT as TIMEOUT_LIMIT
from ..probes.custom_config import CUSTOM_LIMIT as CUSTOM_LIMIT
from ..probes.custom_config import CUSTOM_SOURCES as CUSTOM_SOURCES
from .file import KEYS as KEYS
from .file import Config as Config
from .naming import RESERVED_NAMES as RESERVED_NAMES
